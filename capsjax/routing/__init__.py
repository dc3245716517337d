"""Votes and routing rules, as pure functions."""
