"""From an index, or from arrays, to cases."""
