"""The measures that a paper reports, for each class and over all, with their intervals."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from capsjax.tasks.outcomes import Estimate, Outcomes, Resampled

FEWEST_TO_JUDGE_BY = 300  # With fewer test images, an accuracy of 80% is uncertain by five points.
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


def measure(outcomes: Outcomes) -> Measures:
    """An empty class, or one that is never predicted, has NaN for what it cannot show."""
    from sklearn import metrics

    whole, resampled = outcomes.counts
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        columns = list(zip(outcomes.truth.T, outcomes.probabilities.T, strict=True))
        ranked = np.array([_ranked(*column, outcomes.weights) for column in columns])
        values = {
            "auc": _each(metrics.roc_auc_score, outcomes),
            "average_precision": _each(metrics.average_precision_score, outcomes),
            **_rates(*whole, len(outcomes)),
        }
        spreads = {
            "auc": ranked[:, 0].T,
            "average_precision": ranked[:, 1].T,
            **_rates(*resampled, outcomes.weights.sum(0)[:, None]),
        }
        means = {x: (np.nanmean(values[x]), np.nanmean(spreads[x], 1)) for x in values}
    overall = {"accuracy": outcomes.accuracy(), outcomes.task.merit_name: outcomes.merit()}
    overall |= {name: means[name] for name in ("auc", "average_precision", "f1")}
    classes = []
    for n, (truth, said) in enumerate(zip(outcomes.truth.T, outcomes.said.T, strict=True)):
        rests_on = dict.fromkeys(values, truth) | {"specificity": ~truth, "precision": said}
        groups = {name: len(np.unique(outcomes.groups[x])) for name, x in rests_on.items()}
        classes.append({x: Estimate.of(values[x][n], spreads[x][:, n], groups[x]) for x in values})
    return Measures({name: outcomes.estimate(x) for name, x in overall.items()}, classes)


def headline(outcomes: Outcomes) -> dict[str, Any]:
    """What `result.json` holds of a classifier's test."""
    from sklearn import metrics

    areas = _each(metrics.roc_auc_score, outcomes)
    return {
        **outcomes.tally.result(),
        "test_auc": float(np.nanmean(areas)) if np.isfinite(areas).any() else None,
        "test_accuracy_interval": list(outcomes.estimate(outcomes.accuracy())[1:]),
    }


def reliability(outcomes: Outcomes) -> Reliability:
    """Of the predicted class's probability or, with several labels, of those of all classes."""
    claims, held = outcomes.probabilities, outcomes.truth
    judged = outcomes.said if outcomes.task.is_exclusive else np.ones_like(held)
    bins = np.minimum(claims * _RELIABILITY_BINS, _RELIABILITY_BINS - 1).astype(int)
    rows = []
    for number in np.unique(bins[judged]):
        inside = judged & (bins == number)
        hits, sizes = (inside & held).sum(1), inside.sum(1)
        with np.errstate(invalid="ignore"):
            resampled = (hits @ outcomes.weights) / (sizes @ outcomes.weights)
        groups = len(np.unique(outcomes.groups[sizes > 0]))
        estimate = Estimate.of(hits.sum() / sizes.sum(), resampled, groups)
        rows.append((claims[inside].mean(), estimate, sizes.sum()))
    claimed, estimates, counts = zip(*rows, strict=True)
    return Reliability(np.array(claimed), list(estimates), np.array(counts))


def _each(score: Any, outcomes: Outcomes) -> Float[np.ndarray, " classes"]:
    columns = zip(outcomes.truth.T, outcomes.probabilities.T, strict=True)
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
