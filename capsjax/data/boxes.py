"""Cutting a box out of a case, and bringing it to the spacing at which a model sees it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, UInt8

from capsjax.data.formats import pictures
from capsjax.data.formats.scan_files import MAX_VOXELS
from capsjax.errors import InputError
from capsjax.messages import times
from capsjax.ragged import Ragged
from capsjax.resampling import Sides, resized
from capsjax.tasks.overlap import VOID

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

    def of_image(self, images: Ragged, number: int) -> np.ndarray:
        """Beyond the case, its edges repeat."""
        sides = images.shapes[number, :-1].tolist()
        part = images.read(number, self.inside(sides))
        return np.pad(part, [*self.overhang(sides), (0, 0)], "edge")

    def of_mask(self, masks: Ragged, number: int) -> UInt8[np.ndarray, "*sides"]:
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


def middle_of(
    image: np.ndarray, own_spacing: Spacing, sides: Sides, spacing: Spacing
) -> np.ndarray:
    """What a classifier sees of a volume: a box of a fixed size in millimetres."""
    box = Box.centred(covered(sides, spacing, own_spacing), image.shape[:-1])
    return resized(box.of_image(Ragged.listed([image]), 0), sides)


def conform(pixels: np.ndarray, shape: Sides) -> np.ndarray:
    """Stretches an image or a volume to this shape, and keeps its type."""
    if len(shape) == 3:
        return pictures.conform(pixels, shape)
    stretched = resized(pixels, shape[:-1])
    return stretched if pixels.dtype.kind == "f" else stretched.round().astype(pixels.dtype)
