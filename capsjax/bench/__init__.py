"""Timing routing on the device at hand."""
