"""Config keys, each declared once, and the typed settings that a config becomes."""
