"""capsjax against plain JAX and PyTorch, and the speed of training."""
