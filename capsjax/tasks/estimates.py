"""Measures from 0 to 1, with 95% intervals that hold for any number of groups from two upward."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import special

ByGroup = Float[np.ndarray, " groups"]


class Estimate(NamedTuple):
    """A measure and its 95% interval. Each is NaN if the cases cannot show it."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def from_json(cls, *numbers: float | None) -> "Estimate":
        """Undoes `for_json`."""
        return cls(*np.array(numbers, float).tolist())

    def as_json(self) -> dict[str, float | None]:
        return dict(zip(self._fields, for_json(self), strict=True))

    def text(self, style: str = ".1%") -> str:
        if np.isnan(self.value):
            return "–"
        if np.isnan(self.low):
            return format(self.value, style)
        if self.low < 0:  # A dash would read as a minus.
            return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"
        return f"{self.value:{style}} ({self.low:{style}}–{self.high:{style}})".replace("%–", "–")


class Mean(NamedTuple):
    """A measure as a weighted mean over independent groups of cases.

    Attributes:
        shares: each group's weight in it.
        totals: each group's own value, times that weight.
    """

    value: float
    totals: ByGroup
    shares: ByGroup

    @classmethod
    def of(cls, hits: ArrayLike, sizes: ArrayLike, groups: Int[np.ndarray, " count"]) -> "Mean":
        """The ratio of the sums of two numbers that each case has. Groups count from 0."""
        hits, sizes = (np.bincount(groups, np.asarray(x, float)) for x in (hits, sizes))
        if not (whole := sizes.sum()):
            return cls(np.nan, hits, sizes)
        return cls(float(hits.sum() / whole), hits / whole, sizes / whole)

    @classmethod
    def over(cls, parts: Iterable["Mean"]) -> "Mean":
        """Of those that have a value, each of which counts alike."""
        sums: list[Any] = [0, 0, 0]
        count = 0
        for part in parts:
            if not np.isnan(part.value):
                sums, count = [x + y for x, y in zip(sums, part, strict=True)], count + 1
        return cls(*(x / count for x in sums)) if count else cls(np.nan, np.zeros(1), np.zeros(1))

    @property
    def pulls(self) -> ByGroup:
        """How far each group moves the value. Their squares add up to its variance."""
        return self.totals - self.value * self.shares

    def estimate(self) -> Estimate:
        """A few good cases do not show how badly the next may go. So the lower end allows for one
        more group that scores 0, and the upper end for one that scores 1 (after Gaffke, 2005).

        For cases that are each right or wrong, this is Clopper and Pearson's exact interval.
        """
        if np.isnan(self.value) or np.count_nonzero(self.shares) < 2:
            return Estimate(float(self.value))
        variance, share = float(np.square(self.pulls).sum()), min(float(self.shares.max()), 1)
        low, above = (_lower_end(x, variance, share) for x in (self.value, 1 - self.value))
        return Estimate(float(self.value), low, 1 - above)


def _lower_end(value: float, variance: float, share: float) -> float:
    """That of a beta distribution with the mean and the variance that the measure has under random
    Dirichlet weights, once a group of this `share` has joined with a 0."""
    if (mean := value / (1 + share)) < 1e-9:
        return 0.0
    variance = (variance / (1 + share) + (share * mean) ** 2) / (1 + 2 * share)
    size = max(mean * (1 - mean) / variance - 1, 1e-3)
    return float(special.betaincinv(mean * size, (1 - mean) * size, 0.025))


def mean_of(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are numbers, or NaN if none is."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(values, axis))


def for_json(values: ArrayLike) -> Any:
    """With None in place of NaN, which JSON lacks."""
    values = np.asarray(values, float)
    return np.where(np.isnan(values), np.array(None), values).tolist()
