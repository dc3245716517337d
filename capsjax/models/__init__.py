"""One file for each architecture, and their registry."""
