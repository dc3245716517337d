"""Padding and resizing maps. JAX's own functions for these do not convert to ONNX."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from capsjax.ops import forms

Map = Float[Array, "batch *_sides channels"]
Blocks = Float[Array, "batch *_blocks_and_places channels"]  # Two axes for each of a map's.


def repeat_edges(x: Map, *widths: tuple[int, int]) -> Map:
    """`jnp.pad` in its edge mode, by this much before and after along each axis."""
    for axis, (before, after) in enumerate(widths, 1):
        first, last = (jax.lax.index_in_dim(x, end, axis) for end in (0, x.shape[axis] - 1))
        x = jnp.concatenate([first] * before + [x] + [last] * after, axis) if before or after else x
    return x


def resize(x: Map, *sides: int) -> Map:
    """`jax.image.resize` by its linear method."""
    return _resampled(x, list(map(resampling, x.shape[1:], sides)))


def resampling(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Linear interpolation along one axis. Where that shrinks, it averages what it passes over."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    weights = np.maximum(1 - abs(centres - np.arange(old)) / max(old / new, 1), 0)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def average_to(x: Map, side: int) -> Map:
    """The means of equal areas, so that the map has at most this many rows and columns."""

    def averaging(old: int) -> Float[np.ndarray, "new old"]:
        new = min(old, side)
        edges, starts = np.arange(new + 1)[:, None] * old / new, np.arange(old)
        overlaps = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
        return np.asarray(overlaps.clip(0) * new / old)

    if max(x.shape[1:-1]) <= side:
        return x
    return _resampled(x, list(map(averaging, x.shape[1:-1])))


def max_pool(x: Map, sizes: Sequence[int]) -> Map:
    """The largest value in each block of these sides. The last blocks may be cut short."""
    x = repeat_edges(x, *((0, -side % n) for side, n in zip(x.shape[1:-1], sizes, strict=True)))
    if not forms.on_cpu():
        cut = itertools.chain(
            *((side // n, n) for side, n in zip(x.shape[1:-1], sizes, strict=True))
        )
        return _largest_in_blocks(x.reshape(x.shape[0], *cut, x.shape[-1]))
    for axis, size in enumerate(sizes, 1):
        blocks = x.reshape(*x.shape[:axis], x.shape[axis] // size, size, *x.shape[axis + 1 :])
        x = functools.reduce(_larger, jnp.unstack(blocks, axis=axis + 1))
    return x


@jax.custom_jvp
def _largest_in_blocks(blocks: Blocks) -> Map:
    return _largest_and_its_place(blocks)[0]


@_largest_in_blocks.defjvp
def _largest_in_blocks_jvp(primals: tuple[Blocks], tangents: tuple[Blocks]) -> tuple[Map, Map]:
    """The backward pass is then one masked broadcast. Through slices, each axis costs a copy."""
    (blocks,), (tangent,) = primals, tangents
    largest, place = _largest_and_its_place(blocks)
    within = range(2, blocks.ndim, 2)
    sizes = [size if axis in within else 1 for axis, size in enumerate(blocks.shape)]
    places = jnp.arange(math.prod(sizes), dtype=place.dtype).reshape(sizes, order="F")
    return largest, jnp.where(jnp.expand_dims(place, within) == places, tangent, 0).sum(within)


def _largest_and_its_place(blocks: Blocks) -> tuple[Map, Int[Array, "batch *_sides channels"]]:
    """Places count along the first axis first, so that a tie goes as it does axis by axis."""
    parts = [blocks]
    for axis in reversed(range(2, blocks.ndim - 1, 2)):
        parts = [x for part in parts for x in jnp.unstack(part, axis=axis)]
    largest, place = parts[0], jnp.zeros(parts[0].shape, np.min_scalar_type(len(parts)))
    for number, other in enumerate(parts[1:], 1):
        largest, place = _larger(largest, other), jnp.where(largest >= other, place, number)
    return largest, place


def global_max_pool(x: Map) -> Float[Array, "batch channels"]:
    """Each channel's largest value. It is picked by its place, for the reason given below."""
    x = jax.lax.collapse(x, 1, -1)
    return (x * jax.nn.one_hot(x.argmax(1), x.shape[1], axis=1, dtype=x.dtype)).sum(1)


def _larger(one: Array, other: Array) -> Array:
    """The gradient of `max` looks for the input that equals the result. XLA may compute that input
    twice and round it differently, and then the gradient is 0 / 0."""
    return jnp.where(one >= other, one, other)


def enlarge(x: Map, sizes: Sequence[int]) -> Map:
    """Each position becomes a block of these sides. Any axes may follow those of the map."""
    for axis, size in enumerate(sizes, 1):
        x = x.repeat(size, axis)
    return x


def _resampled(x: Map, matrices: Sequence[Float[np.ndarray, "_new _old"]]) -> Map:
    sides = "dhw"[-len(matrices) :]
    for side, matrix in zip(sides, matrices, strict=True):
        along_it = f"n{side},b{sides}c->b{sides.replace(side, 'n')}c"
        x = jnp.einsum(along_it, jnp.asarray(matrix, x.dtype), x, precision="highest")
    return x
