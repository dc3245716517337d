"""Masks of structures, drawn over their images."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from capsjax.analysis.drawing import WIDTH, panels, short, show
from capsjax.data.dataset import Split
from capsjax.inference.trained import TrainedModel
from capsjax.messages import printable
from capsjax.ragged import Ragged
from capsjax.tasks import overlap
from capsjax.tasks.estimates import mean_of
from capsjax.tasks.overlap import OUTSIDE, VOID
from capsjax.tasks.structure_evaluation import StructureEvaluation

_COLOURS = np.array(matplotlib.colormaps["tab10"].colors)[[1, 9, 2, 6, 8, 3, 4, 0, 5]]  # type: ignore[attr-defined]
_MISSED, _INVENTED, _CONFUSED = (0.1, 0.5, 1), (1, 0.15, 0.1), (1, 0.9, 0.1)
_WORST_SHOWN = 3


class Plane(NamedTuple):
    """One plane of a case. `aspect` is a pixel's height over its width."""

    image: np.ndarray
    masks: Sequence[np.ndarray]
    aspect: float


def plane_of(split: Split, number: int, *predicted: np.ndarray) -> Plane:
    """Of a volume, the plane with the most mistakes, or else with the most of its structures."""
    true, spacing = split.labels.read(number), split.pixel_sizes[number]
    box: list[slice] = []
    if true.ndim == 3:
        shown = (true != predicted[0] if predicted else true > 0) & (true < OUTSIDE)
        # The plane is axial, unless thick slices were taken in another direction.
        axis = int(np.argmax(spacing) if np.ptp(spacing) > spacing.min() else 0)
        place = int(np.moveaxis(shown, axis, 0).sum((1, 2)).argmax())
        box, spacing = [*[slice(None)] * axis, slice(place, place + 1)], np.delete(spacing, axis)
    image = cast(Ragged, split.images).read(number, box).astype(np.float32)
    arrays = [image, *(mask[*box] for mask in (true, *predicted))]
    if box:  # With the head at the top, unless the plane is axial.
        arrays = [x.squeeze(axis)[:: -1 if axis else 1] for x in arrays]
    low, high = np.percentile(arrays[0], (0.5, 99.5))
    return Plane((arrays[0] - low) / ((high - low) or 1), arrays[1:], spacing[0] / spacing[1])


def draw(axes: Any, plane: Plane, mask: np.ndarray | None = None) -> None:
    """Each structure has its colour, and what is not measured is grey."""
    tints = None
    if mask is not None:
        colours = np.zeros((VOID + 1, 4))
        colours[1:, :3], colours[1:, 3] = np.resize(_COLOURS, (VOID, 3)), 0.6
        colours[OUTSIDE:] = 0.5, 0.5, 0.5, 0.6
        tints = colours[mask]
    _draw(axes, plane, tints)


def plot_worst_cases(model: TrainedModel, split: Split, evaluation: StructureEvaluation) -> Figure:
    """The worst and the median of the cases with a structure, and the largest false alarm."""
    is_present, paths = evaluation.is_present, evaluation.roster.paths
    dice = mean_of(np.where(is_present, evaluation.dice, np.nan), 1)
    order = np.argsort(dice, kind="stable")[: is_present.any(1).sum()].tolist()
    roles = dict.fromkeys(order[len(order) // 2 :][:1], "The median")
    roles = {n: "Among the worst" for n in order[:_WORST_SHOWN] if n not in roles} | roles
    titles = {n: f"{role}: {paths[n]}, Dice {dice[n]:.3f}" for n, role in roles.items()}
    invented = np.where(is_present.any(1), 0, evaluation.counts.predicted.sum(1))
    if invented[largest := int(invented.argmax())] or not titles:
        role = "The largest false alarm" if invented.any() else "An empty case"
        titles[largest] = f"{role}: {paths[largest]}"
    return plot_cases(model, split, titles)


def plot_cases(model: TrainedModel, split: Split, titles: dict[int, str]) -> Figure:
    """A row for each of these cases: its image, its true mask, the model's, and the mistakes."""
    planes = [plane_of(split, n, _mask_of(model, split, n)) for n in titles]
    tallness = [np.clip(x.aspect * len(x.image) / x.image.shape[1], 0.4, 1.6) for x in planes]
    height = sum(tallness) * WIDTH / 4 + 0.25 * len(planes) + 0.6
    figure, grid = panels(len(planes), 4, height, height_ratios=tallness)
    for row, plane, title in zip(grid, planes, titles.values(), strict=True):
        for axes, mask in zip(row, (None, *plane.masks), strict=False):
            draw(axes, plane, mask)
        _draw(row[3], plane, _mistakes(*plane.masks))
        row[0].text(
            0, 1.03, printable(title), size=8, transform=row[0].transAxes, parse_math=False
        ).set_in_layout(False)
        row[0].set_title(" ", size=8)
    for axes, name in zip(grid[-1], ("image", "true", "predicted", "mistakes"), strict=True):
        axes.set_xlabel(name)
    mistakes = {"missed": _MISSED, "invented": _INVENTED}
    mistakes |= {"mixed up": _CONFUSED} if len(model.class_names) > 2 else {}
    add_legend(figure, model.class_names, mistakes)
    return figure


def add_legend(figure: Figure, class_names: Sequence[str], others: dict[str, Any]) -> None:
    named = zip(class_names[1:], _COLOURS, strict=False)  # Beyond these, the colours repeat.
    names, colours = zip(*named, *others.items(), strict=True)
    legend = figure.legend(
        [Patch(color=x) for x in colours],
        list(map(short, names)),
        loc="outside lower center",
        ncols=min(len(names), 6),
        fontsize=8,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _mask_of(model: TrainedModel, split: Split, number: int) -> overlap.Mask:
    scorer = model.scorer(0 if split.folds is None else split.folds[number])
    return overlap.mask_of(model.view.answers(scorer, split.take(np.array([number]))))


def _mistakes(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    kinds = [(predicted == true) | (true >= OUTSIDE), predicted == 0, true == 0]
    colours = np.array([(0, 0, 0, 0), (*_MISSED, 1), (*_INVENTED, 1), (*_CONFUSED, 1)])
    return np.asarray(colours[np.select(kinds, range(3), 3)])


def _draw(axes: Any, plane: Plane, tints: np.ndarray | None) -> None:
    show(axes, plane.image if tints is None else plane.image.mean(-1))
    if tints is not None:
        axes.imshow(tints)
    axes.set_aspect(plane.aspect)
