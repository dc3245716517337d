"""Pretrained bodies, in Linen, and the reading of their published weights."""
