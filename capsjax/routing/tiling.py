"""Cutting an axis into equal tiles, and joining it again."""

import jax.numpy as jnp
from jaxtyping import Array


def split(x: Array, most: int) -> Array:
    """Cuts the first axis into `[tiles, at most `most`]`, adding as few zeros as it can."""
    tiles = -(-len(x) // max(most, 1))
    padding = -len(x) % tiles
    return jnp.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1)).reshape(tiles, -1, *x.shape[1:])


def join(tiles: Array, size: int) -> Array:
    """Undoes `split` for an axis that had this size."""
    return tiles.reshape(-1, *tiles.shape[2:])[:size]
