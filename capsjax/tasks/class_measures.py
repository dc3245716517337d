"""The measures that a paper reports, for each class and over all, with their intervals."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from capsjax.tasks.estimates import Estimate, Mean

if TYPE_CHECKING:
    from capsjax.tasks.class_evaluation import ClassEvaluation

_RELIABILITY_BINS = 10
_MOST_SPARSENESS = 2


class Measures(NamedTuple):
    """Estimates by name. A class is set against the rest, and `overall` has the classes' means."""

    overall: dict[str, Estimate]
    classes: list[dict[str, Estimate]]


class Reliability(NamedTuple):
    """For each tenth of the probabilities that occurs: their mean, and how often they held."""

    claimed: Float[np.ndarray, " bins"]
    held: list[Estimate]
    sizes: Int[np.ndarray, " bins"]

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap between the two."""
        return float(np.average(abs(self.claimed - [x.value for x in self.held]), None, self.sizes))


class OneClass(NamedTuple):
    """A class against the rest."""

    truth: Bool[np.ndarray, " count"]
    chosen: Bool[np.ndarray, " count"]
    scores: Float[np.ndarray, " count"]
    groups: Int[np.ndarray, " count"]

    def sensitivity(self) -> Mean:
        return Mean.of(self.truth & self.chosen, self.truth, self.groups)

    def specificity(self) -> Mean:
        return Mean.of(~self.truth & ~self.chosen, ~self.truth, self.groups)

    def precision(self) -> Mean:
        return Mean.of(self.truth & self.chosen, self.chosen, self.groups)

    def f1(self) -> Mean:
        return Mean.of(2 * (self.truth & self.chosen), 1 * self.truth + self.chosen, self.groups)

    def f1_estimate(self) -> Estimate:
        """By way of the IoU, in which every image counts alike."""
        iou = Mean.of(self.truth & self.chosen, self.truth | self.chosen, self.groups).estimate()
        return Estimate(*(2 * x / (1 + x) for x in iou))

    def auc(self) -> Mean:
        """Both sides have a whole share in it, by the pairs that each image wins (DeLong, 1988)."""
        truth, levels, positives, negatives = self.truth, *self._tallied()
        if truth.all() or not truth.any():
            return Mean.over([])
        beats = (negatives.cumsum() - negatives / 2) / negatives.sum()
        is_beaten = 1 - (positives.cumsum() - positives / 2) / positives.sum()
        ours = Mean.of(beats[levels] * truth, truth, self.groups)
        theirs = Mean.of(is_beaten[levels] * ~truth, ~truth, self.groups)
        return Mean(ours.value, ours.totals + theirs.totals, ours.shares + theirs.shares)

    def average_precision(self) -> Mean:
        """An image also pulls at the precision of each positive that is not ranked above it."""
        truth, levels, positives, negatives = self.truth, *self._tallied()
        if truth.all() or not truth.any():
            return Mean.over([])
        found, called = (x[::-1].cumsum()[::-1] for x in (positives, positives + negatives))
        precision, reach = found / called, positives / called
        pulls = truth * reach.cumsum()[levels] - (reach * precision).cumsum()[levels]
        mean = Mean.of(precision[levels] * truth, truth, self.groups)
        return mean._replace(totals=mean.totals + np.bincount(self.groups, pulls) / truth.sum())

    def _tallied(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each image's rank among the distinct scores, and the images of each side at each rank."""
        levels = np.unique(self.scores, return_inverse=True)[1]
        return levels, np.bincount(levels, self.truth), np.bincount(levels, ~self.truth)


RATES: dict[str, Callable[[OneClass], Mean]] = {
    name: getattr(OneClass, name)
    for name in ("auc", "average_precision", "sensitivity", "specificity", "precision", "f1")
}


def each_class(evaluation: "ClassEvaluation") -> Iterator[OneClass]:
    columns = (x.T for x in (evaluation.truth, evaluation.chosen, evaluation.probabilities))
    return (OneClass(x, y, z, evaluation.groups) for x, y, z in zip(*columns, strict=True))


def mean_rate(evaluation: "ClassEvaluation", name: str) -> Mean:
    return Mean.over(map(RATES[name], each_class(evaluation)))


def is_biased(evaluation: "ClassEvaluation", name: str) -> bool:
    """Whether the mean of this rate can have no interval. Over the classes, the noise of their
    ratios averages out, and the bias that those have on few images does not."""
    sizes = evaluation.counts.actual
    is_sparse = (1 / sizes[sizes > 0]).sum() > _MOST_SPARSENESS
    return name == "average_precision" or (name == "f1" and is_sparse)


def measure(evaluation: "ClassEvaluation") -> Measures:
    """An empty class, or one that is never predicted, has NaN for what it cannot show."""
    task, sizes = evaluation.task, evaluation.counts.actual
    classes: list[dict[str, Estimate]] = [{} for _ in sizes]

    def noted(name: str) -> Iterator[Mean]:
        for row, one in zip(classes, each_class(evaluation), strict=True):
            yield (mean := RATES[name](one))
            row[name] = one.f1_estimate() if name == "f1" else mean.estimate()

    means = {name: Mean.over(noted(name)).estimate() for name in RATES}
    means |= {x: Estimate(means[x].value) for x in means if is_biased(evaluation, x)}
    if not sizes.any():
        means["f1"] = Estimate(np.nan)
    overall = {"accuracy": evaluation.mean_accuracy().estimate()}
    overall[task.merit_name] = means[task.merit_rate]
    return Measures(overall | {x: means[x] for x in ("auc", "average_precision", "f1")}, classes)


def reliability(evaluation: "ClassEvaluation") -> Reliability:
    """Of the likeliest class's probability or, with several labels, of those of all classes."""
    claims, held = evaluation.probabilities, evaluation.truth
    judged = np.ones_like(held)
    if evaluation.task.is_exclusive:
        judged = claims.argmax(1)[:, None] == np.arange(claims.shape[1])
    bins = np.minimum(claims * _RELIABILITY_BINS, _RELIABILITY_BINS - 1).astype(int)
    rows = []
    for number in np.unique(bins[judged]):
        inside = judged & (bins == number)
        mean = Mean.of((inside & held).sum(1), inside.sum(1), evaluation.groups)
        rows.append((claims[inside].mean(), mean.estimate(), inside.sum()))
    claimed, estimates, counts = zip(*rows, strict=True)
    return Reliability(np.array(claimed), list(estimates), np.array(counts))
