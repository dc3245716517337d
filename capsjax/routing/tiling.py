"""Cutting an axis into equal tiles, and joining it again."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.routing.capsules import Capsules, Children

Batch = TypeVar("Batch", Capsules, Children)


def split(x: Array, most: int, axis: int = 0) -> Array:
    """Stacks tiles of at most `most` along `axis`, adding as few zeros as it can."""
    most, size = max(most, 1), x.shape[axis]
    length = (
        min(range(most, most // 2, -1), key=lambda length: -size % length) if size > most else size
    )
    pads = [(0, -size % length if number == axis else 0) for number in range(x.ndim)]
    cut = jnp.pad(x, pads).reshape(*x.shape[:axis], -1, length, *x.shape[axis + 1 :])
    return jnp.moveaxis(cut, axis, 0)


def join(tiles: Array, size: int) -> Array:
    """Undoes `split` for a first axis that had this size."""
    return tiles.reshape(-1, *tiles.shape[2:])[:size]


def over_examples(route: Callable[[Batch], Capsules], children: Batch, most: int) -> Capsules:
    """Routes at most `most` examples at a time, and each run again in the backward pass."""
    batch = children.poses.shape[0]
    if not isinstance(batch, int) or batch <= max(most, 1):  # An exported batch size is a symbol.
        return route(children)
    tiles = jax.tree.map(lambda x: split(x, most), children)
    parents = jax.lax.map(jax.checkpoint(route, prevent_cse=False), tiles)
    return jax.tree.map(lambda x: join(x, batch), parents)
