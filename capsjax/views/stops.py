"""Where windows stop along each axis of a case, as arrays that a device can apply.

A case's size and spacing are in those arrays' values. Their shapes are among a few that follow from
the patch, so that unlike cases share their compiled programs.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from capsjax.ops.counting import divide_up, round_up
from capsjax.ops.maps import resampling

# A matrix or, for a case that has the model's spacing, the old place of each new one.
Resampling = Float[np.ndarray, "_new _old"] | Int[np.ndarray, " _new"]

_LEAST_OVERLAP = 1 / 3
_SPREAD = 1 / 6  # Of the Gaussian that weights a window's pixels, as a share of its side.
_LEAST_ROOM = 16


class Stop(NamedTuple):
    """A window's place along one axis. It reads and writes a span of places, from `start` on.

    Attributes:
        to_patch: from the span. Beyond the case, its edges repeat.
        weights: the window's share in each place. A pixel's shares sum to 1.
        is_first: the places of pixels that no earlier stop has covered.
    """

    start: np.int32
    to_patch: Resampling
    to_span: Resampling
    weights: Float[np.ndarray, " span"]
    is_first: Bool[np.ndarray, " span"]


class Axis(NamedTuple):
    """Pixel `n` is held at place `n % room`. `covered` has the pixels of each of the `stops`."""

    room: int
    covered: list[range]
    stops: list[Stop]

    @property
    def finished(self) -> list[range]:
        """For each stop, the pixels that no later one reaches."""
        edges = [*(x.start for x in self.covered), self.covered[-1].stop]
        return list(itertools.starmap(range, itertools.pairwise(edges)))


def axes_of(whole: Sequence[int], window: Sequence[int], patch: Sequence[int]) -> list[Axis]:
    """The first is a ring with room for one window, whose new rows replace the finished ones."""
    resamples = tuple(window) != tuple(patch)
    sizes = enumerate(zip(whole, window, patch, strict=True))
    return [_axis(*each, resamples, is_ring=number == 0) for number, each in sizes]


@functools.lru_cache(16)
def _axis(whole: int, side: int, patch: int, resamples: bool, is_ring: bool) -> Axis:
    """Evenly spread windows of `side` pixels, each of which is trusted most at its centre."""
    length = min(side, whole)
    count = divide_up(whole - length, max(int(side * (1 - _LEAST_OVERLAP)), 1)) + 1
    starts = np.linspace(0, whole - length, count).round().astype(int).tolist()
    span = _room_for(length, patch)
    # Cases of about one patch all get the same room, whether they are a little over or under it.
    room = span if is_ring else _room_for(max(whole, patch + 1), patch)
    axis = Axis(room, [range(start, start + length) for start in starts], [])

    margin = (side - length + 1) // 2  # A window that is larger than its case is centred on it.
    inside = np.arange(margin, margin + length)
    nearest = (np.arange(side) - margin).clip(0, length - 1)
    bell = np.exp(-np.square((inside - (side - 1) / 2) / (_SPREAD * side)) / 2)
    total = np.bincount(np.ravel(axis.covered), np.tile(bell, count))
    if resamples:
        onto_patch = np.add.reduceat(resampling(side, patch).T, [0, *inside[1:]])
        onto_case = resampling(patch, side)[inside]

    for pixels, reached in zip(np.array(axis.covered), [0, *np.add(starts, length)], strict=False):
        start = np.int32(min(pixels[0], room - span))
        places = (pixels - start) % span
        laid_out = functools.partial(_laid_out, places=places, span=span)
        if resamples:
            to_patch, to_span = laid_out(onto_patch).T, laid_out(onto_case)
        else:
            to_patch, to_span = places[nearest], laid_out(inside)
        weights, is_first = laid_out(bell / total[pixels]), laid_out(pixels >= reached)
        axis.stops.append(Stop(start, to_patch, to_span, weights, is_first))
    return axis


def _laid_out(values: np.ndarray, places: Int[np.ndarray, " pixels"], span: int) -> np.ndarray:
    """With zeros at the other places."""
    dtype = np.float32 if values.dtype.kind == "f" else values.dtype
    laid_out = np.zeros((span, *values.shape[1:]), dtype)
    laid_out[places] = values
    return laid_out


def _room_for(pixels: int, patch: int) -> int:
    """The least that holds them of ..., 1/4, 1/2, 1, 1.5, 2, ..., 4, 5, ..., 8, 10, ... patches."""
    pixels = max(pixels, min(patch, _LEAST_ROOM))
    octave = 2.0 ** math.floor(math.log2(pixels / patch))
    step = min(octave, max(octave / 4, 1 / 2))
    return round_up(pixels, math.ceil(step * patch))
