"""The routing kernels of an Nvidia GPU, in CUDA."""
