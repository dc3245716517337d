"""Choosing the patches that a segmenter trains on."""

import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from jaxtyping import Float, Int, UInt8

from capsjax.cases import Cases
from capsjax.data import boxes
from capsjax.data.dataset import Split
from capsjax.data.preprocessing import Preprocessing
from capsjax.errors import InputError
from capsjax.ops.counting import divide_up, round_up
from capsjax.tasks.kinds.structures import OUTSIDE

_SHARE_ON_A_STRUCTURE = 0.5
_PLACES_KEPT = 500  # For each class of each case.
_MOST_IN_AN_EPOCH = 2**26
_MULTIPLE = 8  # The built-in segmenters halve a map three times.


class Patches:
    """Half of them lie on a structure, each of a case's structures being as likely as another."""

    def __init__(self, split: Split, preprocessing: Preprocessing) -> None:
        self._images, self._masks = cast(Cases, split.images), cast(Cases, split.labels)
        self._spacings, self._preprocessing = split.pixel_sizes, preprocessing
        self._places = functools.cache(self._find_places)

    def draw(
        self, number: int, random: np.random.RandomState
    ) -> tuple[Float[np.ndarray, "*sides channels"], UInt8[np.ndarray, "*sides"]]:
        """One patch of this case, and its mask."""
        preprocessing, whole = self._preprocessing, self._masks.shapes[number]
        sides = preprocessing.shape[:-1]
        size = np.array(boxes.covered(sides, preprocessing.spacing, self._spacings[number]))
        # A box that is larger than its case holds all of it, and may lie anywhere around it.
        first, last = np.minimum(whole - size, 0), np.maximum(whole - size, 0)
        corner = random.randint(first, last + 1)
        if random.rand() < _SHARE_ON_A_STRUCTURE and (classes := self._places(number)):
            places = classes[random.randint(len(classes))]
            centre = np.unravel_index(random.choice(places), whole.tolist())
            corner = np.where(size < whole, np.clip(centre - size // 2, first, last), corner)
        box = boxes.Box(corner.tolist(), size.tolist())
        image = preprocessing.as_floats(box.of_image(self._images, number))
        mask = box.of_mask(self._masks, number)
        mask[mask == OUTSIDE] = 0
        return boxes.resized(image, sides), boxes.resized_mask(mask, sides)

    def _find_places(self, number: int) -> list[Int[np.ndarray, " places"]]:
        """Some pixels of each structure in a case."""
        mask = self._masks.read(number).ravel()
        marked = np.flatnonzero((mask > 0) & (mask < OUTSIDE))
        classes = mask[marked]
        each = (marked[classes == x] for x in np.unique(classes))
        return [x[:: divide_up(len(x), _PLACES_KEPT)].copy() for x in each]


def usual_sides(split: Split, spacing: boxes.Spacing) -> Float[np.ndarray, " axes"]:
    """Those of the median case, at this spacing."""
    extents = cast(Cases, split.labels).shapes * split.pixel_sizes
    return np.asarray(np.median(extents, 0) / spacing)


def choose_sides(split: Split, spacing: Sequence[float], most_pixels: int) -> tuple[int, ...]:
    """The median case or, if that is too large, as much of it as fits, as a cube in millimetres."""
    sides = np.array([round_up(max(round(x), 1), _MULTIPLE) for x in usual_sides(split, spacing)])
    while sides.prod() > most_pixels:
        sides[np.argmax(np.where(sides > _MULTIPLE, sides * spacing, 0))] -= _MULTIPLE
    return tuple(sides.tolist())


def in_an_epoch(split: Split, preprocessing: Preprocessing) -> int:
    """As many patches from each case as would fill the median one."""
    pixels = usual_sides(split, preprocessing.spacing).prod()
    count = len(split) * math.ceil(pixels / math.prod(preprocessing.shape[:-1]))
    if count > _MOST_IN_AN_EPOCH:
        raise InputError(
            f"The data makes {count:,} patches, and the limit is {_MOST_IN_AN_EPOCH:,}. Choose a "
            "larger data.patch or data.spacing."
        )
    return count
