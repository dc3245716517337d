"""What a classifier has made of each test image."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int

from capsjax.messages import abridged
from capsjax.tasks import class_measures, class_tables
from capsjax.tasks.class_measures import Measures
from capsjax.tasks.estimates import Estimate, Mean, for_json
from capsjax.tasks.evaluation import Deciding, Evaluation, Result, named_for
from capsjax.tasks.tables import Cell, Section, Table, heading_of
from capsjax.tasks.task import Counts, Labels, PerClass

if TYPE_CHECKING:
    from capsjax.tasks.classification import Classification

Flags = Bool[np.ndarray, "count classes"]

FEWEST_TO_JUDGE_BY = 300  # With fewer test images, an accuracy of 80% is uncertain by five points.
_MOST_IMBALANCE = 1.5  # The largest class over the smallest, up to which accuracy is fair.


@dataclasses.dataclass(frozen=True, eq=False)
class ClassEvaluation(Evaluation):
    task: "Classification"
    scores: Float[np.ndarray, "count classes"]
    probabilities: Float[np.ndarray, "count classes"]
    labels: Labels

    @functools.cached_property
    def truth(self) -> Flags:
        return self.task.as_flags(self.labels)

    @functools.cached_property
    def chosen(self) -> Flags:
        return self.task.as_flags(self.task.decide(self.scores))

    @functools.cached_property
    def counts(self) -> Counts:
        return Counts(*(x.sum(0) for x in (self.chosen & self.truth, self.chosen, self.truth)))

    @property
    def correct(self) -> int:
        """How many images are wholly right."""
        return int(self.task.correct(self.scores, self.labels).sum())

    @property
    def accuracy(self) -> float:
        return self.correct / self.count

    headline = accuracy

    @property
    def merit(self) -> float:
        return self.task.merit(self.counts)

    @property
    def precision(self) -> PerClass:
        return self.counts.precision

    @property
    def recall(self) -> PerClass:
        return self.counts.recall

    @property
    def confusion(self) -> Int[np.ndarray, "true predicted"]:
        """How often each class is taken for each. It is all zeros unless images have one label."""
        matrix = np.zeros((self.task.classes,) * 2, int)
        if self.task.is_exclusive:
            np.add.at(matrix, (self.labels, self.task.decide(self.scores)), 1)
        return matrix

    @property
    def untested(self) -> list[str]:
        """The classes that have no image here, and so no part in the means over classes."""
        return list(itertools.compress(self.task.class_names, self.counts.actual == 0))

    def measures(self, split: str) -> Result:
        return named_for(split, {"accuracy": self.accuracy, self.task.merit_name: self.merit})

    def mean_accuracy(self) -> Mean:
        right = self.task.correct(self.scores, self.labels)
        return Mean.of(right, np.ones(self.count), self.groups)

    @functools.cached_property
    def estimates(self) -> Measures:
        return class_measures.measure(self)

    def deciding(self) -> Deciding:
        sizes, rate = self.counts.actual, self.task.merit_rate
        is_even = sizes.max() <= _MOST_IMBALANCE * sizes[sizes > 0].min(initial=sizes.max())
        if self.task.has_fixed_count and is_even:
            return Deciding("accuracy", self.mean_accuracy())
        mean, is_biased = class_measures.mean_rate(self, rate), class_measures.is_biased(self, rate)
        return Deciding(self.task.merit_name, mean, is_biased=is_biased)

    def _more_of_a_result(self) -> Result:
        return {
            "test_correct": self.correct,
            "test_auc": for_json(class_measures.mean_rate(self, "auc").value),
            "test_accuracy_interval": for_json(self.mean_accuracy().estimate()[1:]),
            "test_classes_absent": self.untested,
        }

    def details(self) -> Result:
        def plain(estimates: Mapping[str, Estimate]) -> Result:
            return {name: x.as_json() for name, x in estimates.items()}

        overall, rows = self.estimates
        each = zip(self.task.class_names, self.counts.actual.tolist(), rows, strict=True)
        classes = [{"class": name, "images": size, **plain(row)} for name, size, row in each]
        return {"groups": self.group_count, "measures": plain(overall), "classes": classes}

    def sections(self) -> list[Section]:
        return class_tables.sections(self)

    def count_tables(self) -> list[Table]:
        return class_tables.of_counts(self)

    def summary(self) -> str:
        if not self.task.is_exclusive:
            return f"{self.task.describe(self.measures('test'), 'test')}, on {self.count:,} images."
        return (
            f"accuracy {self.accuracy:.2%} ({self.correct:,} of {self.count:,}), "
            f"{heading_of(self.task.merit_name)} {self.merit:{self.task.merit_format}}."
            + (f" No image is of {abridged(self.untested)}." if self.untested else "")
        )

    def findings(self) -> Iterator[str]:
        task, (_, predicted, actual), (overall, classes) = self.task, self.counts, self.estimates
        accuracy, names = overall["accuracy"], task.class_names
        merit, auc = (Cell.of_measure(x, overall[x]).text for x in (task.merit_name, "auc"))
        yield (
            f"The accuracy is {accuracy.text()}, the {heading_of(task.merit_name)} {merit}, and "
            f"the mean AUC {auc}. In brackets are 95% intervals."
        )
        share = actual.max() / self.count
        if task.is_exclusive and not accuracy.low > share:
            yield f"That may be no better than the {share:.1%} of naming the commonest class."
        if self.count < FEWEST_TO_JUDGE_BY and not self.roster.folds.any():
            yield f"{self.count:,} cases are few to judge by. A run with --folds=5 tests on all."
        present = np.flatnonzero(actual).tolist()
        if never := [names[n] for n in present if not predicted[n]]:
            yield f"The model never predicts {abridged(never)}."
        elif present and self.recall[weakest := min(present, key=self.recall.__getitem__)] < 1:
            found = classes[weakest]["sensitivity"].text()
            mistakes = np.where(np.arange(task.classes) == weakest, 0, self.confusion[weakest])
            finding = f"The weakest class is {names[weakest]}, of which {found} are found."
            if mistakes.any():
                finding += f" It is most often taken for {names[int(mistakes.argmax())]}."
            yield finding

    def listing(self) -> tuple[list[str], Iterable[list[Any]]]:
        def line(n: int) -> list[Any]:
            both = self.labels[n], self.task.decide(self.scores[n])
            classes = ("|".join(self.task.in_words(label)) for label in both)
            place = str(self.roster.paths[n]), int(self.roster.folds[n])
            return [*place, *classes, *self.probabilities[n].tolist()]

        headings = ["path", "fold", "true_class", "predicted_class", *self.task.class_names]
        return headings, map(line, range(self.count))
