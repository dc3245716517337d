"""Masks of structures, drawn over their images."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from capsjax.analysis.drawing import WIDTH, panels, short, show
from capsjax.cases import Cases
from capsjax.data.dataset import Split
from capsjax.inference import case_inputs, segmenting, sliding
from capsjax.inference.classifier import Classifier
from capsjax.messages import printable
from capsjax.tasks.case_tally import mean_of
from capsjax.tasks.kinds.structures import OUTSIDE, VOID

_COLOURS = np.array(matplotlib.colormaps["tab10"].colors)[[1, 9, 2, 6, 8, 3, 4, 0, 5]]  # type: ignore[attr-defined]
_MISSED, _INVENTED, _CONFUSED = (0.1, 0.5, 1), (1, 0.15, 0.1), (1, 0.9, 0.1)
_WORST_SHOWN = 3


class View(NamedTuple):
    """One plane of a case. `aspect` is a pixel's height over its width."""

    image: np.ndarray
    masks: Sequence[np.ndarray]
    aspect: float


def view_of(split: Split, number: int, *predicted: np.ndarray) -> View:
    """Of a volume, the plane with the most mistakes, or else with the most of its structures."""
    true, spacing = cast(Cases, split.labels).read(number), split.pixel_sizes[number]
    box: list[slice] = []
    if true.ndim == 3:
        shown = (true != predicted[0] if predicted else true > 0) & (true < OUTSIDE)
        # The plane is axial, unless thick slices were taken in another direction.
        axis = int(np.argmax(spacing) if np.ptp(spacing) > spacing.min() else 0)
        plane = int(np.moveaxis(shown, axis, 0).sum((1, 2)).argmax())
        box, spacing = [*[slice(None)] * axis, slice(plane, plane + 1)], np.delete(spacing, axis)
    image = cast(Cases, split.images).read(number, box).astype(np.float32)
    arrays = [image, *(mask[*box] for mask in (true, *predicted))]
    if box:  # With the head at the top, unless the plane is axial.
        arrays = [x.squeeze(axis)[:: -1 if axis else 1] for x in arrays]
    low, high = np.percentile(arrays[0], (0.5, 99.5))
    return View((arrays[0] - low) / ((high - low) or 1), arrays[1:], spacing[0] / spacing[1])


def draw(axes: Any, view: View, mask: np.ndarray | None = None) -> None:
    """Each structure has its colour, and what is not measured is grey."""
    tints = None
    if mask is not None:
        colours = np.zeros((VOID + 1, 4))
        colours[1:, :3], colours[1:, 3] = np.resize(_COLOURS, (VOID, 3)), 0.6
        colours[OUTSIDE:] = 0.5, 0.5, 0.5, 0.6
        tints = colours[mask]
    _draw(axes, view, tints)


def as_split(model: Classifier, images: Any, labels: Any) -> Split:
    """Cases and masks as `test_split` gives them, taken to have the spacing of the model."""
    cases = list(case_inputs.of_arrays(images, model.preprocessing))
    masks = Cases.listed(np.asarray(mask, np.uint8) for mask in labels)
    spacings = np.array([case.spacing for case in cases])
    return Split(Cases.listed(case.image for case in cases), masks, spacings=spacings)


def plot_worst_cases(model: Classifier, split: Split, tally: Any) -> Figure:
    """A few of the worst, and then the median one, so that they can be judged against it."""
    dice = np.nan_to_num(mean_of(tally.dice, 1), nan=1)
    order = np.argsort(dice, kind="stable").tolist()
    roles = {order[len(order) // 2]: "The median"}
    roles = {n: "Among the worst" for n in order[:_WORST_SHOWN] if n not in roles} | roles
    titles = {n: f"{x}: {tally.cases[n].name}, Dice {dice[n]:.3f}" for n, x in roles.items()}
    return plot_cases(model, split, titles)


def plot_cases(model: Classifier, split: Split, titles: dict[int, str]) -> Figure:
    """A row for each of these cases: its image, its true mask, the model's, and the mistakes."""
    views = [view_of(split, n, mask) for n, mask in _masks(model, split, list(titles))]
    tallness = [np.clip(x.aspect * len(x.image) / x.image.shape[1], 0.4, 1.6) for x in views]
    height = sum(tallness) * WIDTH / 4 + 0.25 * len(views) + 0.6
    figure, grid = panels(len(views), 4, height, height_ratios=tallness)
    for row, view, title in zip(grid, views, titles.values(), strict=True):
        for axes, mask in zip(row, (None, *view.masks), strict=False):
            draw(axes, view, mask)
        _draw(row[3], view, _mistakes(*view.masks))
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


def _masks(model: Classifier, split: Split, numbers: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    for number in numbers:
        [(judge, case)] = model.judges_of(split.take(np.array([number])))
        images, spacings = cast(Cases, case.images), case.pixel_sizes
        slabs = sliding.slabs_of(judge.score_patches, judge.preprocessing, images, spacings)
        yield number, segmenting.mask_of(slabs)


def _mistakes(true: np.ndarray, said: np.ndarray) -> np.ndarray:
    kinds = [(said == true) | (true >= OUTSIDE), said == 0, true == 0]
    colours = np.array([(0, 0, 0, 0), (*_MISSED, 1), (*_INVENTED, 1), (*_CONFUSED, 1)])
    return np.asarray(colours[np.select(kinds, range(3), 3)])


def _draw(axes: Any, view: View, tints: np.ndarray | None) -> None:
    show(axes, view.image if tints is None else view.image.mean(-1))
    if tints is not None:
        axes.imshow(tints)
    axes.set_aspect(view.aspect)
