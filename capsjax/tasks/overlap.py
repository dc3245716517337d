"""How one predicted mask agrees with the true one: in its pixels, its surface and its ranking."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy import ndimage, spatial, special

from capsjax.tasks.kinds.structures import OUTSIDE, VOID
from capsjax.tasks.task import Counts, PerClass

Mask = UInt8[np.ndarray, "*sides"]

_LEVELS, _LARGEST_LOGIT = 4096, 20


def counts_of(said: Mask, true: Mask, classes: int) -> Counts:
    """For every class, the background too. Void pixels count for none."""
    pairs = np.zeros((VOID + 1) * classes, int)
    for ours, theirs in zip(said, true, strict=True):
        pairs += np.bincount((theirs.astype(int) * classes + ours).ravel(), minlength=len(pairs))
    confusion = pairs.reshape(-1, classes)[:classes]
    return Counts(confusion.diagonal(), confusion.sum(0), confusion.sum(1))


def hausdorff(
    said: Mask, true: Mask, classes: int, spacing: Sequence[float]
) -> tuple[PerClass, PerClass]:
    """For each structure, the largest distance from either surface to the other, and the larger
    95th percentile of those distances. Both are NaN if either mask lacks the structure."""
    said = np.where(true >= OUTSIDE, np.uint8(0), said)
    boxes = (ndimage.find_objects(mask, classes - 1) for mask in (said, true))
    distances = np.full((classes - 1, 2), np.nan)
    for number, (our_box, their_box) in enumerate(zip(*boxes, strict=True), 1):
        if our_box and their_box:
            ours = _surface(said[our_box] == number, our_box) * spacing
            theirs = _surface(true[their_box] == number, their_box) * spacing
            both_ways = spatial.KDTree(ours).query(theirs), spatial.KDTree(theirs).query(ours)
            distances[number - 1] = np.max([np.percentile(x, (100, 95)) for x, _ in both_ways], 0)
    return distances[:, 0], distances[:, 1]


def _surface(inside: Bool[np.ndarray, "..."], box: Sequence[slice]) -> Int[np.ndarray, "n axes"]:
    """The places of the pixels that have a face on the outside."""
    return np.argwhere(inside & ~ndimage.binary_erosion(inside)) + [x.start for x in box]


class Ranking:
    """Each structure's AUC over all pixels, from histograms, since the scores would not fit."""

    def __init__(self, classes: int) -> None:
        self._histograms = np.zeros((classes - 1, 2, _LEVELS), int)

    def add(self, scores: Float[np.ndarray, "*sides classes"], true: Mask) -> None:
        counted = true < OUTSIDE
        for number, histograms in enumerate(self._histograms, 1):
            logits = special.logit(scores[..., number][counted].clip(0, 1))
            shares = (logits / (2 * _LARGEST_LOGIT) + 0.5).clip(0, 1)
            levels = (shares * (_LEVELS - 1)).astype(int) + _LEVELS * (true[counted] == number)
            histograms += np.bincount(levels, minlength=2 * _LEVELS).reshape(2, -1)

    def of_slabs(self, slabs: Iterable[np.ndarray], true: Mask) -> Iterator[np.ndarray]:
        """Adds a case's scores as they pass, in slabs along its first axis."""
        start = 0
        for slab in slabs:
            self.add(slab, true[start : start + len(slab)])
            start += len(slab)
            yield slab

    @property
    def areas(self) -> PerClass:
        """NaN for a structure that is nowhere."""
        outside, inside = self._histograms.swapaxes(0, 1).astype(float)
        beaten, pairs = outside.cumsum(1) - outside / 2, inside.sum(1) * outside.sum(1)
        return np.asarray((inside * beaten).sum(1) / np.where(pairs, pairs, np.nan))
