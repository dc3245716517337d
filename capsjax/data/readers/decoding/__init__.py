"""From the files of a layout to arrays in the cache."""
