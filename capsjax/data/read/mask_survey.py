"""Which values the masks of a data set hold, and how they lie."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from capsjax.data.formats.masks import Marks, Values, listed

Tallies = collections.Counter[int]

# In a JPEG, in levels of 255: the noise on a flat area, and the least that tells two values apart.
_NOISE, _LEAST_GAP = 48, 24
_LEAST_SHARE_OF_A_VALUE = 0.02


class Sharpening(NamedTuple):
    """How soft masks become whole values: without `levels`, each is cut at half of its peak.

    Attributes:
        cuts_all: where most masks are soft, the greys of the others are edges too.
        levels: the several values that JPEG masks were painted in.
    """

    cuts_all: bool = False
    levels: tuple[int, ...] = ()

    def __call__(self, marks: Marks) -> Values:
        if self.levels and marks.lossy is not None:
            nearest = abs(np.arange(256)[:, None] - self.levels).argmin(1)
            return np.array(self.levels, np.uint8)[nearest][marks.values]
        return marks.cut() if marks.is_soft or self.cuts_all else marks.values


@dataclasses.dataclass
class Survey:
    """What the masks hold once they are sharpened.

    Attributes:
        pixels, at_the_border: how many pixels have each value.
        sets: how many masks have each set of values above zero.
        hues: in JPEGs, how many bright pixels have each of the eight pure colours.
    """

    sharpening: Sharpening
    pixels: Tallies = dataclasses.field(default_factory=Tallies)
    at_the_border: Tallies = dataclasses.field(default_factory=Tallies)
    sets: collections.Counter[frozenset[int]] = dataclasses.field(
        default_factory=collections.Counter
    )
    hues: Tallies = dataclasses.field(default_factory=Tallies)
    soft: int = 0
    alpha: int = 0
    axes: int = 2
    _flat_levels: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(256))

    @classmethod
    def of(cls, all_marks: Callable[[], Iterable[Marks]], named: Collection[int]) -> "Survey":
        """A level of a JPEG takes the value that the user has `named`, if one is near it."""
        survey = cls(Sharpening())._after(all_marks())
        painted = survey.sets.total() - survey.sets[frozenset()]
        cuts_all = 2 * survey.soft > painted and len(survey.pixels) > 2
        if any(sharpening := Sharpening(cuts_all, survey._levels(named))):
            return cls(sharpening)._after(all_marks())
        return survey

    @property
    def has_several_hues(self) -> bool:
        return (
            sum(n > 2 * _LEAST_SHARE_OF_A_VALUE * self.hues.total() for n in self.hues.values()) > 1
        )

    def masks_with(self, condition: Callable[[frozenset[int]], object]) -> int:
        return sum(count for values, count in self.sets.items() if condition(values))

    def notes(self) -> Iterator[str]:
        if levels := self.sharpening.levels:
            yield f"Each pixel of a JPEG mask takes the nearest of {listed(levels)}."
        elif self.soft:
            yield f"{self.soft:,} masks have soft edges, and are cut at half of their peak."
        if self.alpha:
            yield f"{self.alpha:,} masks are drawn on a clear layer, and are read by alpha."

    def _after(self, all_marks: Iterable[Marks]) -> Self:
        for marks in all_marks:
            values = self.sharpening(marks)
            self.pixels.update(own := _counted(values))
            for axis in range(values.ndim):
                self.at_the_border.update(_counted(values.take((0, -1), axis)))
            self.sets[frozenset(own) - {0}] += 1
            self.soft += marks.is_soft
            self.alpha += marks.is_alpha
            self.axes = values.ndim
            if marks.lossy is not None:
                self._add_flat_areas(marks.values, marks.lossy)
        return self

    def _add_flat_areas(self, levels: Values, colours: np.ndarray) -> None:
        is_flat = ndimage.morphological_gradient(levels, 3) <= _NOISE
        self._flat_levels += np.bincount(levels[is_flat], minlength=256)
        if colours.shape[-1] == 3:
            bright = colours[is_flat & (levels > 2 * _NOISE)]
            is_lit = bright > bright.max(-1, keepdims=True, initial=0) / 2
            self.hues.update(_counted(is_lit @ (4, 2, 1)))

    def _levels(self, named: Collection[int]) -> tuple[int, ...]:
        """The peaks of the JPEGs' histogram, if it has several above black."""
        if not self._flat_levels.any():
            return ()
        from scipy import signal  # Slow to import.

        counts, reach = self._flat_levels, _LEAST_GAP // 2
        smooth = np.pad(ndimage.gaussian_filter1d(counts, reach / 3), 1)
        peaks = signal.find_peaks(smooth, distance=_LEAST_GAP, prominence=0.75 * smooth)[0] - 1
        levels = []
        for peak in peaks[peaks > _LEAST_GAP].tolist():
            near = counts[peak - reach : peak + reach]
            if near.sum() >= _LEAST_SHARE_OF_A_VALUE * counts[_LEAST_GAP:].sum():
                commonest = peak - reach + int(near.argmax())
                levels.append(next((x for x in named if abs(x - peak) <= reach), commonest))
        if len(levels) < 2:
            return ()
        return (0, *levels) if counts[:_LEAST_GAP].any() else tuple(levels)


def _counted(values: Values) -> dict[int, int]:
    return dict(zip(*(x.tolist() for x in np.unique(values, return_counts=True)), strict=True))
