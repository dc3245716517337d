"""Scoring cases of any size through overlapping windows.

A window is a box of the case's own pixels, which is resampled to the model's patch. Its scores are
resampled back, and given out a slab at a time, so that those of a whole case are never held.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from capsjax.cases import Cases
from capsjax.data import boxes
from capsjax.data.preprocessing import Preprocessing
from capsjax.rows import Rows

Slab = Float[np.ndarray, "_rows *sides classes"]
Score = Callable[[Rows], Iterable[np.ndarray]]  # Batches of scores, for patches.

_LEAST_OVERLAP = 1 / 3
_SPREAD = 1 / 6  # Of the Gaussian that weights a window's pixels, as a share of its side.


class Stop(NamedTuple):
    """A window's place along one axis, with its share in each pixel of the case that it covers."""

    start: int
    side: int
    weights: Float[np.ndarray, " covered"]


def stops_along(whole: int, side: int) -> list[Stop]:
    """Evenly spread. A window is trusted most at its centre, and each pixel's shares sum to 1."""
    if whole <= side:
        return [Stop((whole - side) // 2, side, np.ones(whole, np.float32))]
    count = math.ceil((whole - side) / max(int(side * (1 - _LEAST_OVERLAP)), 1)) + 1
    starts = np.linspace(0, whole - side, count).round().astype(int).tolist()
    bell = np.exp(-np.square((np.arange(side) - (side - 1) / 2) / (_SPREAD * side)) / 2)
    total = np.zeros(whole)
    for start in starts:
        total[start : start + side] += bell
    return [Stop(x, side, (bell / total[x : x + side]).astype(np.float32)) for x in starts]


def slabs_of(
    score: Score, preprocessing: Preprocessing, images: Cases, spacings: np.ndarray
) -> Iterator[Iterator[Slab]]:
    """For each case, its scores in slabs along its first axis. All of them must be read in turn."""
    patch, shapes = preprocessing.shape[:-1], images.shapes[:, :-1].tolist()
    stops = [
        list(map(stops_along, whole, boxes.covered(patch, preprocessing.spacing, own)))
        for whole, own in zip(shapes, spacings, strict=True)
    ]
    windows = [(n, _box(x)) for n, each in enumerate(stops) for x in itertools.product(*each)]

    def read(numbers: np.ndarray) -> np.ndarray:
        cut = (box.of_image(images, case) for case, box in map(windows.__getitem__, numbers))
        patches = [boxes.resized(preprocessing.as_floats(x), patch) for x in cut]
        return np.array(patches, np.float32).reshape(-1, *preprocessing.shape)

    batches = score(Rows.of(np.arange(len(windows))).map(read))
    scores = itertools.chain.from_iterable(batches)
    return (_blended(scores, each, whole) for each, whole in zip(stops, shapes, strict=True))


def _box(window: tuple[Stop, ...]) -> boxes.Box:
    return boxes.Box([x.start for x in window], [x.side for x in window])


def _blended(
    scores: Iterator[np.ndarray], stops: list[list[Stop]], whole: list[int]
) -> Iterator[Slab]:
    """Takes one case's windows from `scores`. Rows are done once no later window reaches them."""
    layers, *others = stops
    sums: Slab | None = None
    for layer, following in itertools.pairwise([*layers, None]):
        assert layer
        for window in itertools.product([layer], *others):
            weighted = _weighted(next(scores), window, whole)
            if sums is None:
                sums = np.zeros((len(weighted), *whole[1:], weighted.shape[-1]), np.float32)
            sums[:, *_box(window).inside(whole)[1:]] += weighted
        assert sums is not None
        done = following.start - layer.start if following else len(sums)
        yield sums[:done].copy()
        sums[: len(sums) - done] = sums[done:]
        sums[len(sums) - done :] = 0


def _weighted(scores: np.ndarray, window: tuple[Stop, ...], whole: list[int]) -> np.ndarray:
    """A window's share in the scores of the case's pixels that it covers."""
    box = _box(window)
    ends = zip(box.overhang(whole), box.sides, strict=True)
    inside = (slice(before, side - after) for (before, after), side in ends)
    weights = functools.reduce(np.multiply.outer, (x.weights for x in window))
    return np.asarray(boxes.resized(scores, box.sides)[*inside] * weights[..., None])
