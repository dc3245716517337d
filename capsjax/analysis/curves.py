"""The figures of a classifier's probabilities: ROC curves, and how far they can be trusted."""

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.figure import Figure

from capsjax.analysis.drawing import panels, short
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.class_measures import Measures, Reliability

_MOST_CURVES, _RESAMPLES_FOR_A_BAND = 8, 300


def plot_roc(
    evaluation: ClassEvaluation, measures: Measures, class_names: list[str]
) -> Figure | None:
    """Each class against the rest, with a 95% band. Of many classes, those with the lowest AUC."""
    from sklearn import metrics

    areas = {n: x["auc"] for n, x in enumerate(measures.classes) if np.isfinite(x["auc"].value)}
    if not (shown := sorted(sorted(areas, key=areas.__getitem__)[:_MOST_CURVES])):
        return None
    figure, [[axes]] = panels(1, 1, 4.4, width=5)
    alarms, lines = np.linspace(0, 1, 201), []
    for number in shown:
        truth, scores = evaluation.truth[:, number], evaluation.probabilities[:, number]
        lines += axes.plot(*metrics.roc_curve(truth, scores)[:2])
        band = _band(truth, scores, evaluation.weights[:, :_RESAMPLES_FOR_A_BAND], alarms)
        axes.fill_between(alarms, *band, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    labels = [f"{short(class_names[n])}: {areas[n].text('.3f')}" for n in shown]
    legend = axes.legend(lines, labels, title="AUC", loc="lower right", fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_reliability(reliability: Reliability) -> Figure:
    figure, [[axes]] = panels(1, 1, 4, width=5)
    held, low, high = np.array(reliability.held).T
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.errorbar(reliability.claimed, held, [held - low, high - held], marker="o", capsize=3)
    for claimed, size in zip(reliability.claimed, reliability.sizes, strict=True):
        axes.text(claimed, 1.04, f"{size:,}", ha="center", size=7, color="grey")
    axes.set(xlabel="predicted probability", ylabel="share that was right")
    axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.1), aspect="equal")
    return figure


def _band(
    truth: Bool[np.ndarray, " count"],
    scores: Float[np.ndarray, " count"],
    weights: Float[np.ndarray, "count resamples"],
    alarms: Float[np.ndarray, " points"],
) -> Float[np.ndarray, "2 points"]:
    """The range of the sensitivity, at each rate of false alarms."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # Equal scores count together.
    found, false = ((weights[order] * x[order, None]).cumsum(0)[ends].T for x in (truth, ~truth))
    curves = [
        np.interp(alarms, np.r_[0, x / x[-1]], np.r_[0, y / y[-1]])
        for x, y in zip(false, found, strict=True)
        if x[-1] and y[-1]
    ]
    return np.percentile(curves, (2.5, 97.5), axis=0)
