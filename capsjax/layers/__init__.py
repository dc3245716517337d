"""Flax modules: parameters around the pure functions."""
