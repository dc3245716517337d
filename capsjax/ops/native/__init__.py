"""Compiling C++ kernels on first use, and calling them from JAX on a CPU."""
