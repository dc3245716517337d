"""Fused routing on a CPU. docs/kernels.md explains the design."""
