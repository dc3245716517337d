"""Counting what a model gets right, and the measures that follow from the counts."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from capsjax.tasks.task import Counts, Labels, PerClass, Scores, Task


class Tally:
    """What `evaluate` returns. It grows batch by batch.

    Attributes:
        count: the number of images.
        correct: how many of them are wholly right. For masks, how many pixels.
        hits, predicted, actual: for each class, how often it was rightly predicted, predicted at
            all, and there. Masks have one class here, the foreground, and count pixels.
        copies: how many of the images are copies of ones that the model has seen.
        without_copies: the tally of the other images, if there are both kinds, and else None.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.count = self.correct = self._judged = 0
        self.copies = 0
        self.without_copies: Tally | None = None
        self.hits: Any = 0
        self.predicted: Any = 0
        self.actual: Any = 0
        self._pairs: collections.Counter[tuple[int, int]] = collections.Counter()

    def add(self, scores: Scores, labels: Labels) -> None:
        right, classes = self.task.correct(scores, labels), scores.shape[-1]
        self.count += len(scores)
        self.correct += int(right.sum())
        self._judged += right.size
        said = self.task.as_table(self.task.decide(scores), classes)
        true = self.task.as_table(labels, classes)
        self.hits += (said & true).sum(0)
        self.predicted += said.sum(0)
        self.actual += true.sum(0)
        if self.task.is_exclusive:
            self._pairs.update(zip(true.argmax(1).tolist(), said.argmax(1).tolist(), strict=True))

    @property
    def accuracy(self) -> float:
        """The share of the images, or for masks of the pixels, that are wholly right."""
        return self.correct / self._judged

    @property
    def precision(self) -> PerClass:
        """For each class, the share of its predictions that are right. NaN if it has none."""
        return self.hits / np.where(self.predicted, self.predicted, np.nan)

    @property
    def recall(self) -> PerClass:
        """For each class, the share of its examples that are found. NaN if it has none."""
        return self.hits / np.where(self.actual, self.actual, np.nan)

    @property
    def merit(self) -> tuple[str, float]:
        """The name and the value of the measure that picks a checkpoint."""
        return self.task.merit_name, self.task.merit(Counts(self.hits, self.predicted, self.actual))

    @property
    def confusion(self) -> Int[np.ndarray, "true predicted"]:
        """How often each class is taken for each. It is all zeros unless images have one label."""
        matrix = np.zeros((len(self.hits),) * 2, int)
        for pair, count in self._pairs.items():
            matrix[pair] = count
        return matrix

    def measures(self, split: str) -> dict[str, float]:
        name, merit = self.merit
        measures = {f"{split}_accuracy": self.accuracy, f"{split}_{name}": merit}
        if split == "test" and self.copies:
            others = self.without_copies.measures(split) if self.without_copies else {}
            measures["test_copies"] = self.copies
            measures |= {f"{key}_without_copies": value for key, value in others.items()}
        return measures

    def result(self) -> dict[str, Any]:
        """What `result.json` holds of a test."""
        return self.measures("test") | {"test_correct": self.correct, "test_count": self.count}


def tally_of(
    task: Task,
    batches: Iterable[Scores],
    labels: Labels,
    copies: Bool[np.ndarray, " count"] | None = None,
) -> Tally:
    """From the scores of all the images, in order."""
    tally, without_copies = Tally(task), Tally(task)
    for scores in batches:
        batch = slice(tally.count, tally.count + len(scores))
        tally.add(scores, truth := labels[batch])
        if copies is not None and (unseen := ~copies[batch]).any():
            without_copies.add(scores[unseen], truth[unseen])
    if copies is not None and copies.any():
        tally.copies = int(copies.sum())
        tally.without_copies = without_copies if without_copies.count else None
    return tally


def mean_f1(counts: Counts) -> float:
    """Over the classes that occur or are predicted. For one class, this is Dice's coefficient."""
    sizes = counts.predicted + counts.actual
    return float(np.mean(2 * counts.hits[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 1.0


def describe_measures(task: Task, measures: Mapping[str, Any], split: str) -> str:
    """Such as "accuracy 91.20%, dice 0.830". A merit that reads as the accuracy is left out."""
    accuracy = f"{measures[f'{split}_accuracy']:.2%}"
    merit = measures.get(f"{split}_{task.merit_name}")
    if merit is None or format(merit, task.merit_format) == accuracy:
        return f"accuracy {accuracy}"
    return f"accuracy {accuracy}, {task.merit_name.replace('_', ' ')} {merit:{task.merit_format}}"


def describe_copies(task: Task, measures: Mapping[str, Any]) -> str:
    """A sentence on the test measures without the copies, or nothing if there are no copies."""
    if not (copies := measures.get("test_copies")):
        return ""
    suffix = "_without_copies"
    others = {key.removesuffix(suffix): x for key, x in measures.items() if key.endswith(suffix)}
    if not others:
        return "All of them are copies of images that the run has seen, so this is no test score."
    described = describe_measures(task, others, "test")
    return f"Without the {copies:,} copies of images that the run has seen: {described}."
