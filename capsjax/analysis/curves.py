"""The figures of a classifier's probabilities: ROC curves, and how far they can be trusted."""

import numpy as np
from jaxtyping import Bool, Float, Int
from matplotlib.figure import Figure

from capsjax.analysis.drawing import panels, short
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.class_measures import Measures, Reliability
from capsjax.tasks.estimates import Mean

_MOST_CURVES, _CUTS_FOR_A_BAND = 8, 50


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
        band = _band(truth, scores, evaluation.groups, alarms)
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
    groups: Int[np.ndarray, " count"],
    alarms: Float[np.ndarray, " points"],
) -> Float[np.ndarray, "2 points"]:
    """It holds the intervals of both rates, at each of many thresholds."""
    steps = np.linspace(0, 1, _CUTS_FOR_A_BAND)
    cuts = np.unique([np.quantile(scores[side], steps) for side in (truth, ~truth)])[::-1]
    (_, least_found, most_found), (_, least_false, most_false) = (
        np.transpose(
            [Mean.of(side & (scores >= x), side, groups).estimate() for x in [np.inf, *cuts]]
        )
        for side in (truth, ~truth)
    )
    return np.array(
        [
            np.interp(alarms, np.maximum.accumulate(most_false), least_found),
            np.interp(alarms, np.maximum.accumulate(least_false), most_found),
        ]
    )
