"""Cutting a box out of a case, and bringing it to the spacing at which a model sees it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, UInt8
from scipy import sparse

from capsjax.cases import Cases
from capsjax.data import pictures
from capsjax.data.scans.files import MAX_VOXELS
from capsjax.errors import InputError
from capsjax.messages import times
from capsjax.ops.maps import resampling
from capsjax.tasks.kinds.structures import VOID

Sides = Sequence[int]
Spacing = Sequence[float] | Float[np.ndarray, " axes"]


class Box(NamedTuple):
    """In a case's own pixels. It may reach over the case's edges."""

    corner: Sides
    sides: Sides

    @classmethod
    def centred(cls, sides: Sides, case_sides: Sides) -> Self:
        return cls([(whole - x) // 2 for x, whole in zip(sides, case_sides, strict=True)], sides)

    def inside(self, case_sides: Sides) -> tuple[slice, ...]:
        """The part of the case that it covers."""
        axes = zip(*self, case_sides, strict=True)
        return tuple(slice(max(start, 0), min(start + side, whole)) for start, side, whole in axes)

    def overhang(self, case_sides: Sides) -> list[tuple[int, int]]:
        axes = zip(*self, case_sides, strict=True)
        return [(max(-start, 0), max(start + side - whole, 0)) for start, side, whole in axes]

    def of_image(self, images: Cases, number: int) -> np.ndarray:
        """Beyond the case, its edges repeat."""
        sides = images.shapes[number, :-1].tolist()
        part = images.read(number, self.inside(sides))
        return np.pad(part, [*self.overhang(sides), (0, 0)], "edge")

    def of_mask(self, masks: Cases, number: int) -> UInt8[np.ndarray, "*sides"]:
        sides = masks.shapes[number].tolist()
        part = masks.read(number, self.inside(sides))
        return np.pad(part, self.overhang(sides), constant_values=VOID)


def covered(sides: Sides, spacing: Spacing, own_spacing: Spacing) -> list[int]:
    """How many of a case's own pixels lie along these sides, which have this spacing."""
    counts = np.multiply(sides, spacing) / own_spacing
    if counts.prod() > MAX_VOXELS:
        raise InputError(
            f"At a spacing of {times(spacing)}, {times(sides)} pixels cover over {MAX_VOXELS:,} "
            f"of a case whose spacing is {times(own_spacing)}. Check its header, and data.spacing."
        )
    return [max(round(count), 1) for count in counts.tolist()]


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


def middle_of(
    image: np.ndarray, own_spacing: Spacing, sides: Sides, spacing: Spacing
) -> np.ndarray:
    """What a classifier sees of a volume: a box of a fixed size in millimetres."""
    box = Box.centred(covered(sides, spacing, own_spacing), image.shape[:-1])
    return resized(box.of_image(Cases.listed([image]), 0), sides)


def conform(pixels: np.ndarray, shape: Sides) -> np.ndarray:
    """Stretches an image or a volume to this shape, and keeps its type."""
    if len(shape) == 3:
        return pictures.conform(pixels, shape)
    stretched = resized(pixels, shape[:-1])
    return stretched if pixels.dtype.kind == "f" else stretched.round().astype(pixels.dtype)
