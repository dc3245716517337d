"""What a classifier said of each test image, and resamples of those images for intervals."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from capsjax.tasks.tally import Tally, tally_of
from capsjax.tasks.task import Counts, Labels, Task

Table = Bool[np.ndarray, "count classes"]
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


@dataclasses.dataclass(frozen=True, eq=False)
class Outcomes:
    """A row for each test image.

    Attributes:
        groups: a number that an image shares with its copies and with the others of its group.
        folds: the fold that tested it, from 1, or 0 without cross-validation.
        copies: whether it is a copy of an image that the model has seen.
    """

    task: Task
    scores: Float[np.ndarray, "count classes"]
    probabilities: Float[np.ndarray, "count classes"]
    labels: Labels
    groups: Int[np.ndarray, " count"]
    paths: Shaped[np.ndarray, " count"]
    folds: Int[np.ndarray, " count"]
    copies: Bool[np.ndarray, " count"]

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        """Those of folds, which share no group."""
        arrays = {x: np.concatenate([getattr(y, x) for y in parts]) for x in parts[0].arrays()}
        pairs = np.column_stack([arrays["folds"], arrays["groups"]])
        arrays["groups"] = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        return cls(parts[0].task, **arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        return {x.name: getattr(self, x.name) for x in dataclasses.fields(self)[1:]}

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def truth(self) -> Table:
        return self.task.as_table(self.labels, self.scores.shape[1])

    @functools.cached_property
    def said(self) -> Table:
        return self.task.as_table(self.task.decide(self.scores), self.scores.shape[1])

    @functools.cached_property
    def tally(self) -> Tally:
        return tally_of(self.task, [self.scores], self.labels, self.copies)

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, "count resamples"]:
        return resamples_of(self.groups, self.scores.size)

    def resampled_sums(self, table: Table) -> Resampled:
        return np.asarray(sparse.csr_array(table.T, dtype=np.float32) @ self.weights, float).T

    @functools.cached_property
    def counts(self) -> tuple[Counts, Counts]:
        """Those of the images, and those of the resamples along a first axis."""
        tables = self.said & self.truth, self.said, self.truth
        return Counts(*(x.sum(0) for x in tables)), Counts(*map(self.resampled_sums, tables))

    def accuracy(self) -> tuple[float, Resampled]:
        right = self.task.correct(self.scores, self.labels)
        return right.mean(), self.resampled_sums(right[:, None])[:, 0] / self.weights.sum(0)

    def merit(self) -> tuple[float, Resampled]:
        """The task's balanced measure."""
        whole, resampled = self.counts
        each = [self.task.merit(Counts(*counts)) for counts in zip(*resampled, strict=True)]
        return self.task.merit(whole), np.array(each)

    def estimate(self, measure: tuple[float, Resampled]) -> Estimate:
        return Estimate.of(*measure, self.group_count)
