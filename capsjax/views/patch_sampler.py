"""Choosing the patches that a segmenter trains on."""

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np
from jaxtyping import Float, Int, UInt8

from capsjax.data import boxes
from capsjax.data.dataset import Split
from capsjax.ops.counting import divide_up
from capsjax.ragged import Ragged
from capsjax.resampling import Sides, resized, resized_mask
from capsjax.tasks.overlap import OUTSIDE
from capsjax.views.preprocessing import Preprocessing

_SHARE_ON_A_STRUCTURE = 0.5
_PLACES_KEPT = 500  # For each class of each case.


class PatchSampler:
    """Half of them lie on a structure, each of a case's structures being as likely as another.

    `windows` are the sides of a patch in each case's own pixels.
    """

    def __init__(
        self, split: Split, preprocessing: Preprocessing, windows: Sequence[Sides]
    ) -> None:
        self._images, self._masks = cast(Ragged, split.images), split.labels
        self._windows, self._preprocessing = windows, preprocessing
        self._places = functools.cache(self._find_places)

    def draw(
        self, number: int, random: np.random.RandomState
    ) -> tuple[Float[np.ndarray, "*sides channels"], UInt8[np.ndarray, "*sides"]]:
        """One patch of this case, and its mask."""
        preprocessing, whole = self._preprocessing, self._masks.shapes[number]
        sides = preprocessing.shape[:-1]
        size = np.array(self._windows[number])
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
        return resized(image, sides), resized_mask(mask, sides)

    def _find_places(self, number: int) -> list[Int[np.ndarray, " places"]]:
        """Some pixels of each structure in a case."""
        mask = self._masks.read(number).ravel()
        marked = np.flatnonzero((mask > 0) & (mask < OUTSIDE))
        classes = mask[marked]
        each = (marked[classes == x] for x in np.unique(classes))
        return [x[:: divide_up(len(x), _PLACES_KEPT)].copy() for x in each]
