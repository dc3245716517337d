"""Each image has one class. Its label is that class's number."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.models.contract import Output
from capsjax.names import in_order
from capsjax.ops.losses import presence, spread_loss
from capsjax.settings.keys import Loss
from capsjax.tasks.classification import Classification
from capsjax.tasks.losses import logits_of, staged_margin_loss
from capsjax.tasks.task import Counts, Encoded, Labels, Scores, Stage


class OneLabel(Classification):
    name = "one_label"
    names_for_models = (name,)
    label_forms = "whole numbers, strings or one-hot rows"
    losses = ("margin", "cross_entropy", "spread")
    merit_name, merit_format = "balanced_accuracy", ".2%"
    is_exclusive = has_fixed_count = True

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Encoded | None:
        if not all(map(names_one_class_each, arrays.values())):
            return None
        given = {split: _as_values(array) for split, array in arrays.items()}
        values = np.unique(np.concatenate(list(given.values())))
        labels = {
            split: np.searchsorted(values, array.astype(values.dtype)).astype(np.int32)
            for split, array in given.items()
        }
        names = tuple(map(str, values.tolist()))
        if values.dtype.kind != "i" or values.tolist() == list(range(len(values))):
            return Encoded(cls(names), labels)
        note = f"Labels {abridged(names)} are remapped to classes 0 to {len(names) - 1}."
        return Encoded(cls(names), labels, (note,))

    @classmethod
    def of_texts(cls, texts: Sequence[Sequence[str]]) -> tuple[Self, Labels] | None:
        if any(len(labels) != 1 for labels in texts):
            return None
        numbers = {name: n for n, name in enumerate(in_order(label for [label] in texts))}
        return cls(tuple(numbers)), np.array([numbers[label] for [label] in texts], np.int32)

    def as_flags(self, labels: Labels) -> Bool[np.ndarray, "count classes"]:
        return labels[:, None] == np.arange(self.classes)

    def class_counts(self, labels: Labels) -> Int[np.ndarray, " classes"]:
        return np.bincount(labels, minlength=self.classes)

    def strata(self, labels: Labels) -> Int[np.ndarray, " count"]:
        return labels

    def loss(
        self,
        settings: Loss,
        output: Output,
        labels: Labels,
        stage: Stage,
        class_weights: Float[Array, " classes"],
    ) -> Float[Array, " batch"]:
        if settings.name == "spread":
            loss = spread_loss(output.scores, labels, margin=0.2 + 0.7 * stage.progress)
        elif settings.name == "margin":
            loss = staged_margin_loss(output.scores, labels, stage, present_weight=1)
        else:
            present = presence(labels, output.scores.shape).astype(float)
            targets = optax.smooth_labels(present, settings.label_smoothing)
            loss = optax.softmax_cross_entropy(logits_of(output), targets)
        return loss * class_weights[labels]

    def decide(self, scores: Scores) -> Labels:
        return scores.argmax(-1)

    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        return scores.max(1) - scores[np.arange(len(labels)), labels]

    def merit(self, counts: Counts) -> float:
        occurs = counts.actual > 0
        return float(np.mean(counts.hits[occurs] / counts.actual[occurs]))


def names_one_class_each(array: np.ndarray) -> bool:
    """Whether this is a row of labels, a column of them, or one-hot rows."""
    if array.shape[1:] in ((), (1,)):
        return True
    return is_table_of_flags(array) and bool((array.sum(1) == 1).all())


def is_table_of_flags(array: np.ndarray) -> bool:
    return array.ndim == 2 and array.dtype.kind in "buif" and bool(np.isin(array, (0, 1)).all())


def _as_values(array: np.ndarray) -> np.ndarray:
    """A whole number or a string for each image."""
    if array.ndim == 2:
        array = array[:, 0] if array.shape[1] == 1 else array.argmax(1)
    if array.dtype.kind not in "buif":
        text = np.char.decode(array) if array.dtype.kind == "S" else array.astype(str)
        return np.char.strip(text)
    if len(broken := array[~np.isfinite(array) | (array != np.floor(array))]):
        raise InputError(f"A label is a whole number or a string, but the data holds {broken[0]}.")
    return array.astype(np.int64)
