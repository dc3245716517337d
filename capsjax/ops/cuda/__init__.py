"""Compiling CUDA kernels, and launching them from JAX."""
