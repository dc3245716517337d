"""The measures of a segmenter, for each structure and each case, at the case's own size."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from capsjax.messages import abridged, counted
from capsjax.tasks import overlap, structure_tables
from capsjax.tasks.estimates import Estimate, Mean, for_json, mean_of
from capsjax.tasks.evaluation import Deciding, Evaluation, Result, named_for
from capsjax.tasks.tables import Section
from capsjax.tasks.task import Counts, PerClass

if TYPE_CHECKING:
    from capsjax.tasks.structures import Structures

ByCase = Float[np.ndarray, "cases structures"]


@dataclasses.dataclass(frozen=True, eq=False)
class StructureEvaluation(Evaluation):
    """The background is not among the structures.

    Attributes:
        hausdorff, hausdorff95: the distances between the surfaces, in the `units`. They are NaN
            where both masks lack the structure.
        histograms, histograms_of_copies: those of the unseen cases' scores, and of the others'.
    """

    task: "Structures"
    confusions: Int[np.ndarray, "cases true predicted"]
    hausdorff: ByCase
    hausdorff95: ByCase
    units: Shaped[np.ndarray, " cases"]
    histograms: Int[np.ndarray, "folds structures 2 levels"]
    histograms_of_copies: Int[np.ndarray, "folds structures 2 levels"]

    sums = ("histograms", "histograms_of_copies")

    @property
    def names(self) -> list[str]:
        return list(self.task.measured)

    @functools.cached_property
    def counts(self) -> Counts:
        """Of the pixels, for each case and structure."""
        return overlap.counts_of(self.confusions, self.task.parts)

    @functools.cached_property
    def dice(self) -> ByCase:
        """It is NaN where neither mask has the structure."""
        sizes = self.counts.predicted + self.counts.actual
        return 2 * self.counts.hits / np.where(sizes, sizes, np.nan)

    @property
    def iou(self) -> ByCase:
        return self.dice / (2 - self.dice)

    @property
    def is_present(self) -> Bool[np.ndarray, "cases structures"]:
        return self.counts.actual > 0

    @property
    def auc(self) -> PerClass:
        """For each structure, over the pixels of all cases."""
        of_copies = 0 if self.is_a_test else self.histograms_of_copies.sum(0)
        return overlap.areas_under_the_curve(self.histograms.sum(0) + of_copies)

    @property
    def confusion(self) -> Int[np.ndarray, "true predicted"]:
        """Of the pixels of all classes, the background too."""
        return self.confusions.sum(0)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / max(self.confusion.sum(), 1))

    @property
    def precision(self) -> PerClass:
        return Counts(*(x.sum(0) for x in self.counts)).precision

    @property
    def recall(self) -> PerClass:
        return Counts(*(x.sum(0) for x in self.counts)).recall

    @property
    def merit(self) -> float:
        """The mean over the structures of their mean Dice over the cases."""
        return self._means(self.dice)[-1].value

    def estimates(self, table: ByCase) -> list[Estimate]:
        """The mean of each structure, and then of all."""
        return [mean.estimate() for mean in self._means(table)]

    def measures(self, split: str) -> Result:
        return named_for(split, {"accuracy": self.accuracy, "dice": self.merit})

    def deciding(self) -> Deciding:
        by_case = mean_of(self.dice, 1)
        span = np.ptp(by_case[by_case >= 0]) if self.is_present.any() else 1
        return Deciding("dice", self._means(self.dice)[-1], float(span))

    def _more_of_a_result(self) -> Result:
        by_case = self._by_case
        columns = {name: mean_of(table, 0) for name, table in by_case.items()}
        columns |= {"auc": self.auc, "precision": self.precision, "recall": self.recall}
        columns["dice_where_present"] = self.dice_where_present
        structures = {
            name: {key: for_json(column[n]) for key, column in columns.items()}
            | {key: int(column[n]) for key, column in self.tallies.items()}
            for n, name in enumerate(self.names)
        }
        groups = self.groups.tolist()
        return {
            "test_correct": int(self.confusion.trace()),
            "test_iou": for_json(self._means(self.iou)[-1].value),
            "test_dice_interval": for_json(self.estimates(self.dice)[-1][1:]),
            "test_auc": for_json(mean_of(self.auc, 0)),
            "test_missed": int(self.is_missed.sum()),
            "test_false_alarms": int(self.is_a_false_alarm.sum()),
            "test_structures": structures,
            "test_cases": [
                {"path": str(path), "group": groups[n]}
                | {key: for_json(table[n]) for key, table in by_case.items()}
                for n, path in enumerate(self.roster.paths)
            ],
        }

    def sections(self) -> list[Section]:
        return structure_tables.sections(self)

    def summary(self) -> str:
        if not self.is_present.any():
            return f"Dice has no value, as no structure is in the {counted(self.count, 'case')}."
        dice, iou = (self.estimates(x)[-1].text(".3f") for x in (self.dice, self.iou))
        return f"Dice {dice} and IoU {iou}, on {counted(self.count, 'case')}."

    def findings(self) -> Iterator[str]:
        each = zip(self.names, self.estimates(self.dice), strict=False)
        if len(measured := {name: x for name, x in each if x.value >= 0}) > 1:
            weakest = min(measured, key=lambda name: measured[name].value)
            yield f"The weakest structure is {weakest}, with {measured[weakest].text('.3f')}."
        faults = {
            "wholly missed": self.is_missed,
            "marked where it is not": self.is_a_false_alarm,
        }
        for fault, found in faults.items():
            if found.any():
                names = abridged(list(itertools.compress(self.names, found.sum(0))))
                cases = counted(int(found.any(1).sum()), "case")
                yield f"In {cases}, a structure is {fault}: {names}."
        if empty := int((~self.is_present.any(1)).sum()):
            yield f"{empty:,} of the {self.count:,} cases are empty, and are counted apart below."

    def listing(self) -> tuple[list[str], Iterable[list[Any]]]:
        by_case = self._by_case
        lines = (
            [str(path), name, *for_json([table[case, n] for table in by_case.values()])]
            for case, path in enumerate(self.roster.paths)
            for n, name in enumerate(self.names)
        )
        return ["path", "structure", *by_case], lines

    @property
    def _by_case(self) -> dict[str, ByCase]:
        return {name: getattr(self, name) for name in ("dice", "hausdorff", "hausdorff95", "iou")}

    @property
    def is_missed(self) -> Bool[np.ndarray, "cases structures"]:
        return self.is_present & (self.counts.hits == 0)

    @property
    def is_a_false_alarm(self) -> Bool[np.ndarray, "cases structures"]:
        return ~self.is_present & (self.counts.predicted > 0)

    @property
    def dice_where_present(self) -> PerClass:
        return mean_of(np.where(self.is_present, self.dice, np.nan), 0)

    @functools.cached_property
    def tallies(self) -> dict[str, Int[np.ndarray, " structures"]]:
        return {
            "present": self.is_present.sum(0),
            "missed": self.is_missed.sum(0),
            "empty": (~self.is_present).sum(0),
            "false_alarms": self.is_a_false_alarm.sum(0),
        }

    def _means(self, table: ByCase) -> list[Mean]:
        """Over the cases that have a value. With no structure to find, there is none of all."""
        each = [Mean.of(np.nan_to_num(x), ~np.isnan(x), self.groups) for x in table.T]
        return [*each, Mean.over(each if self.is_present.any() else [])]
