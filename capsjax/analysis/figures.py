"""The figures of the report. One that does not apply to a model is None."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from capsjax.analysis import heat, probe
from capsjax.analysis.drawing import WIDTH, flat, panels, rows_of_images, short, show
from capsjax.analysis.galleries import gallery_for
from capsjax.analysis.overlays import plot_worst_cases
from capsjax.analysis.robustness import UNITS
from capsjax.data.dataset import Split
from capsjax.files import local_path
from capsjax.inference.trained import TrainedModel
from capsjax.ops.counting import divide_up
from capsjax.runs.folder import RunFolder
from capsjax.runs.history import read_rows
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.classification import Classification
from capsjax.tasks.estimates import Mean
from capsjax.tasks.evaluation import Evaluation
from capsjax.tasks.labelling import Labelling
from capsjax.tasks.structure_evaluation import StructureEvaluation
from capsjax.tasks.value_evaluation import ValueEvaluation

_EXAMPLES = 6
_MOST_CLASSES = 25


def plot_curves(run: str | os.PathLike[str]) -> Figure | None:
    """Draws a run's loss, accuracy and validation measures, by step, with 95% error bars.

    Args:
        run: a run folder.

    Returns:
        The figure, or None if nothing is logged there.

    Example:
        >>> analysis.plot_curves("runs/demo").savefig("curves.png")  # doctest: +SKIP
    """
    folder = RunFolder(local_path(run))
    if not (rows := read_rows(folder.metrics)):
        return None
    description, groups = folder.description(), (folder.result() or {}).get("validation_groups")
    counts_images = description and isinstance(description.task, Classification)
    figure, [[left, right]] = panels(1, 2, 2.6)
    for name in dict.fromkeys(name for row in rows for name in row):
        # R² and RMSE would crowd the MAE, whose units the first does not have.
        if name not in ("step", "epoch", "images_per_second", "validation_r2", "validation_rmse"):
            points = np.array([(row["step"], row[name]) for row in rows if name in row]).T
            label = name.replace("_", " ") if "_" in name else f"training {name}"
            marker = "." if "_" in name or len(rows) < 10 else ""
            has_bars = counts_images and name == "validation_accuracy"
            bars = _error_bars(points[1], groups) if groups and has_bars else None
            axes = left if name == "loss" else right
            axes.errorbar(*points, bars, marker=marker, label=label, elinewidth=0.7)
    for axes in (left, right):
        axes.set_xlabel("step")
        axes.legend(fontsize="small")
    return figure


def plot_confusion(model: TrainedModel, tally: Evaluation) -> Figure | None:
    """Draws the confusion matrix. Of over 25 classes, it shows those with the most mistakes.

    Args:
        model: from `load`.
        tally: from `model.evaluate`.

    Returns:
        The figure, or None unless each image has one label.

    Example:
        >>> analysis.plot_confusion(model, model.evaluate())  # doctest: +SKIP
    """
    if not (isinstance(tally, ClassEvaluation) and tally.task.is_exclusive):
        return None
    hits, _, actual = tally.counts
    shown = np.sort(np.argsort(hits - actual, kind="stable")[:_MOST_CLASSES])
    counts = tally.confusion[np.ix_(shown, shown)]
    shares = counts / np.maximum(actual[shown, None], 1)
    figure, [[axes]] = panels(1, 1, min(2.5 + 0.3 * len(shown), WIDTH))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = [short(model.class_names[number]) for number in shown]
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(counts):
        colour, size = "white" if shares[row, column] > 0.5 else "black", min(130 / len(shown), 9)
        axes.text(
            column, row, counts[row, column], ha="center", va="center", color=colour, size=size
        )
    return figure


def plot_mistakes(model: TrainedModel, images: ArrayLike, labels: ArrayLike) -> Figure | None:
    """Shows the images on which the model is most wrong, with the truth and the prediction.

    Args:
        model: from `load`.
        images, labels: as `test_split` gives them.

    Returns:
        The figure, or None if a classifier makes no mistake.

    Example:
        >>> analysis.plot_mistakes(model, images, labels)  # doctest: +SKIP
    """
    evaluation = model.evaluate(split := model.view.as_split(images, labels))
    if isinstance(evaluation, StructureEvaluation):
        return plot_worst_cases(model, split, evaluation)
    return draw_mistakes(split, evaluation)


def draw_mistakes(split: Split, evaluation: ClassEvaluation | ValueEvaluation) -> Figure | None:
    task, labels, scores = evaluation.task, evaluation.labels, evaluation.scores
    worst = np.argsort(-(wrongness := task.wrongness(scores, labels)))
    if not len(worst := worst[wrongness[worst] > 0][: 2 * _EXAMPLES]):
        return None
    captions = [
        (task.caption(labels[n]), f"→ {task.caption(task.decide(scores[n]))}") for n in worst
    ]
    return gallery_for(split.images.ndim - 2).sheet(split.images[worst], captions)


def plot_heat_maps(
    model: TrainedModel,
    images: ArrayLike,
    labels: ArrayLike | None = None,
    places: int = heat.PLACES,
) -> Figure | None:
    """Shows images above their heat maps, for the class with the highest score or the first target.

    Args:
        model: from `load`.
        images: an array, as for `predict`. The first six are shown.
        labels: as `test_split` gives them, to name the truth above each image.
        places: how many places along each side are hidden in turn.

    Returns:
        The figure, or None for a segmenter, and for volumes.

    Example:
        >>> analysis.plot_heat_maps(model, images, labels)  # doctest: +SKIP
    """
    task, axes = model.description.task, model.preprocessing.axes
    if not isinstance(task, Labelling) or axes == 3:
        return None
    cases = model.view.each_input(images)[:_EXAMPLES]
    found = [heat.at_the_models_size(model, case, places=places) for case in cases]
    above = [()] * len(cases) if labels is None else [[task.caption(x)] for x in np.asarray(labels)]
    below = [[f"→ {task.answer_for(x.scores, x.number)}"] for x in found]
    return gallery_for(axes).heat_maps(cases, [x.heat for x in found], above[: len(cases)], below)


def plot_reconstructions(model: TrainedModel, images: ArrayLike) -> Figure | None:
    """Shows images above what the decoder draws of them.

    The decoder "apart" gets a row for each of the two classes with the highest scores.

    Args:
        model: from `load`.
        images: an array, as for `predict`. The first six are shown.

    Returns:
        The figure, or None if the model has no decoder.

    Example:
        >>> analysis.plot_reconstructions(model, images)  # doctest: +SKIP
    """
    images = model.view.model_inputs(images)[:_EXAMPLES]
    given = model.preprocessing.cropped(model.preprocessing.to_unit_range(jnp.asarray(images)))
    if isinstance(model.description.task, Classification) and (
        apart := probe.drawn_apart(model, images)
    ):
        return _drawn_apart(given, *apart, model.class_names)
    if (decoded := probe.outputs(model, images).reconstruction) is None:
        return None
    both = _stretched(np.stack([flat(given), flat(decoded)]))
    return rows_of_images({"image": both[0], "decoded": both[1]})[0]


def _drawn_apart(
    given: ArrayLike, classes: np.ndarray, drawings: np.ndarray, class_names: Sequence[str]
) -> Figure:
    rows = _stretched(np.stack([flat(given), *map(flat, drawings)]))
    figure, grid = rows_of_images(dict(zip(("image", "first", "second"), rows, strict=True)), 0.4)
    for axes, number in zip(grid[1:].flat, classes.flat, strict=True):
        axes.set_xlabel(short(class_names[number]), size=8, parse_math=False)
    return figure


def plot_pose_sweep(model: TrainedModel, image: ArrayLike, reach: float = 0.3) -> Figure | None:
    """Shows what each entry of a class capsule encodes, by changing it and decoding the result.

    Args:
        model: from `load`.
        image: one image, as an array.
        reach: the largest change of an entry.

    Returns:
        The figure, with a strip for each entry; or None if no decoder takes the class capsule.

    Example:
        >>> analysis.plot_pose_sweep(model, images[0])  # doctest: +SKIP
    """
    changes = np.linspace(-reach, reach, 5)
    sweep = probe.pose_sweep(model, model.view.model_inputs(np.asarray(image)[None])[0], changes)
    if sweep is None:
        return None
    sweep = np.stack([flat(strip) for strip in sweep])
    dim, _, height, width, _ = sweep.shape
    columns = min(divide_up(dim, 4), 4)
    rows = divide_up(dim, columns)
    figure, grid = panels(rows, columns, min(1.7 * rows / columns * height / width, 9))
    for axes in grid.flat:
        axes.set_axis_off()
    for entry, (axes, strip) in enumerate(zip(grid.flat, _stretched(sweep), strict=False)):
        show(axes, rearrange(strip, "steps h w channels -> h (steps w) channels"))
        axes.text(-0.01, 0.5, entry, ha="right", va="center", size=8, transform=axes.transAxes)
    return figure


def plot_couplings(model: TrainedModel, images: ArrayLike) -> Figure | None:
    """Shows what each position gives to the predicted class, from pass to pass.

    Args:
        model: from `load`.
        images: an array, as for `predict`. The first six are shown.

    Returns:
        The figure, in which an equal share is 1; or None if no 2D map is routed to the classes.

    Example:
        >>> analysis.plot_couplings(model, images)  # doctest: +SKIP
    """
    images = model.view.model_inputs(images)[:_EXAMPLES]
    if images.ndim != 4 or (shares := probe.class_couplings(model, images)) is None:
        return None
    shares = shares * model.description.task.outputs
    reach = max(np.abs(shares - 1).max(), 0.01)
    pixels = _pixels(model, model.preprocessing.cropped(jnp.asarray(images)))
    rows = {"image": pixels} | {f"pass {n + 1}": pixels.mean(-1) for n in range(shares.shape[1])}
    figure, grid = rows_of_images(rows)
    for (number, image), axes in np.ndenumerate(grid[1:]):
        style: dict[str, Any] = {
            "cmap": "coolwarm",
            "norm": TwoSlopeNorm(1, max(1 - reach, 0), 1 + reach),
            "alpha": 0.75,
        }
        shown = axes.imshow(shares[image, number], extent=axes.images[0].get_extent(), **style)
    figure.colorbar(shown, ax=grid, shrink=0.7, label="× an equal share")
    return figure


def plot_robustness(
    curves: Mapping[str, Mapping[float, float]], measure: str = "accuracy", count: int = 0
) -> Figure:
    """Draws a curve for each kind of change to the images.

    Args:
        curves: what `robustness` returns.
        measure: the label of the vertical axis.
        count: the independent images or groups behind each accuracy, for a 95% error bar.

    Returns:
        The figure.

    Example:
        >>> analysis.plot_robustness(analysis.robustness(model, images, labels))  # doctest: +SKIP
    """
    figure, [row] = panels(1, len(curves), 2.3, sharey=True)
    for axes, (name, curve) in zip(row, curves.items(), strict=True):
        values = list(curve.values())
        bars = _error_bars(values, count) if count else None
        axes.errorbar(list(curve), values, bars, marker=".", elinewidth=0.7)
        axes.set(xlabel=UNITS[name], ylim=(0, 1.03))
    row[0].set_ylabel(measure)
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _error_bars(shares: Sequence[float] | np.ndarray, count: int) -> np.ndarray:
    """The distances to the ends of the exact 95% interval, as if each group were one image."""
    groups = np.arange(count)
    each = (Mean.of((x * count - groups).clip(0, 1), np.ones(count), groups) for x in shares)
    return np.asarray(abs(np.transpose([mean.estimate()[1:] for mean in each]) - shares))


def _pixels(model: TrainedModel, images: Any) -> np.ndarray:
    return _stretched(flat(model.preprocessing.to_unit_range(images)))


def _stretched(pixels: np.ndarray) -> np.ndarray:
    """Scans often use a small part of their 16 bits."""
    return pixels / max(pixels.max(), 1e-6)
