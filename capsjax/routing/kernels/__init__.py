"""Fused routing. docs/kernels.md explains the design."""
