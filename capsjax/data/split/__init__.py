"""Which cases train, validate and test, with groups and copies kept together."""
