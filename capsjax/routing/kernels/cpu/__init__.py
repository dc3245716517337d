"""The routing kernels of a CPU, in C++."""
