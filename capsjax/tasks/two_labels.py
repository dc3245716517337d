"""An image has exactly two classes, so the two highest scores are the answer."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from capsjax.tasks.multi_label import MultiLabel
from capsjax.tasks.task import Encoded, Labels, Scores, Task


class TwoLabels(MultiLabel):
    name = "two_labels"
    label_forms = ""
    has_fixed_count = True

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Encoded | None:
        """That a user's images have two labels each may be chance, so they are `MultiLabel`'s."""
        return None

    def _takes_labels_of(self, other: Task) -> bool:
        return isinstance(other, TwoLabels)

    def decide(self, scores: Scores) -> Labels:
        ranks = (-scores).argsort(axis=-1).argsort(axis=-1)
        return ranks < 2

    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        return np.where(labels, 0, scores).max(1) - np.where(labels, scores, 1).min(1)
