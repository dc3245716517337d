"""Capsule networks in JAX and Flax."""

import lazy_loader

__version__ = "0.1.0"

# The names in `__init__.pyi` are imported on first use. So the layers bring in nothing of training,
# and the command is ready for Ctrl-C before JAX loads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
