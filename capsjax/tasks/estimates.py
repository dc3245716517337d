"""Measures with 95% intervals, from resamples of whole groups."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

Resampled = Float[np.ndarray, "resamples ..."]


_MOST_RESAMPLES, _FEWEST_RESAMPLES = 2000, 200
_MOST_WEIGHTS, _MOST_PRODUCTS = 2e7, 2e9  # Beyond these, there are fewer resamples.


class Estimate(NamedTuple):
    """A measure and its 95% interval. It is NaN if the images cannot show it."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, resampled: Resampled, groups: int) -> "Estimate":
        """By percentiles. If all resamples are perfect, by the exact bound for so many groups."""
        if np.isnan(value) or not len(resampled := resampled[~np.isnan(resampled)]):
            return cls(float(value), np.nan, np.nan)
        low, high = np.percentile(resampled, (2.5, 97.5)).clip(0, 1).tolist()
        bound = 0.025 ** (1 / max(int(groups), 1))
        low, high = bound if low > 1 - 1e-6 else low, 1 - bound if high < 1e-6 else high
        return cls(float(value), min(low, float(value)), max(high, float(value)))

    def text(self, style: str = ".1%") -> str:
        if np.isnan(self.value):
            return "–"
        return f"{self.value:{style}} ({self.low:{style}}–{self.high:{style}})".replace("%–", "–")


def resamples_of(
    groups: Int[np.ndarray, " count"], values: int
) -> Float[np.ndarray, "count resamples"]:
    """How often each resample holds each image. It draws whole groups, and always the same.

    There are fewer if each must sum very many `values`.
    """
    kinds, groups = np.unique(groups, return_inverse=True)
    affordable, count = min(_MOST_WEIGHTS / len(groups), _MOST_PRODUCTS / values), len(kinds)
    size = int(np.clip(affordable, _FEWEST_RESAMPLES, _MOST_RESAMPLES))
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), size)
    return np.ascontiguousarray(draws.T[groups], np.float32)


def mean_of(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are numbers, or NaN if none is."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(values, axis))


def for_json(values: ArrayLike) -> Any:
    """With None in place of NaN, which JSON lacks."""
    values = np.asarray(values, float)
    return np.where(np.isnan(values), np.array(None), values).tolist()
