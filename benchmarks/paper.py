"""Plots runs of the paper's two recipes against the epochs and accuracies that it reports."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from capsjax.analysis.drawing import panels
from capsjax.outputs import require_replaceable_plot, write_plot
from capsjax.runs.folder import RunFolder
from capsjax.runs.history import read_rows

Curve = dict[float, float]  # Accuracy in percent, by epoch.

_MARK = 80


class Published(NamedTuple):
    epoch_of_mark: int
    best_epoch: int
    best: float


PUBLISHED = {"base": Published(17, 81, 88.35), "modified": Published(13, 137, 91.17)}


def validation_curve(run: Path) -> Curve:
    rows = [row for row in read_rows(RunFolder(run).metrics) if "validation_accuracy" in row]
    return {row["epoch"]: 100 * row["validation_accuracy"] for row in rows}


def summary(model: str, curve: Curve) -> str:
    paper, best_epoch = PUBLISHED[model], max(curve, key=curve.__getitem__)
    passed = next((f"at epoch {x:g}" for x in curve if curve[x] >= _MARK), "not yet")
    return (
        f"{model}, {max(curve):g} epochs: {_MARK}% {passed} (the paper: {paper.epoch_of_mark}); "
        f"best {curve[best_epoch]:.2f}% at epoch {best_epoch:g} "
        f"(the paper: {paper.best}% at {paper.best_epoch})"
    )


def plot(curves: Mapping[str, Curve]) -> Figure:
    figure, [[axes]] = panels(1, 1, 3.2)
    for model, curve in curves.items():
        paper = PUBLISHED[model]
        [line] = axes.plot(list(curve), list(curve.values()), marker=".", label=f"{model}: ours")
        colour, label = line.get_color(), f"{model}: the paper passes {_MARK}%"
        axes.plot(paper.epoch_of_mark, _MARK, "D", color=colour, mec="black", label=label, zorder=3)
        label = f"{model}: the paper's best, at epoch {paper.best_epoch}"
        axes.axhline(paper.best, color=colour, linestyle="--", linewidth=1, label=label)
    axes.axhline(_MARK, color="grey", linewidth=0.5)
    axes.set(xlabel="epoch", ylabel="accuracy, %")
    axes.legend(fontsize="small", loc="lower right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    add = parser.add_argument
    add("--base", type=Path, default="runs/cifar10_paper", help="a run, which need not be over")
    add("--modified", type=Path, default="runs/cifar10_paper_modified", help="the same")
    add("--output", type=Path, default="paper_curves.png")
    options = parser.parse_args()
    require_replaceable_plot(options.output)
    curves = {model: validation_curve(getattr(options, model)) for model in PUBLISHED}
    for model, curve in curves.items():
        if not curve:
            parser.error(f"{getattr(options, model)} holds no run that has been validated.")
        print(summary(model, curve))
    write_plot(options.output, plot(curves))


if __name__ == "__main__":
    main()
