"""From a folder or a list to an index of its cases. Each layout has a file."""
