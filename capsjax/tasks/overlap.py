"""How one predicted mask agrees with the true one: in its pixels, its surface and its ranking."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8
from scipy import ndimage, spatial

from capsjax.tasks.kinds.structures import OUTSIDE
from capsjax.tasks.task import Counts, PerClass

Mask = UInt8[np.ndarray, "*sides"]

_LEVELS, _LARGEST_LOGIT = 4096, 20


def confusion_of(
    said: UInt8[Array, "*sides"], true: UInt8[Array, "*sides"], classes: int
) -> Int[Array, "classes classes"]:
    """A row for each true class, the background too. Void pixels count for none."""
    return _histogram(true.astype(jnp.int32) * classes + said, classes**2).reshape(classes, -1)


def counts_of(confusion: Int[np.ndarray, "classes classes"]) -> Counts:
    return Counts(confusion.diagonal(), confusion.sum(0), confusion.sum(1))


def histograms_of(
    scores: Float[Array, "classes ..."], true: UInt8[Array, "*sides"]
) -> Int[Array, "structures 2 levels"]:
    """Those of each structure's scores, outside it and inside it."""

    def of_one(number: Int[Array, ""]) -> Int[Array, "2 levels"]:
        logits = jax.scipy.special.logit(scores[number].clip(0, 1))
        shares = (logits / (2 * _LARGEST_LOGIT) + 0.5).clip(0, 1)
        levels = (shares * (_LEVELS - 1)).astype(jnp.int32) + _LEVELS * (true == number)
        counted = jnp.where(true < OUTSIDE, levels, 2 * _LEVELS)
        return _histogram(counted, 2 * _LEVELS).reshape(2, -1)

    return jax.lax.map(of_one, jnp.arange(1, len(scores)))


def _histogram(values: Int[Array, "..."], length: int) -> Int[Array, " length"]:
    """Values from `length` on are left out."""
    return jnp.bincount(values.ravel(), length=length)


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

    def add(self, histograms: Int[np.ndarray, "structures 2 levels"]) -> None:
        self._histograms += histograms

    @property
    def areas(self) -> PerClass:
        """NaN for a structure that is nowhere."""
        outside, inside = self._histograms.swapaxes(0, 1).astype(float)
        beaten, pairs = outside.cumsum(1) - outside / 2, inside.sum(1) * outside.sum(1)
        return np.asarray((inside * beaten).sum(1) / np.where(pairs, pairs, np.nan))
