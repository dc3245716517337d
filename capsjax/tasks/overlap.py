"""How one predicted mask agrees with the true one: in its pixels, its surface and its ranking."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped, UInt8
from scipy import ndimage, spatial

from capsjax import devices
from capsjax.ragged import Ragged
from capsjax.tasks.task import Counts, PerClass

Mask = UInt8[np.ndarray, "*sides"]

# The classes that make up each structure that is measured. Short rows are filled with -1.
Parts = Int[np.ndarray, "structures most"]

# Class numbers lie below both. What is outside a field of view is learned as background, and what
# is void is not learned. Neither is measured.
OUTSIDE, VOID = 254, 255
_LEVELS, _LARGEST_LOGIT = 4096, 20


class Piece(Protocol):
    """Some rows of one case, with their scores on the devices, in an array with room to spare."""

    @property
    def case(self) -> int: ...

    @property
    def scores(self) -> Float[Array, "classes ..."]: ...

    def read(self, cases: Ragged, elsewhere: int) -> Shaped[np.ndarray, "*room"]:
        """The same rows of other arrays, at the same places."""

    def taken_from(self, held: Shaped[np.ndarray, "*room"]) -> Shaped[np.ndarray, "*sides"]: ...


class Agreement(NamedTuple):
    """That of one case. The distances and the histograms are zeros unless they were asked for."""

    confusion: Int[np.ndarray, "classes classes"]
    distances: Float[np.ndarray, "2 structures"]
    histograms: Int[np.ndarray, "structures 2 levels"]


def agreements(
    pieces: Iterable[Piece], masks: Ragged, spacings: np.ndarray, parts: Parts, quick: bool
) -> Iterator[Agreement]:
    """The devices count, so only masks come back from them, and if `quick` not even those."""
    measure = devices.on_all(_for_dice if quick else _for_all_measures)
    started = ((x, measure(x.scores, x.read(masks, VOID), parts)) for x in pieces)
    for number, each in itertools.groupby(devices.one_behind(started), lambda x: x[0].case):
        confusion: Any = 0
        rows, histograms = [], np.zeros((len(parts), 2, 1 if quick else _LEVELS), int)
        for piece, (counted, *others) in each:
            confusion = confusion + np.asarray(counted, int)
            if others:
                rows.append(piece.taken_from(np.asarray(others[0])))
                histograms += np.asarray(others[1])
        distances = np.zeros((2, len(parts)))
        if rows:
            distances = hausdorff(np.concatenate(rows), masks.read(number), parts, spacings[number])
        yield Agreement(confusion, distances, histograms)


def mask_of(pieces: Iterable[Piece]) -> Mask:
    """The class numbers of one case."""
    started = ((x, devices.on_all(_decide)(x.scores)) for x in pieces)
    return np.concatenate([x.taken_from(np.asarray(y)) for x, y in devices.one_behind(started)])


def _decide(scores: Float[Array, "classes ..."]) -> UInt8[Array, "*room"]:
    return scores.argmax(0).astype(jnp.uint8)


def _for_dice(scores: Array, true: Array, parts: Array) -> tuple[Array, ...]:
    return (confusion_of(_decide(scores), true, len(scores)),)


def _for_all_measures(scores: Array, true: Array, parts: Array) -> tuple[Array, ...]:
    return *_for_dice(scores, true, parts), _decide(scores), histograms_of(scores, true, parts)


def confusion_of(
    predicted: UInt8[Array, "*sides"], true: UInt8[Array, "*sides"], classes: int
) -> Int[Array, "classes classes"]:
    """A row for each true class, the background too. Void pixels count for none."""
    return _histogram(true.astype(jnp.int32) * classes + predicted, classes**2).reshape(classes, -1)


def counts_of(confusions: Int[np.ndarray, "cases classes classes"], parts: Parts) -> Counts:
    """For each case and structure."""
    has = (parts[:, :, None] == np.arange(confusions.shape[-1])).any(1).astype(int)
    true_by_class = has @ confusions
    hits, actual = (true_by_class * has).sum(-1), true_by_class.sum(-1)
    return Counts(hits, confusions.sum(1) @ has.T, actual)


def histograms_of(
    scores: Float[Array, "classes ..."],
    true: UInt8[Array, "*sides"],
    parts: Int[Array, "structures most"],
) -> Int[Array, "structures 2 levels"]:
    """Those of each structure's scores, outside it and inside it."""

    def of_one(numbers: Int[Array, " most"]) -> Int[Array, "2 levels"]:
        score = sum(jnp.where(number < 0, 0, scores[number]) for number in numbers)
        inside = sum(true == number for number in numbers)
        logits = jax.scipy.special.logit(jnp.clip(score, 0, 1))
        shares = (logits / (2 * _LARGEST_LOGIT) + 0.5).clip(0, 1)
        levels = (shares * (_LEVELS - 1)).astype(jnp.int32) + _LEVELS * inside
        counted = jnp.where(true < OUTSIDE, levels, 2 * _LEVELS)
        return _histogram(counted, 2 * _LEVELS).reshape(2, -1)

    return jax.lax.map(of_one, parts)


def _histogram(values: Int[Array, "..."], length: int) -> Int[Array, " length"]:
    """Values from `length` on are left out."""
    return jnp.bincount(values.ravel(), length=length)


def hausdorff(
    predicted: Mask, true: Mask, parts: Parts, spacing: Sequence[float]
) -> Float[np.ndarray, "2 structures"]:
    """For each structure, the largest distance from either surface to the other, and the larger
    95th percentile of those distances.

    If only one mask has the structure, both are the case's diagonal, so that a miss never does
    better than an attempt (Metrics Reloaded: Maier-Hein et al., 2024). If neither has, both are
    NaN.
    """
    predicted = np.where(true >= OUTSIDE, np.uint8(0), predicted)
    distances = np.full((2, len(parts)), np.nan)
    surfaces = zip(_surfaces(predicted, parts), _surfaces(true, parts), strict=True)
    for number, (ours, theirs) in enumerate(surfaces):
        if len(ours) and len(theirs):
            ours, theirs = ours * spacing, theirs * spacing
            both_ways = spatial.KDTree(ours).query(theirs), spatial.KDTree(theirs).query(ours)
            distances[:, number] = np.max([np.percentile(x, (100, 95)) for x, _ in both_ways], 0)
        elif len(ours) or len(theirs):
            distances[:, number] = np.linalg.norm(np.multiply(true.shape, spacing))
    return distances


def _surfaces(mask: Mask, parts: Parts) -> Iterator[Int[np.ndarray, "pixels axes"]]:
    """For each structure, the places of its pixels that have a face on the outside."""
    boxes = ndimage.find_objects(mask, parts.max())
    for numbers in parts:
        if not (found := [boxes[n - 1] for n in numbers if n > 0 and boxes[n - 1]]):
            yield np.zeros((0, mask.ndim), int)
            continue
        start = np.min([[x.start for x in box] for box in found], 0)
        stop = np.max([[x.stop for x in box] for box in found], 0)
        inside = np.isin(mask[*map(slice, start, stop)], numbers)
        yield np.argwhere(inside & ~ndimage.binary_erosion(inside)) + start


def areas_under_the_curve(histograms: Int[np.ndarray, "structures 2 levels"]) -> PerClass:
    """From histograms, since all scores would not fit. NaN if a structure is nowhere."""
    outside, inside = histograms.swapaxes(0, 1).astype(float)
    beaten, pairs = outside.cumsum(1) - outside / 2, inside.sum(1) * outside.sum(1)
    return np.asarray((inside * beaten).sum(1) / np.where(pairs, pairs, np.nan))
