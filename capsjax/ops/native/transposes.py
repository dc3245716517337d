"""The kernels that move numbers into a processor's lanes, and out of them."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from capsjax.ops.native.calls import call
from capsjax.ops.native.library import HERE

_SOURCE = HERE / "transpose.cc"


@jax.custom_vjp
def swap_axes(x: Float[Array, "count rows columns"]) -> Float[Array, "count columns rows"]:
    count, rows, columns = x.shape
    return call(_SOURCE, "swap_axes", {}, [x], [(count, columns, rows)])[0]


swap_axes.defvjp(lambda x: (swap_axes(x), None), lambda _, gradient: (swap_axes(gradient),))


def repack(x: Array, shape: tuple[int, ...], strips: int) -> Array:
    """From `[batch, numbers]` to the shape `[blocks, length, lanes]`, or the other way.

    Each lane holds one of an example's `strips`. Zeros fill up the rest.
    """
    return _repack(x.shape, shape, strips, x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _repack(old: tuple[int, ...], new: tuple[int, ...], strips: int, x: Array) -> Array:
    return call(_SOURCE, "repack", {}, [np.array([strips, len(new) == 2], np.int32), x], [new])[0]


_repack.defvjp(
    lambda *arguments: (_repack(*arguments), None),
    lambda old, new, strips, _, gradient: (_repack(new, old, strips, gradient),),
)
