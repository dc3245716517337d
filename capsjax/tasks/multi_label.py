"""An image has any number of classes. Its label is a boolean for each."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from capsjax.errors import InputError
from capsjax.models.contract import Output
from capsjax.names import in_order
from capsjax.settings.keys import Loss
from capsjax.tasks.classification import Classification
from capsjax.tasks.losses import presence_loss
from capsjax.tasks.one_label import is_table_of_flags, names_one_class_each
from capsjax.tasks.task import (
    Counts,
    Encoded,
    Labels,
    PerClass,
    Scores,
    Stage,
    Task,
    rarest_classes,
)


class MultiLabel(Classification):
    name = "multi_label"
    names_for_models = (name,)
    label_forms = "rows of zeros and ones"
    merit_name, merit_rate = "macro_f1", "f1"

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Encoded | None:
        tables = [array for array in arrays.values() if not names_one_class_each(array)]
        if not tables or not all(map(is_table_of_flags, tables)):
            return None
        if any(array.shape[1:] != tables[0].shape[1:] for array in arrays.values()):
            raise InputError("With several labels for an image, all splits need the same columns.")
        names = tuple(map(str, range(tables[0].shape[1])))
        labels = {split: np.array(array, bool) for split, array in arrays.items()}
        return Encoded(cls(names), labels, ("Images may have several labels, or none.",))

    @classmethod
    def of_texts(cls, texts: Sequence[Sequence[str]]) -> tuple[Self, Labels]:
        numbers = {name: n for n, name in enumerate(in_order(itertools.chain(*texts)))}
        present = np.zeros((len(texts), len(numbers)), bool)
        for row, labels in zip(present, texts, strict=True):
            row[[numbers[label] for label in labels]] = True
        return cls(tuple(numbers)), present

    def as_flags(self, labels: Labels) -> Bool[np.ndarray, "count classes"]:
        return labels

    def strata(self, labels: Labels) -> Int[np.ndarray, " count"]:
        """An image counts under its rarest class."""
        return rarest_classes(labels)

    def _takes_labels_of(self, other: Task) -> bool:
        return isinstance(other, Classification)

    def _renumbered(
        self, labels: Labels, theirs: Classification, numbers: Int[np.ndarray, " their_classes"]
    ) -> Labels:
        return theirs.as_flags(labels) @ (numbers[:, None] == np.arange(self.classes))

    def balancing_weights(self, counts: Int[np.ndarray, " classes"], examples: int) -> PerClass:
        """At full strength, a rare label would be predicted everywhere."""
        return np.sqrt(np.maximum(examples / counts - 1, 1))

    def loss(
        self,
        settings: Loss,
        output: Output,
        labels: Labels,
        stage: Stage,
        class_weights: Float[Array, " classes"],
    ) -> Float[Array, " batch"]:
        return presence_loss(settings, output, labels, stage, class_weights)

    def decide(self, scores: Scores) -> Labels:
        return scores > 0.5

    def correct(self, scores: Scores, labels: Labels) -> Bool[Array, " count"]:
        return (self.decide(scores) == labels).all(-1)

    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        return np.abs(scores - labels).max(1) - 0.5

    def merit(self, counts: Counts) -> float:
        """The mean F1 over the classes that occur or are predicted."""
        sizes = counts.predicted + counts.actual
        if not counts.actual.any():
            return np.nan
        return float(np.mean(2 * counts.hits[sizes > 0] / sizes[sizes > 0]))
