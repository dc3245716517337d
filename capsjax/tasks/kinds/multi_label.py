"""An image has any number of classes. Its label is a boolean for each."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from capsjax.errors import InputError
from capsjax.models.contract import Output
from capsjax.rows import Rows
from capsjax.settings.keys import Loss
from capsjax.tasks.kinds.one_label import OneLabel, is_table_of_flags, names_one_class_each
from capsjax.tasks.losses import presence_loss
from capsjax.tasks.tally import mean_f1
from capsjax.tasks.task import Counts, Encoded, Labels, PerClass, Scores, Stage, Task


class MultiLabel(Task):
    name = "multi_label"
    label_forms = "rows of zeros and ones"
    merit_name = "macro_f1"

    def encode(
        self, arrays: Mapping[str, np.ndarray], images: Mapping[str, Rows]
    ) -> Encoded | None:
        tables = [array for array in arrays.values() if not names_one_class_each(array)]
        if not tables or not all(map(is_table_of_flags, tables)):
            return None
        if any(array.shape[1:] != tables[0].shape[1:] for array in arrays.values()):
            raise InputError("With several labels for an image, all splits need the same columns.")
        names = tuple(map(str, range(tables[0].shape[1])))
        labels = {split: np.array(array, bool) for split, array in arrays.items()}
        return Encoded(names, labels, ("Images may have several labels, or none.",))

    def as_table(self, labels: Labels, classes: int) -> Bool[np.ndarray, "count classes"]:
        return labels

    def strata(self, labels: Labels) -> Int[np.ndarray, " count"]:
        """An image counts under its rarest class."""
        rarity = labels / np.maximum(labels.sum(0), 1)
        return np.where(labels.any(1), rarity.argmax(1), -1)

    def takes_labels_of(self, other: Task) -> bool:
        return isinstance(other, MultiLabel | OneLabel)

    def renumbered(
        self, labels: Labels, theirs: Task, numbers: Int[np.ndarray, " their_classes"], classes: int
    ) -> Labels:
        return theirs.as_table(labels, len(numbers)) @ (numbers[:, None] == np.arange(classes))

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
        return mean_f1(counts)


TASK = MultiLabel()
