"""Stretching an image, a volume or a mask to other sides, on the host."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8
from scipy import sparse

from capsjax.ops.maps import resampling

Sides = Sequence[int]


def resized(
    x: Float[np.ndarray, "*_sides channels"], sides: Sides
) -> Float[np.ndarray, "*sides channels"]:
    """Linear, and without aliasing. Unlike BLAS, a sparse product rounds alike on each machine."""
    x = x.astype(np.float32, copy=False)
    for axis, side in enumerate(sides):
        if x.shape[axis] != side:
            lines = np.moveaxis(x, axis, 0)
            mixed = _resampling(len(lines), side) @ lines.reshape(len(lines), -1)
            x = np.moveaxis(mixed.reshape(side, *lines.shape[1:]), 0, axis)
    return x


@functools.lru_cache(256)
def _resampling(old: int, new: int) -> sparse.csr_array:
    return sparse.csr_array(resampling(old, new), dtype=np.float32)


def resized_mask(mask: UInt8[np.ndarray, "*_sides"], sides: Sides) -> UInt8[np.ndarray, "*sides"]:
    """Each new pixel takes the class at its centre."""
    centres = (
        (np.arange(new) + 0.5) * old / new for old, new in zip(mask.shape, sides, strict=True)
    )
    return mask[np.ix_(*(x.astype(int) for x in centres))]
