"""The measures of a segmenter, for each structure and each case."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from capsjax.tasks.kinds import structures
from capsjax.tasks.outcomes import Estimate, Resampled, resamples_of
from capsjax.tasks.tally import Tally
from capsjax.tasks.task import Counts, PerClass

ByCase = Float[np.ndarray, "cases structures"]


class Case(NamedTuple):
    """The counts are of all classes, and the distances of the structures only.

    Attributes:
        group: a number that it shares with its copies and with the others of its group.
        is_copy: whether it is a copy of a case that the model has seen.
    """

    name: str
    group: int
    is_copy: bool
    counts: Counts
    hausdorff: PerClass
    hausdorff95: PerClass


class CaseTally(Tally):
    """What `evaluate` returns for structures. The background is not among the measured classes.

    Attributes:
        names: those of the structures.
        dice: `[cases, structures]`. It is NaN where neither mask has the structure.
        hausdorff, hausdorff95: the same for the distance between the surfaces, in millimetres, or
            in pixels for images and arrays. It is NaN where either mask lacks the structure.
        auc: for each structure, over the pixels of all cases.
    """

    def __init__(self, cases: Sequence[Case], names: Sequence[str], auc: PerClass) -> None:
        super().__init__(structures.TASK)
        self.cases, self.names, self.auc = list(cases), list(names), auc
        hits, predicted, actual = np.stack([case.counts for case in cases], 1)
        self.count, self.correct, self._judged = len(cases), int(hits.sum()), max(actual.sum(), 1)
        self.hits, self.predicted, self.actual = (
            x[:, 1:].sum(0) for x in (hits, predicted, actual)
        )
        sizes = (predicted + actual)[:, 1:]
        self.dice: ByCase = 2 * hits[:, 1:] / np.where(sizes, sizes, np.nan)
        self.hausdorff: ByCase = np.array([case.hausdorff for case in cases])
        self.hausdorff95: ByCase = np.array([case.hausdorff95 for case in cases])
        others = [case for case in cases if not case.is_copy]
        self.copies = len(cases) - len(others)
        if self.copies and others:
            self.without_copies = CaseTally(others, names, auc)

    @property
    def merit(self) -> tuple[str, float]:
        """The mean over the structures of their mean Dice over the cases."""
        dice = float(mean_of(mean_of(self.dice, 0), 0))
        return self.task.merit_name, 1.0 if math.isnan(dice) else dice

    @functools.cached_property
    def groups(self) -> np.ndarray:
        return np.unique([case.group for case in self.cases], return_inverse=True)[1]

    def estimates(self) -> list[Estimate]:
        """The mean Dice of each structure, and then of all, with 95% intervals."""
        means, resampled = resampled_means(self.dice, self.groups)
        pairs = [*zip(means, resampled.T, strict=True), (self.merit[1], mean_of(resampled, 1))]
        return [Estimate.of(*pair, self.groups.max() + 1) for pair in pairs]

    def result(self) -> dict[str, Any]:
        *each, overall = self.estimates()
        columns: dict[str, Any] = {
            "dice": [x.value for x in each],
            "hausdorff": mean_of(self.hausdorff, 0),
            "hausdorff95": mean_of(self.hausdorff95, 0),
            "auc": self.auc,
            "precision": self.precision,
            "recall": self.recall,
        }
        by_case = {"dice": self.dice, "hausdorff": self.hausdorff, "hausdorff95": self.hausdorff95}
        return super().result() | {
            "test_dice_interval": _plain(overall[1:]),
            "test_auc": _plain(mean_of(self.auc, 0)),
            "test_structures": {
                name: {key: _plain(column[n]) for key, column in columns.items()}
                for n, name in enumerate(self.names)
            },
            "test_cases": [
                {"path": case.name, "group": int(self.groups[n])}
                | {key: _plain(table[n]) for key, table in by_case.items()}
                for n, case in enumerate(self.cases)
            ],
        }


def resampled_means(table: ByCase, groups: np.ndarray) -> tuple[PerClass, Resampled]:
    """The means over the cases that have a value, and the same for resamples of whole groups."""
    weights, has_one = resamples_of(groups, table.size).T, ~np.isnan(table)
    with np.errstate(invalid="ignore"):
        return mean_of(table, 0), (weights @ np.nan_to_num(table)) / (weights @ has_one)


def mean_of(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are numbers, or NaN if none is."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(values, axis))


def _plain(values: Any) -> Any:
    """JSON has no NaN."""
    values = np.asarray(values, float)
    return np.where(np.isnan(values), np.array(None), values).tolist()
