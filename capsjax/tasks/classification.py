"""What the tasks share in which an image as a whole has classes."""

import abc
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from capsjax.messages import abridged
from capsjax.tasks.calibration import Calibration, fit
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.evaluation import Result
from capsjax.tasks.labelling import Labelling
from capsjax.tasks.task import Counts, Labels, Scores, Truth


class Classification(Labelling):
    """Each of its scores is for one class.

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
    def merit(self, counts: Counts) -> float: ...

    def class_counts(self, labels: Labels) -> Int[np.ndarray, " classes"]:
        return self.as_flags(labels).sum(0)

    def in_words(self, label: Labels) -> list[str]:
        return list(itertools.compress(self.class_names, self.as_flags(np.asarray(label)[None])[0]))

    def leading(self, scores: Scores) -> int:
        return int(scores.argmax())

    def evidence(
        self, scores: Scores, number: int, calibration: Calibration
    ) -> Float[np.ndarray, " count"]:
        """The log-odds of the class."""
        logits = calibration.logits(scores, self.is_exclusive)
        rivals = special.logsumexp(np.delete(logits, number, 1), 1) if self.is_exclusive else 0
        return np.asarray(logits[:, number] - rivals)

    def answer_for(self, scores: Scores, number: int) -> str:
        return self.class_names[number]

    def red_means(self, name: str) -> str:
        return f"speaks for {name}, and blue against"

    @property
    def headings(self) -> list[str]:
        return ["class", *self.class_names]

    def cells(self, scores: Scores) -> list[str | float]:
        return [self.in_brief(scores)["class"], *scores.astype(float).round(6).tolist()]

    def in_brief(self, scores: Scores) -> dict[str, str]:
        verdict = "|".join(self.in_words(self.decide(scores)))
        return {"class": verdict, "score": f"{scores.max():.3f}"}

    def is_a_prediction(self, headings: Sequence[str], cells: Sequence[Any]) -> bool:
        types = [str] + [float] * (len(headings) - 1)
        if len(headings) < 3 or headings[0] != "class" or list(map(type, cells)) != types:
            return False
        # Whoever corrects a class by hand leaves the scores as they were. Rounding can tie them.
        scores = dict(zip((name.lstrip("'") for name in headings[1:]), cells[1:], strict=True))
        chosen, several = cells[0].lstrip("'"), "|".join(x for x in scores if scores[x] > 0.5)
        return scores.get(chosen) == max(cells[1:]) or chosen == several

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
