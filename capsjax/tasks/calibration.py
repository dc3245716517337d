"""From a model's scores to probabilities, by a map that is fitted on validation images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize, special

PerClass = Float[np.ndarray, "count classes"]

_LEAST_SLOPE = 0.01  # Keeps the order of each class's scores.
_EVEN = 0.1  # Classes whose sizes are within about a tenth count as equally common.
_USUAL_DEVIATION = 1.0  # Of a class's offset, from what its share leads one to expect.


class Calibration(NamedTuple):
    """A logit is `on_score` · (s − ½) + `on_log` · log s + `offset`, for a score s, and the
    offset of its class.

    The first term suits capsules' lengths. The second suits a softmax, for which it is temperature
    scaling (Guo et al., 2017). Where an image has several labels, log s becomes log(s / (1 − s)).

    Attributes:
        images: how many it was fitted on. With none, it is the map that training uses.
        class_offsets: these undo the class weights of training. Formats before 7 have none.
    """

    on_score: float = 10.0
    on_log: float = 0.0
    offset: float = 0.0
    images: int = 0
    class_offsets: tuple[float, ...] = ()

    @classmethod
    def of_numbers(cls, numbers: Sequence[float]) -> "Calibration":
        on_score, on_log, offset, images, *class_offsets = map(float, numbers)
        return cls(on_score, on_log, offset, int(images), tuple(class_offsets))

    @property
    def numbers(self) -> list[float]:
        return [self.on_score, self.on_log, self.offset, self.images, *self.class_offsets]

    @classmethod
    def mean_of(cls, each: Sequence["Calibration"]) -> "Calibration":
        columns = zip(*(x.numbers for x in each), strict=False)  # Some may have no offsets.
        mean = cls.of_numbers(np.mean(list(columns), 1).tolist())
        return mean._replace(images=min(x.images for x in each))

    def logits(self, scores: PerClass, is_exclusive: bool) -> PerClass:
        scores = np.nan_to_num(scores.astype(float))
        if is_exclusive:
            logs = np.log(scores.clip(1e-30))
            if not self.images and np.allclose(scores.sum(1), 1, atol=1e-4):
                return logs  # They are a softmax already.
        else:
            logs = special.logit(scores.clip(1e-7, 1 - 1e-7))
        offsets = self.offset + np.array(self.class_offsets or 0)
        return self.on_score * (scores - 0.5) + self.on_log * logs + offsets

    def probabilities(self, scores: PerClass, is_exclusive: bool) -> PerClass:
        logits = self.logits(scores, is_exclusive)
        return special.softmax(logits, 1) if is_exclusive else special.expit(logits)


def fit(
    scores: PerClass, truth: Bool[np.ndarray, "count classes"], is_exclusive: bool
) -> Calibration:
    """By the least cross-entropy. As in Platt (1999), a few images can never justify certainty.

    The classes' offsets follow the logarithms of their shares, by one fitted factor. They deviate
    from that only if the images call for it, so classes of equal size mostly keep their order.
    """
    count, classes = scores.shape
    shares = (truth.sum(0) + 0.5) / (count + (classes / 2 if is_exclusive else 1))
    priors = np.log(shares) if is_exclusive else special.logit(shares)
    priors = (priors - priors.mean()) * (np.ptp(priors) > _EVEN)
    doubt = 2 / (count + 2)
    targets = truth * (1 - doubt) + doubt * shares
    units = (Calibration.of_numbers([*unit, count]) for unit in np.eye(3))
    terms = np.stack([unit.logits(scores, is_exclusive) for unit in units], -1)

    def loss_and_gradient(weights: Float[np.ndarray, " 4+classes"]) -> tuple[float, np.ndarray]:
        deviations = weights[4:]
        logits = terms @ weights[:3] + weights[3] * priors + deviations
        if is_exclusive:
            totals, chances = special.logsumexp(logits, 1), special.softmax(logits, 1)
        else:
            totals, chances = np.logaddexp(0, logits), special.expit(logits)
        errors, pulls = chances - targets, deviations / _USUAL_DEVIATION**2
        loss = totals.sum() - (targets * logits).sum() + deviations @ pulls / 2
        gradient = np.r_[np.tensordot(errors, terms), errors.sum(0) @ priors, errors.sum(0) + pulls]
        return loss / count, gradient / count

    def best(deviation: tuple[float | None, float | None]) -> optimize.OptimizeResult:
        bounds = [(_LEAST_SLOPE, None), (0, None), (0, 0) if is_exclusive else (None, None)]
        start = np.r_[5, 0.5, 0, 1, np.zeros(classes)]
        return optimize.minimize(
            loss_and_gradient, start, jac=True, bounds=[*bounds, (0, 2), *[deviation] * classes]
        )

    tied, free = best((0, 0)), best((None, None))
    is_called_for = special.chdtrc(classes - is_exclusive, 2 * count * (tied.fun - free.fun)) < 0.05
    weights = (free if is_called_for else tied).x
    return Calibration.of_numbers([*weights[:3], count, *(weights[3] * priors + weights[4:])])
