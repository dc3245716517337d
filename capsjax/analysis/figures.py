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

from capsjax.analysis import probe
from capsjax.analysis.drawing import short, show
from capsjax.files import local_path
from capsjax.inference.classifier import Classifier
from capsjax.ops.counting import divide_up
from capsjax.runs.folder import RunFolder
from capsjax.runs.history import read_rows
from capsjax.tasks.tally import Tally

_WIDTH = 7
_EXAMPLES = 6
_MOST_CLASSES = 25


def plot_curves(run: str | os.PathLike[str]) -> Figure | None:
    """Draws a run's loss, accuracy and validation measures, by step.

    Args:
        run: a run folder.

    Returns:
        The figure, or None if nothing is logged there.

    Example:
        >>> analysis.plot_curves("runs/demo").savefig("curves.png")  # doctest: +SKIP
    """
    if not (rows := read_rows(RunFolder(local_path(run)).metrics)):
        return None
    figure, [[left, right]] = _panels(1, 2, 2.6)
    for name in dict.fromkeys(name for row in rows for name in row):
        if name in ("loss", "accuracy") or name.startswith("validation"):
            points = np.array([(row["step"], row[name]) for row in rows if name in row]).T
            label = name.replace("_", " ") if "_" in name else f"training {name}"
            marker = "." if "_" in name or len(rows) < 10 else ""
            (left if name == "loss" else right).plot(*points, marker=marker, label=label)
    for axes in (left, right):
        axes.set_xlabel("step")
        axes.legend(fontsize="small")
    return figure


def plot_confusion(model: Classifier, tally: Tally) -> Figure | None:
    """Draws the confusion matrix. Of over 25 classes, it shows those with the most mistakes.

    Args:
        model: from `load`.
        tally: from `model.evaluate`.

    Returns:
        The figure, or None unless each image has one label.

    Example:
        >>> analysis.plot_confusion(model, model.evaluate())  # doctest: +SKIP
    """
    if not model.description.task.is_exclusive:
        return None
    shown = np.sort(np.argsort(tally.hits - tally.actual, kind="stable")[:_MOST_CLASSES])
    counts = tally.confusion[np.ix_(shown, shown)]
    shares = counts / np.maximum(tally.actual[shown, None], 1)
    figure, [[axes]] = _panels(1, 1, min(2.5 + 0.3 * len(shown), _WIDTH))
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


def plot_mistakes(model: Classifier, images: ArrayLike, labels: ArrayLike) -> Figure | None:
    """Shows the images on which the model is most wrong, with the truth and the prediction.

    Args:
        model: from `load`.
        images, labels: as `test_split` gives them.

    Returns:
        The figure, or None if a classifier makes no mistake.

    Example:
        >>> analysis.plot_mistakes(model, images, labels)  # doctest: +SKIP
    """
    images, labels = model.conform(images), np.asarray(labels)
    task, scores = model.description.task, model.predict(images)
    wrongness = task.wrongness(scores, labels)
    worst = np.argsort(-wrongness)
    if task.is_per_pixel:
        worst = worst[:_EXAMPLES]
        rows = {
            "image": _pixels(model, images[worst]),
            "true": labels[worst],
            "predicted": scores[worst],
        }
        return _gallery(rows)[0]
    if not len(worst := worst[wrongness[worst] > 0][: 2 * _EXAMPLES]):
        return None
    lines = divide_up(len(worst), _EXAMPLES)
    figure, grid = _panels(lines, _EXAMPLES, 1.6 * lines)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, number, pixels in zip(grid.flat, worst, _pixels(model, images[worst]), strict=False):
        both = labels[number], task.decide(scores[number])
        texts = (", ".join(task.in_words(x, model.class_names)) or "nothing" for x in both)
        show(axes, pixels)
        axes.set_title("{}\n→ {}".format(*map(short, texts)), size=8, parse_math=False)
    return figure


def plot_reconstructions(model: Classifier, images: ArrayLike) -> Figure | None:
    """Shows images above what the decoder draws of them.

    Args:
        model: from `load`.
        images: an array, as for `predict`. The first six are shown.

    Returns:
        The figure, or None if the model has no decoder.

    Example:
        >>> analysis.plot_reconstructions(model, images)  # doctest: +SKIP
    """
    images = model.conform(images)[:_EXAMPLES]
    if (decoded := probe.outputs(model, images).reconstruction) is None:
        return None
    both = _stretched(np.stack([model.preprocessing.to_unit_range(jnp.asarray(images)), decoded]))
    return _gallery({"image": both[0], "decoded": both[1]})[0]


def plot_pose_sweep(model: Classifier, image: ArrayLike, reach: float = 0.3) -> Figure | None:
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
    sweep = probe.pose_sweep(model, model.conform(np.asarray(image)[None])[0], changes)
    if sweep is None:
        return None
    dim, _, height, width, _ = sweep.shape
    columns = min(divide_up(dim, 4), 4)
    rows = divide_up(dim, columns)
    figure, grid = _panels(rows, columns, min(1.7 * rows / columns * height / width, 9))
    for axes in grid.flat:
        axes.set_axis_off()
    for entry, (axes, strip) in enumerate(zip(grid.flat, _stretched(sweep), strict=False)):
        show(axes, rearrange(strip, "steps h w channels -> h (steps w) channels"))
        axes.text(-0.01, 0.5, entry, ha="right", va="center", size=8, transform=axes.transAxes)
    return figure


def plot_couplings(model: Classifier, images: ArrayLike) -> Figure | None:
    """Shows what each position gives to the predicted class, from pass to pass.

    Args:
        model: from `load`.
        images: an array, as for `predict`. The first six are shown.

    Returns:
        The figure, in which an equal share is 1; or None if no map is routed to the classes.

    Example:
        >>> analysis.plot_couplings(model, images)  # doctest: +SKIP
    """
    images = model.conform(images)[:_EXAMPLES]
    if (shares := probe.class_couplings(model, images)) is None:
        return None
    shares = shares * len(model.class_names)
    reach = max(np.abs(shares - 1).max(), 0.01)
    pixels = _pixels(model, images)
    rows = {"image": pixels} | {f"pass {n + 1}": pixels.mean(-1) for n in range(shares.shape[1])}
    figure, grid = _gallery(rows)
    for (number, image), axes in np.ndenumerate(grid[1:]):
        style: dict[str, Any] = {
            "cmap": "coolwarm",
            "norm": TwoSlopeNorm(1, max(1 - reach, 0), 1 + reach),
            "alpha": 0.75,
        }
        heat = axes.imshow(shares[image, number], extent=axes.images[0].get_extent(), **style)
    figure.colorbar(heat, ax=grid, shrink=0.7, label="× an equal share")
    return figure


def plot_robustness(
    curves: Mapping[str, Mapping[float, float]], measure: str = "accuracy"
) -> Figure:
    """Draws a curve for each kind of change to the images.

    Args:
        curves: what `robustness` returns.
        measure: the label of the vertical axis.

    Returns:
        The figure.

    Example:
        >>> analysis.plot_robustness(analysis.robustness(model, images, labels))  # doctest: +SKIP
    """
    units = {"rotation": "rotation, degrees", "shift": "shift, of a side", "scale": "scale"}
    figure, [row] = _panels(1, len(curves), 2.3, sharey=True)
    for axes, (name, curve) in zip(row, curves.items(), strict=True):
        axes.plot(list(curve), list(curve.values()), marker=".")
        axes.set(xlabel=units[name], ylim=(0, 1.03))
    row[0].set_ylabel(measure)
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def _gallery(rows: Mapping[str, Sequence[np.ndarray] | np.ndarray]) -> tuple[Figure, Any]:
    count, height, width = np.shape(next(iter(rows.values())))[:3]
    figure, grid = _panels(len(rows), count, len(rows) * np.clip(1.1 * height / width, 0.7, 2))
    for row, (name, images) in zip(grid, rows.items(), strict=True):
        for axes, image in zip(row, images, strict=True):
            show(axes, image)
        row[0].set_ylabel(name)
    return figure, grid


def _pixels(model: Classifier, images: Any) -> np.ndarray:
    return _stretched(np.asarray(model.preprocessing.to_unit_range(images)))


def _stretched(pixels: np.ndarray) -> np.ndarray:
    """Scans often use a small part of their 16 bits."""
    return pixels / max(pixels.max(), 1e-6)
