"""Counting what a model gets right, and the measures that follow from the counts."""

import collections
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from capsjax.training.step import correct

PerClass = Float[np.ndarray, " classes"]


class Tally:
    """Grows batch by batch. For masks, `correct` and the counts of the one class are of pixels."""

    def __init__(self) -> None:
        self.count = self.correct = self._judged = self._rank = 0
        self.hits: Any = 0
        self.predicted: Any = 0
        self.actual: Any = 0
        self._pairs: collections.Counter[tuple[int, int]] = collections.Counter()

    def add(self, scores: np.ndarray, labels: np.ndarray) -> None:
        right = correct(scores, labels)  # type: ignore[arg-type]
        self.count, self._judged = self.count + len(scores), self._judged + right.size
        self.correct, self._rank = self.correct + int(right.sum()), labels.ndim
        if labels.ndim == 1:
            self._pairs.update(zip(labels.tolist(), scores.argmax(-1).tolist(), strict=True))
            classes = np.arange(scores.shape[-1])
            said, true = scores.argmax(-1)[:, None] == classes, labels[:, None] == classes
        else:
            columns = scores.shape[-1] if labels.ndim == 2 else 1
            said, true = (x.reshape(-1, columns) for x in (scores > 0.5, labels))
        self.hits += (said & true).sum(0)
        self.predicted += said.sum(0)
        self.actual += true.sum(0)

    @property
    def accuracy(self) -> float:
        return self.correct / self._judged

    @property
    def precision(self) -> PerClass:
        """NaN for a class that is never predicted."""
        return self.hits / np.where(self.predicted, self.predicted, np.nan)

    @property
    def recall(self) -> PerClass:
        """NaN for a class that does not occur."""
        return self.hits / np.where(self.actual, self.actual, np.nan)

    @property
    def merit(self) -> tuple[str, float]:
        """The measure that picks a checkpoint, which a common class cannot sway."""
        if self._rank == 1:
            return "balanced_accuracy", float(np.nanmean(self.recall))
        sizes = self.predicted + self.actual
        f1 = float(np.mean(2 * self.hits[sizes > 0] / sizes[sizes > 0])) if sizes.any() else 1.0
        return "macro_f1" if self._rank == 2 else "dice", f1

    @property
    def confusion(self) -> Int[np.ndarray, "true predicted"]:
        """For one label to an image."""
        matrix = np.zeros((len(self.hits),) * 2, int)
        for pair, count in self._pairs.items():
            matrix[pair] = count
        return matrix

    def measures(self, split: str) -> dict[str, float]:
        name, merit = self.merit
        return {f"{split}_accuracy": self.accuracy, f"{split}_{name}": merit}
