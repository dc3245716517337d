"""Finding images that are copies of each other, also after they were saved again or resized.

Each image gets a short code from its coarse detail, and sorting the codes brings like ones
together. Only those few pairs are compared. A run's splits follow from the result, so a change
here changes the stored format.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
from scipy import fft

from capsjax.data.links import joined
from capsjax.ops.counting import divide_up
from capsjax.rows import Rows

Thumbnails = Float[np.ndarray, "count height width channels"]
Details = Float[np.ndarray, "count frequencies"]
Pairs = Int[np.ndarray, "pairs 2"]

_SIDE, _FREQUENCIES = 32, 16
_WORDS, _MOST_BITS_APART = 4, 44  # Of 64 bits each.
_SORTINGS, _NEIGHBOURS, _RIVALS = 24, 3, 2
_MOST_DETAIL_APART, _MOST_COLOUR_APART = 0.05, 0.25
_SAMPLE, _VALUES_AT_ONCE = 1000, 2**22


def find_families(splits: Sequence[Rows]) -> list[Int[np.ndarray, " count"]]:
    """A number for each image of each split, which only its copies share. Blank images differ."""
    images = _Images(splits)
    sample = np.arange(0, len(images), divide_up(len(images), _SAMPLE))
    # What all images share, such as the disc of a retina, must not make them alike.
    usual = np.concatenate([_details(x) for x in images.thumbnails(sample)]).mean(0)
    random = np.random.RandomState(0)
    directions = random.standard_normal((len(usual), 64 * _WORDS))
    codes, is_blank = [], []
    for thumbnails in images.thumbnails(np.arange(len(images))):
        signs = (_details(thumbnails) - usual) @ directions > 0
        codes.append(np.packbits(signs, 1).view("<u8"))
        is_blank.append(_contrast(thumbnails) < 1e-9)
    numbers = np.flatnonzero(~np.concatenate(is_blank))
    pairs = numbers[_likely_pairs(np.concatenate(codes)[numbers], random)]
    sides = zip(*map(images.thumbnails, pairs.T), strict=True)
    verdicts = (_are_copies(ones, others, usual) for ones, others in sides)
    are_copies = np.concatenate([np.zeros(0, bool), *verdicts])
    return np.split(joined(len(images), *pairs[are_copies].T), images.starts[1:-1])


class _Images:
    """All splits under one numbering."""

    def __init__(self, splits: Sequence[Rows]) -> None:
        self._splits, self.starts = splits, np.cumsum([0, *map(len, splits)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def thumbnails(self, numbers: Int[np.ndarray, " count"]) -> Iterator[Thumbnails]:
        step = max(_VALUES_AT_ONCE // math.prod(self._splits[0].shape[1:]), 1)
        for start in range(0, len(numbers), step):
            some = numbers[start : start + step]
            homes = np.searchsorted(self.starts, some, "right") - 1
            parts = [
                _shrunk(rows[some[homes == home] - self.starts[home]], _SIDE)
                for home, rows in enumerate(self._splits)
            ]
            yield np.concatenate(parts)[np.argsort(np.argsort(homes, kind="stable"))]


def _shrunk(images: np.ndarray, side: int) -> Thumbnails:
    """Means over blocks. They are in float64, so that every machine finds the same copies."""
    for axis in (1, 2):
        if (length := images.shape[axis]) > side:
            edges = np.arange(side + 1) * length // side
            blocks = np.split(images, edges[1:-1], axis)
            images = np.stack([block.mean(axis, np.float64) for block in blocks], axis)
    return images.astype(np.float64, copy=False)


def _details(thumbnails: Thumbnails) -> Details:
    """The low frequencies, weighted so that in a photo each counts about as much."""
    spectrum = fft.dctn(thumbnails.mean(3), axes=(1, 2), norm="ortho")
    spectrum = spectrum[:, :_FREQUENCIES, :_FREQUENCIES]
    return (spectrum * np.hypot(*np.indices(spectrum.shape[1:]))).reshape(len(spectrum), -1)


def _contrast(thumbnails: Thumbnails) -> Float[np.ndarray, " count"]:
    return np.asarray(thumbnails.mean(3).std((1, 2)))


def _likely_pairs(codes: UInt64[np.ndarray, "count words"], random: np.random.RandomState) -> Pairs:
    """For each image, the few before it and after it whose codes are nearest."""
    found = np.zeros((0, 3), np.int64)
    for _ in range(_SORTINGS):
        keys = codes.view(np.uint8)[:, random.permutation(8 * _WORDS)[:8]]
        order = np.argsort(np.ascontiguousarray(keys).view(">u8")[:, 0], kind="stable")
        in_order, rows = codes[order], [found]
        for step in range(1, _NEIGHBOURS + 1):
            bits = np.bitwise_count(in_order[step:] ^ in_order[:-step]).sum(1, np.int64)
            near = np.flatnonzero(bits <= _MOST_BITS_APART)
            pairs = np.sort(np.column_stack([order[near], order[near + step]]))
            rows.append(np.column_stack([bits[near], pairs]))
        found = np.unique(np.concatenate(rows), axis=0)  # The nearest come first.
        found = found[_is_among_the_first(found[:, 1]) | _is_among_the_first(found[:, 2])]
    return found[np.argsort(found[:, 1], kind="stable"), 1:]


def _is_among_the_first(images: Int[np.ndarray, " pairs"]) -> Bool[np.ndarray, " pairs"]:
    order = np.argsort(images, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(images[order], images[order])
    return np.asarray(ranks[np.argsort(order)] < _RIVALS)


def _are_copies(ones: Thumbnails, others: Thumbnails, usual: Details) -> Bool[np.ndarray, " count"]:
    """They agree in their detail, and no part of one has another colour than in the other."""
    one, other = _details(ones) - usual, _details(others) - usual
    apart = np.square(one - other).sum(1)
    agree = apart <= _MOST_DETAIL_APART * (np.square(one) + np.square(other)).sum(1)
    # JPEG keeps colour at half the resolution of brightness.
    brightness = np.abs(_shrunk(ones - others, 8).mean(3)).max((1, 2))
    colour = np.abs(_shrunk(ones - others, 4)).max((1, 2, 3))
    is_near = np.maximum(brightness, colour) <= _MOST_COLOUR_APART * _contrast(ones)
    return np.asarray(agree & is_near)
