"""From a model's scores to probabilities, by a map that is fitted on validation images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize, special

PerClass = Float[np.ndarray, "count classes"]

_LEAST_SLOPE = 0.01  # Keeps the order of the scores, and so the predicted class.


class Calibration(NamedTuple):
    """A logit is `on_score` · (s − ½) + `on_log` · log s + `offset`, for a score s.

    The first term suits capsules' lengths. The second suits a softmax, for which it is temperature
    scaling (Guo et al., 2017). Where an image has several labels, log s becomes log(s / (1 − s)).

    Attributes:
        images: how many it was fitted on. With none, it is the map that training uses.
    """

    on_score: float = 10.0
    on_log: float = 0.0
    offset: float = 0.0
    images: int = 0

    @classmethod
    def mean_of(cls, each: Sequence["Calibration"]) -> "Calibration":
        mean = cls(*np.mean([x[:3] for x in each], 0).tolist())
        return mean._replace(images=min(x.images for x in each))

    def logits(self, scores: PerClass, is_exclusive: bool) -> PerClass:
        scores = np.nan_to_num(scores.astype(float))
        if is_exclusive:
            logs = np.log(scores.clip(1e-30))
            if not self.images and np.allclose(scores.sum(1), 1, atol=1e-4):
                return logs  # They are a softmax already.
        else:
            logs = special.logit(scores.clip(1e-7, 1 - 1e-7))
        return self.on_score * (scores - 0.5) + self.on_log * logs + self.offset

    def probabilities(self, scores: PerClass, is_exclusive: bool) -> PerClass:
        logits = self.logits(scores, is_exclusive)
        return special.softmax(logits, 1) if is_exclusive else special.expit(logits)


def fit(
    scores: PerClass, truth: Bool[np.ndarray, "count classes"], is_exclusive: bool
) -> Calibration:
    """By the least cross-entropy. As in Platt (1999), a few images can never justify certainty."""
    count, classes = scores.shape
    doubt, outcomes = 2 / (count + 2), classes if is_exclusive else 2
    targets = truth * (1 - doubt) + doubt / outcomes
    units = (Calibration(*unit)._replace(images=count) for unit in np.eye(3))
    terms = np.stack([unit.logits(scores, is_exclusive) for unit in units], -1)

    def loss_and_gradient(weights: Float[np.ndarray, "3"]) -> tuple[float, np.ndarray]:
        logits = terms @ weights
        if is_exclusive:
            totals, shares = special.logsumexp(logits, 1), special.softmax(logits, 1)
        else:
            totals, shares = np.logaddexp(0, logits), special.expit(logits)
        loss = totals.sum() - (targets * logits).sum()
        return loss / count, np.tensordot(shares - targets, terms) / count

    bounds = [(_LEAST_SLOPE, None), (0, None), (0, 0) if is_exclusive else (None, None)]
    found = optimize.minimize(loss_and_gradient, [5, 0.5, 0], jac=True, bounds=bounds)
    return Calibration(*found.x.tolist())._replace(images=count)
