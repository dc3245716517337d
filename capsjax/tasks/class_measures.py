"""The measures that a paper reports, for each class and over all, with their intervals."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from capsjax.tasks.estimates import Estimate, Resampled, for_json, mean_of

if TYPE_CHECKING:
    from capsjax.tasks.class_evaluation import ClassEvaluation

_RELIABILITY_BINS = 10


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


def measure(evaluation: "ClassEvaluation") -> Measures:
    """An empty class, or one that is never predicted, has NaN for what it cannot show."""
    from sklearn import metrics

    whole, resampled = evaluation.counts, evaluation.resampled_counts
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        columns = list(zip(evaluation.truth.T, evaluation.probabilities.T, strict=True))
        ranked = np.array([_ranked(*column, evaluation.weights) for column in columns])
        values = {
            "auc": _each(metrics.roc_auc_score, evaluation),
            "average_precision": _each(metrics.average_precision_score, evaluation),
            **_rates(*whole, evaluation.count),
        }
        spreads = {
            "auc": ranked[:, 0].T,
            "average_precision": ranked[:, 1].T,
            **_rates(*resampled, evaluation.weights.sum(0)[:, None]),
        }
        means = {x: (np.nanmean(values[x]), np.nanmean(spreads[x], 1)) for x in values}
    overall = {
        "accuracy": evaluation.resampled_accuracy(),
        evaluation.task.merit_name: evaluation.resampled_merit(),
    }
    overall |= {name: means[name] for name in ("auc", "average_precision", "f1")}
    classes = []
    for n, (truth, chosen) in enumerate(zip(evaluation.truth.T, evaluation.chosen.T, strict=True)):
        rests_on = dict.fromkeys(values, truth) | {"specificity": ~truth, "precision": chosen}
        groups = {name: len(np.unique(evaluation.roster.groups[x])) for name, x in rests_on.items()}
        classes.append({x: Estimate.of(values[x][n], spreads[x][:, n], groups[x]) for x in values})
    return Measures({name: evaluation.estimate(x) for name, x in overall.items()}, classes)


def mean_auc(evaluation: "ClassEvaluation") -> float | None:
    from sklearn import metrics

    return for_json(mean_of(_each(metrics.roc_auc_score, evaluation), 0))


def reliability(evaluation: "ClassEvaluation") -> Reliability:
    """Of the predicted class's probability or, with several labels, of those of all classes."""
    claims, held = evaluation.probabilities, evaluation.truth
    judged = evaluation.chosen if evaluation.task.is_exclusive else np.ones_like(held)
    bins = np.minimum(claims * _RELIABILITY_BINS, _RELIABILITY_BINS - 1).astype(int)
    rows = []
    for number in np.unique(bins[judged]):
        inside = judged & (bins == number)
        hits, sizes = (inside & held).sum(1), inside.sum(1)
        with np.errstate(invalid="ignore"):
            resampled = (hits @ evaluation.weights) / (sizes @ evaluation.weights)
        groups = len(np.unique(evaluation.roster.groups[sizes > 0]))
        estimate = Estimate.of(hits.sum() / sizes.sum(), resampled, groups)
        rows.append((claims[inside].mean(), estimate, sizes.sum()))
    claimed, estimates, counts = zip(*rows, strict=True)
    return Reliability(np.array(claimed), list(estimates), np.array(counts))


def _each(score: Any, evaluation: "ClassEvaluation") -> Float[np.ndarray, " classes"]:
    columns = zip(evaluation.truth.T, evaluation.probabilities.T, strict=True)
    return np.array([score(x, y) if x.any() and not x.all() else np.nan for x, y in columns])


def _rates(hits: Any, predicted: Any, actual: Any, total: Any) -> dict[str, np.ndarray]:
    return {
        "sensitivity": hits / actual,
        "specificity": 1 - (predicted - hits) / (total - actual),
        "precision": hits / predicted,
        "f1": 2 * hits / (predicted + actual),
    }


def _ranked(
    truth: Bool[np.ndarray, " count"],
    scores: Float[np.ndarray, " count"],
    weights: Float[np.ndarray, "count resamples"],
) -> tuple[Resampled, Resampled]:
    """The AUC and the average precision of all resamples at once, where scikit-learn takes one."""
    levels = np.unique(scores[truth])
    # Even places lie between the scores of the positives, and odd ones on them.
    places = levels.searchsorted(scores, "left") + levels.searchsorted(scores, "right")

    def by_place(chosen: Bool[np.ndarray, " count"]) -> np.ndarray:
        where, shape = (places[chosen], np.flatnonzero(chosen)), (2 * len(levels) + 1, len(scores))
        return (sparse.csr_array((np.ones(chosen.sum(), np.float32), where), shape) @ weights).T

    positives, negatives = by_place(truth).astype(float), by_place(~truth).astype(float)
    all_positives, all_negatives = positives.sum(1), negatives.sum(1)
    beaten = negatives.cumsum(1) - negatives / 2
    found, called = (x[:, ::-1].cumsum(1)[:, ::-1] for x in (positives, positives + negatives))
    return (
        (positives * beaten).sum(1) / (all_positives * all_negatives),
        (positives * found / np.maximum(called, 1)).sum(1) / all_positives,
    )
