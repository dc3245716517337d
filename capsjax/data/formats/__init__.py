"""File formats. The modules that need a library of an extra are imported when they are used."""
