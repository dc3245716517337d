"""Which DICOM slices make a volume, and where that lies."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from capsjax.data.formats.dicom import Slice, frame_of, read_file
from capsjax.data.formats.grid import LPS_TO_RAS, Grid
from capsjax.data.formats.scan import Scan

_MOST_UNEVEN = 0.1  # Of a step between slices. Headers round the positions.
_CONVERT = "Convert it to NIfTI with dcm2niix. If each file is an image by itself, pass --axes=2"


def stacks_of(slices: Iterable[Slice]) -> list[list[Slice]]:
    """The slices of each series that has several, and the frames of each film."""
    stacks = collections.defaultdict[Any, list[Slice]](list)
    for x in (x for x in slices if not (x.header.is_aside or x.header.is_mosaic)):
        place = x.is_placed and (x.header.series, x.header.shape, abs(x.normal).argmax())
        stacks[place or x.path].append(x)
    return [stack for stack in stacks.values() if len(stack) > 1]


def fills_its_folder(stack: Sequence[Slice], images: Sequence[Slice]) -> bool:
    """Whether the folder's other `images` are few, and are no slices of other patients."""
    files, first = {x.path for x in stack}, stack[0]

    def is_of_another(x: Slice) -> bool:
        if first.header.owner:
            return x.header.owner != first.header.owner
        return x.is_placed and abs(x.normal @ first.normal) > 0.9

    others = [x for x in images if x.path not in files]
    return len(files) > max(len(others), 1) and not any(map(is_of_another, others))


def open_scan(stack: Sequence[Slice]) -> Scan:
    """The slices are ordered by their places, and never by their names or numbers."""
    first, (height, width, channels) = stack[0], stack[0].header.shape
    if not first.is_placed:
        grid = Grid.of_planes((len(stack), height, width), (1, 1, 1))
        note = "The frames of a film are read as the planes of a volume, 1 mm apart."
        return Scan(grid, channels, lambda: _planes(stack), first.header.is_ct, False, note=note)
    if np.ptp([(*x.orientation, *x.spacing) for x in stack], axis=0).max() > 0.01:
        raise ValueError(f"its slices differ in their direction or spacing. {_CONVERT}")
    normal = first.normal
    stack = sorted(stack, key=lambda x: normal @ x.position)
    places = np.array([x.position for x in stack])
    numbers = _evenly_spaced(places @ normal)
    across, down = np.reshape(first.orientation, (2, 3)) * np.array(first.spacing)[::-1, None]
    affine, step = np.eye(4), (places[-1] - places[0]) / (len(numbers) - 1)
    affine[:3] = np.column_stack([across, down, step, places[0]])
    is_even = np.array_equal(numbers, range(len(stack)))

    def read() -> np.ndarray:
        planes = _planes(stack)
        return (planes if is_even else _between(planes, numbers)).swapaxes(0, 2)

    note = "" if is_even else "A series of thin and thick slices is resampled to its thin ones."
    grid = Grid((width, height, len(numbers)), LPS_TO_RAS @ affine)
    return Scan(grid, 1, read, first.header.is_ct, note=note)


def _evenly_spaced(heights: Float[np.ndarray, " slices"]) -> Float[np.ndarray, " planes"]:
    """Where each plane of the volume lies, in the numbers of the slices."""
    steps, numbers = np.diff(heights), np.arange(len(heights), dtype=float)
    if steps.min() < 1e-3:
        raise ValueError(
            f"several of its slices lie at one place, as copies, echoes or times do. {_CONVERT}"
        )
    if np.ptp(steps) <= _MOST_UNEVEN * np.median(steps):
        return numbers
    runs = np.split(steps, 1 + np.flatnonzero(abs(np.diff(steps)) > _MOST_UNEVEN * steps[1:]))
    if len(runs) == 3 and len(runs[1]) == 1 and runs[1][0] < runs[0][0] + runs[2][0]:
        del runs[1]  # Where the scanner changed from one thickness to the other.
    thin, thick = sorted((runs[0].mean(), runs[-1].mean()))
    if len(runs) != 2 or min(map(len, runs)) < 2 or not 1 + _MOST_UNEVEN < thick / thin < 20:
        raise ValueError(
            f"its slices are from {steps.min():.3g} to {steps.max():.3g} mm apart, so some may be "
            "missing. Add those. If each file is an image by itself, pass --axes=2"
        )
    count = round(np.ptp(heights) / thin) + 1
    return np.asarray(np.interp(np.linspace(heights[0], heights[-1], count), heights, numbers))


def _planes(stack: Sequence[Slice]) -> Float[np.ndarray, "slices height width channels"]:
    planes = np.empty((len(stack), *stack[0].header.shape), np.float32)
    for path, numbered in itertools.groupby(enumerate(stack), lambda x: x[1].path):
        data = read_file(path)
        for number, x in numbered:
            planes[number] = frame_of(data, x.frame)
    return planes


def _between(planes: np.ndarray, numbers: Float[np.ndarray, " planes"]) -> np.ndarray:
    result = np.empty((len(numbers), *planes.shape[1:]), np.float32)
    for plane, number in zip(result, numbers.tolist(), strict=True):
        below = min(int(number), len(planes) - 2)
        plane[:] = planes[below] + (number - below) * (planes[below + 1] - planes[below])
    return result
