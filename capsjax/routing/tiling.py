"""Cutting an axis into equal tiles, and joining it again."""

import jax.numpy as jnp
from jaxtyping import Array


def split(x: Array, most: int, axis: int = 0) -> Array:
    """Stacks tiles of at most `most` along `axis`, adding as few zeros as it can."""
    tiles = -(-x.shape[axis] // max(most, 1))
    pads = [(0, -size % tiles if number == axis else 0) for number, size in enumerate(x.shape)]
    cut = jnp.pad(x, pads).reshape(*x.shape[:axis], tiles, -1, *x.shape[axis + 1 :])
    return jnp.moveaxis(cut, axis, 0)


def join(tiles: Array, size: int) -> Array:
    """Undoes `split` for a first axis that had this size."""
    return tiles.reshape(-1, *tiles.shape[2:])[:size]
