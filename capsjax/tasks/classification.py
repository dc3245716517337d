"""What the tasks share in which an image as a whole has classes."""

import abc
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int

from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.settings.keys import Loss
from capsjax.tasks.calibration import Calibration, fit
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.evaluation import Result
from capsjax.tasks.task import Counts, Labels, Scores, Task, Truth


class Classification(Task):
    """Its answers are batches of scores.

    Attributes:
        is_exclusive: an image has exactly one class, so that there is a confusion matrix.
        merit_rate: the measure of each class, of which the merit is the mean.
        has_fixed_count: all images have equally many classes.
    """

    merit_rate: ClassVar[str] = "sensitivity"
    merit_format: ClassVar[str] = ".3f"
    is_exclusive: ClassVar[bool] = False
    has_fixed_count: ClassVar[bool] = False
    evaluation = ClassEvaluation

    @abc.abstractmethod
    def as_flags(self, labels: Labels) -> Bool[np.ndarray, "count classes"]:
        """Which classes each image has."""

    @abc.abstractmethod
    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        """Ranks the images by their mistakes. It is over 0 where there is one."""

    @abc.abstractmethod
    def merit(self, counts: Counts) -> float: ...

    def class_counts(self, labels: Labels) -> Int[np.ndarray, " classes"]:
        return self.as_flags(labels).sum(0)

    def in_words(self, label: Labels) -> list[str]:
        """The names of the classes in one image's label."""
        return list(itertools.compress(self.class_names, self.as_flags(np.asarray(label)[None])[0]))

    def require_suitable(self, loss: Loss) -> None:
        if loss.dice_weight:
            raise InputError("loss.dice_weight is for masks, and this data has classes.")
        super().require_suitable(loss)

    def calibrate(self, answers: Iterable[Scores], labels: Labels) -> Calibration:
        return fit(np.concatenate(list(answers)), self.as_flags(labels), self.is_exclusive)

    def evaluate(
        self, answers: Iterable[Scores], truth: Truth, calibration: Calibration, quick: bool = False
    ) -> ClassEvaluation:
        scores = np.concatenate(list(answers))
        probabilities = calibration.probabilities(scores, self.is_exclusive)
        return ClassEvaluation(self, truth.roster, scores, probabilities, np.asarray(truth.labels))

    def describe(self, measures: Mapping[str, Any], split: str) -> str:
        """A merit that reads as the accuracy is left out."""
        accuracy = f"{measures[f'{split}_accuracy']:.2%}"
        merit = measures.get(f"{split}_{self.merit_name}")
        if merit is None or format(merit, self.merit_format) == accuracy:
            return f"accuracy {accuracy}"
        return (
            f"accuracy {accuracy}, {self.merit_name.replace('_', ' ')} {merit:{self.merit_format}}"
        )

    def describe_intervals(self, result: Result) -> str:
        low, high = result.get("test_accuracy_interval") or (None, None)
        sentences = []
        if low is not None:
            auc = f", and the AUC is {result['test_auc']:.3f}" if result["test_auc"] else ""
            sentences.append(f"The accuracy's 95% interval is {low:.1%} to {high:.1%}{auc}.")
        if absent := result.get("test_classes_absent"):
            sentences.append(f"No test image is of {abridged(absent)}.")
        return " ".join(sentences)
