"""Finding images that are copies of each other, also after they were saved again or resized.

Each sketch gets a short code, and sorting the codes brings like ones together. Only those few pairs
are compared. A copy changes a score, so a pair that is in doubt is none.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
from scipy import fft

from capsjax.data.links import joined
from capsjax.data.split.sketches import Sketches, Spectra
from capsjax.ops.counting import divide_up

Pairs = Int[np.ndarray, "pairs 2"]
Details = Float[np.ndarray, " frequencies"]

_WORDS, _MOST_BITS_APART = 4, 64  # Of 64 bits each.
_SORTINGS, _NEIGHBOURS = 24, 6
_MOST_DETAIL_APART, _MOST_COLOUR_APART = 0.05, 0.25
_CROWD, _LEAST_LEAD = 6, 12
_LEAST_GRAIN, _LEAST_GRAIN_SHARED = 0.01, 0.7
_SAMPLE, _AT_ONCE = 1000, 4096


def find_families(sketches: Sketches) -> Int[np.ndarray, " count"]:
    """A number for each image, which only its copies share. Blank images differ."""
    rows = np.ascontiguousarray(sketches).view(f"V{sketches[:1].nbytes}")[:, 0]
    _, firsts, kinds = np.unique(rows, return_index=True, return_inverse=True)
    is_blank = np.asarray(~sketches.any(1))
    distinct, filled = np.sort(firsts[~is_blank[firsts]]), np.flatnonzero(~is_blank)
    pairs = distinct[_copies_among(sketches[distinct])]
    equal = np.column_stack([filled, firsts[kinds[filled]]])
    return joined(len(sketches), *np.concatenate([pairs, equal]).T)


def _copies_among(sketches: Sketches) -> Pairs:
    if len(sketches) < 2:
        return np.zeros((0, 2), int)
    # What all images share, such as the disc of a retina, must not make them alike. Zeros stand
    # among them, or a few copies by themselves would have nothing left in common.
    sample = Spectra.of(sketches[:: divide_up(len(sketches), _SAMPLE)]).details
    usual = sample.sum(0) / (len(sample) + 1)
    random = np.random.RandomState(0)
    directions = random.standard_normal((len(usual), 64 * _WORDS))
    signs = _in_parts(lambda x: (Spectra.of(x).details - usual) @ directions > 0, sketches)
    pairs = _likely_pairs(np.packbits(signs, 1).view("<u8"), random)
    apart = _in_parts(lambda x: _apart(usual, *(Spectra.of(sketches[n]) for n in x.T)), pairs)
    crowds = _apart_from_the_crowd(pairs, apart, len(sketches))[pairs].min(1)
    pairs = pairs[apart <= np.minimum(_MOST_DETAIL_APART, crowds / _LEAST_LEAD)]
    return pairs[_in_parts(lambda x: _agree(*(Spectra.of(sketches[n]) for n in x.T)), pairs)]


def _in_parts(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.concatenate(list(map(function, np.array_split(rows, len(rows) // _AT_ONCE + 1))))


def _likely_pairs(codes: UInt64[np.ndarray, "count words"], random: np.random.RandomState) -> Pairs:
    """For each image, the few whose codes are nearest."""
    count = len(codes)
    # Each entry is a number of bits apart and an image, in one integer. The nearest come first.
    nearest = np.full((count, _CROWD + 2), none := (_MOST_BITS_APART + 1) * count)
    for _ in range(_SORTINGS):
        keys = codes.view(np.uint8)[:, random.permutation(8 * _WORDS)[:8]]
        order = np.argsort(np.ascontiguousarray(keys).view(">u8")[:, 0], kind="stable")
        in_order, met = codes[order], np.full((count, 2, _NEIGHBOURS), none)
        for step in range(1, _NEIGHBOURS + 1):
            bits = np.bitwise_count(in_order[step:] ^ in_order[:-step]).sum(1, np.int64)
            met[order[:-step], 0, step - 1] = bits * count + order[step:]
            met[order[step:], 1, step - 1] = bits * count + order[:-step]
        both = np.sort(np.column_stack([nearest, met.reshape(count, -1)]))
        both[:, 1:][both[:, 1:] == both[:, :-1]] = none
        nearest = np.sort(both)[:, : nearest.shape[1]]
    ones, places = np.nonzero(nearest < none)
    ones, others = np.sort([ones, nearest[ones, places] % count], 0)
    return np.column_stack(np.divmod(np.unique(ones * count + others), count))


def _apart(usual: Details, ones: Spectra, others: Spectra) -> Float[np.ndarray, " pairs"]:
    one, other = ones.details - usual, others.details - usual
    return np.asarray(np.square(one - other).sum(1) / (np.square(one) + np.square(other)).sum(1))


def _apart_from_the_crowd(
    pairs: Pairs, apart: Float[np.ndarray, " pairs"], count: int
) -> Float[np.ndarray, " count"]:
    """How far each image is from its sixth nearest. Among many that look alike, as handwritten ones
    do, a copy must be far nearer than that."""
    order = np.lexsort((apart.repeat(2), pairs.ravel()))
    images, distances = pairs.ravel()[order], apart.repeat(2)[order]
    is_sixth = np.arange(len(images)) - images.searchsorted(images) == _CROWD - 1
    crowds = np.full(count, np.inf)
    crowds[images[is_sixth]] = distances[is_sixth]
    return crowds


def _agree(ones: Spectra, others: Spectra) -> Bool[np.ndarray, " pairs"]:
    """No part of one has another colour than in the other, and they are not one scene with two
    draws of noise."""
    coarse = (ones.coarse - others.coarse)[:, None]
    # JPEG keeps colour at half the resolution of brightness.
    changes = coarse[..., :8, :8], ones.colour - others.colour + coarse[..., :4, :4]
    largest = np.max(
        [abs(fft.idctn(x, axes=(2, 3), norm="ortho")).max((1, 2, 3)) * x.shape[2] for x in changes],
        0,
    )
    fainter, stronger = np.sort([np.linalg.norm(x.grain, axis=1) for x in (ones, others)], 0)
    is_grainy = (fainter > _LEAST_GRAIN * ones.contrast) & (fainter > 0.6 * stronger)
    is_shared = (ones.grain * others.grain).sum(1) >= _LEAST_GRAIN_SHARED * fainter * stronger
    return np.asarray((largest <= _MOST_COLOUR_APART * ones.contrast) & (is_shared | ~is_grainy))
