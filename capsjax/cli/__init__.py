"""The `capsjax` command: parse, call, print."""
