"""Which axes of a user's array are its depth, height, width and channels."""

import functools
from typing import Any

import numpy as np

from capsjax.data.formats.signal_files import is_thin
from capsjax.data.read.array_checks import as_array, as_images
from capsjax.data.reading import Reading, choices
from capsjax.errors import InputError
from capsjax.rows import Rows

_MOST_COLOURS, _MOST_BANDS = 4, 16


def are_signals(given: Any, reading: Reading) -> bool:
    """Unasked, an array `[count, length]` is, and so is a list of thin arrays of any lengths."""
    if axes := reading.axes or reading.model.axes:
        return axes == 1
    if not (isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.object_):
        return np.ndim(given) == 2
    first = as_array(given[0], "The first case").shape if len(given) else ()
    are_uneven = any(getattr(x, "shape", first) != first for x in given)
    return len(first) == 1 or (are_uneven and is_thin(first))


def axes_of(images: np.ndarray, labels: np.ndarray, name: str, reading: Reading) -> tuple[int, str]:
    """2 for images and 3 for volumes, with a note if that is a guess."""
    if not reading.axes and images.ndim == 3 and is_thin(images.shape[1:]):
        return 2, f"{name} is read as images. For signals with channels, pass --axes=1."
    if reading.axes or images.ndim != 4:
        return reading.axes or (3 if images.ndim > 4 else 2), ""
    *sides, last = images.shape[1:]
    if last <= _MOST_COLOURS or reading.channels:
        return 2, ""
    if labels.shape == images.shape:
        return 3, f"{name} is read as volumes, since its masks have the same shape."
    if (
        labels.ndim > 2 or sides[0] <= _MOST_COLOURS
    ):  # Masks of two axes, or channels that are first.
        return 2, ""
    if reading.model.axes:
        return reading.model.axes, ""
    as_images, shown = f"--config.data.channels={last}", f"{name}, of shape {images.shape},"
    if sides == [last, last]:
        return 3, f"{shown} is read as cubes. If they are images, pass {as_images}."
    is_a_spectrum = sides[0] == sides[1] <= _MOST_BANDS < last  # Of a small patch.
    if is_a_spectrum or (last <= _MOST_BANDS and last < min(sides)):
        return (
            2,
            f"The last axis of {shown} is read as {last} channels. For volumes, pass --axes=3.",
        )
    readings = {"--axes=3": "volumes", as_images: f"images of {last} channels"}
    raise choices(f"{shown} may hold volumes or images.", readings)


def rows_of(array: np.ndarray, name: str, axes: int, channels: int | None) -> Rows:
    """`channels` tells which axis they are on, if the user has said how many there are."""
    as_images(array[:1] if array.ndim - axes in (1, 2) else array, name, axes)
    array = array if array.ndim == axes + 2 else array[..., None]
    _, first, *_, middle, last = array.shape
    side = min(middle, last)
    is_few = first in (1, 3) or (first <= _MOST_COLOURS and side >= 16) or first < middle == last
    if channels != last and is_few and side > _MOST_COLOURS:
        if channels != first:
            volumes = " If they are volumes, pass --axes=3." if axes == 2 else ""
            order = ", ".join(map(str, (0, *range(2, axes + 2), 1)))
            raise InputError(
                f"{name} has shape {array.shape}, which seems to put the channels first. If so, "
                f"pass --config.data.channels={first}, or use {name}.transpose({order}). If not, "
                f"pass --config.data.channels={last}.{volumes}"
            )
        array = np.moveaxis(array, 1, -1)
    return Rows.of(array).map(functools.partial(as_images, name=name, axes=axes))
