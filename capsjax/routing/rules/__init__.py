"""One file for each routing rule."""
