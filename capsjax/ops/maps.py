"""Padding and resizing maps. JAX's own functions for these do not convert to ONNX."""

import jax
import jax.numpy as jnp
import numpy as np
from einops import reduce
from jaxtyping import Array, Float

Map = Float[Array, "batch _height _width channels"]


def repeat_edges(x: Map, rows: tuple[int, int], columns: tuple[int, int]) -> Map:
    """`jnp.pad` in its edge mode, by this much before and after."""
    for axis, (before, after) in ((1, rows), (2, columns)):
        first, last = (jax.lax.index_in_dim(x, end, axis) for end in (0, x.shape[axis] - 1))
        x = jnp.concatenate([first] * before + [x] + [last] * after, axis) if before or after else x
    return x


def resize(x: Map, height: int, width: int) -> Map:
    """`jax.image.resize` by its linear method."""

    def resampling(old: int, new: int) -> Float[Array, "new old"]:
        centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
        weights = np.maximum(1 - abs(centres - np.arange(old)) / max(old / new, 1), 0)
        return jnp.asarray(weights / weights.sum(1, keepdims=True), x.dtype)

    return _resampled(x, resampling(x.shape[1], height), resampling(x.shape[2], width))


def average_to(x: Map, side: int) -> Map:
    """The means of equal areas, so that the map has at most this many rows and columns."""

    def averaging(old: int) -> Float[Array, "new old"]:
        new = min(old, side)
        edges, starts = np.arange(new + 1)[:, None] * old / new, np.arange(old)
        overlaps = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
        return jnp.asarray(overlaps.clip(0) * new / old, x.dtype)

    if max(x.shape[1:3]) <= side:
        return x
    return _resampled(x, averaging(x.shape[1]), averaging(x.shape[2]))


def max_pool(x: Map, sizes: tuple[int, ...]) -> Map:
    """The largest value in each block of these sides. The last blocks may be cut short."""
    x = repeat_edges(x, (0, -x.shape[1] % sizes[0]), (0, -x.shape[2] % sizes[1]))
    # On a CPU this differentiates faster than `flax.linen.max_pool`.
    return reduce(x, "b (h y) (w x) channels -> b h w channels", "max", y=sizes[0], x=sizes[1])


def _resampled(
    x: Map, down: Float[Array, "rows height"], across: Float[Array, "columns width"]
) -> Map:
    x = jnp.einsum("yh,bhwc->bywc", down, x, precision="highest")
    return jnp.einsum("xw,bywc->byxc", across, x, precision="highest")
