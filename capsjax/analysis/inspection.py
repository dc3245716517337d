"""What was read from a data set, before anything is trained on it."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from capsjax.analysis import overlays
from capsjax.analysis.drawing import flat, panels, short, show
from capsjax.data import leaks
from capsjax.data.dataset import Dataset, Split
from capsjax.data.readers.reading import Reading
from capsjax.errors import InputError
from capsjax.ops.counting import divide_up

Facts = dict[str, Any]

_ORDER = ("train", "validation", "test")
_SHEET_WIDTH = 12


def inspect(dataset: Dataset, reading: Reading, validation_fraction: float) -> Facts:
    """The counts are those of the data as it was given, and `run_counts` those of a run on it."""
    if reading.find_copies and not dataset.is_standard:
        dataset = leaks.with_families(dataset)
    try:
        run = leaks.split_up(dataset, reading, validation_fraction)
        remarks = [leaks.warning_of(run.splits["test"])]
    except InputError as error:
        run, remarks = dataset, [f"It cannot be trained on: {error}"]
    splits = {name: dataset.splits[name] for name in _ORDER if name in dataset.splits}
    images = next(iter(splits.values())).images
    class_counts = {name: dataset.class_counts(name).tolist() for name in splits}
    facts: Facts = {
        "inspected": dataset.source,
        "task": dataset.task.name,
        "class_names": dataset.class_names,
        "counts": {name: len(split) for name, split in splits.items()},
        "class_counts": class_counts,
        "run_counts": None if run is dataset else {x: len(run.splits[x]) for x in _ORDER},
        "shape": images.shape[1:],
        "dtype": images.dtype.name,
        "sizes": dataset.sizes,
        "ranges": {name: _range(split) for name, split in splits.items()},
        "notes": [*dataset.account, *run.notes, *leaks.describe(run), *filter(None, remarks)],
        "copies": [family._asdict() for family in leaks.families_of(run)],
    }
    if dataset.scanning.modalities:
        facts["modalities"] = dataset.scanning.modalities
    if dataset.task.is_per_pixel:
        pixels = np.sum(list(class_counts.values()), 0)
        facts["foreground"] = float(pixels[1:].sum() / pixels.sum())
    return facts


def are_facts(record: object) -> bool:
    return isinstance(record, dict) and "inspected" in record


def contact_sheet(dataset: Dataset) -> Figure:
    """Images as the model gets them, from each class in turn, with their labels or masks."""
    name = next(name for name in _ORDER if name in dataset.splits)
    split, task = dataset.splits[name], dataset.task
    if task.is_patched:
        return _sheet_of_structures(split, name, dataset.class_names)
    most, columns = (12, 4) if task.is_per_pixel else (48, 8)
    chosen = _from_each_in_turn(task.strata(split.labels), most)
    rows, width = divide_up(len(chosen), columns), _SHEET_WIDTH / columns
    height = width * np.clip(split.images.shape[-3] / split.images.shape[-2], 0.3, 2) + 0.45
    figure = Figure((_SHEET_WIDTH, height * rows))
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.42 / height / rows, 0.06, 0.45 / (height - 0.45))
    pixels, labels = _visible(flat(split.images[chosen])), split.labels[chosen]
    for place, (number, image, label) in enumerate(zip(chosen, pixels, labels, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        show(axes, image)
        lines = [short(split.name_of(number, name).rpartition("/")[2])]
        if task.is_per_pixel:
            _outline(axes, label)
        else:
            lines.insert(
                0, short(", ".join(task.in_words(label, dataset.class_names)) or "nothing")
            )
        axes.set_title("\n".join(lines), size=8, pad=3, parse_math=False)
    return figure


def _sheet_of_structures(split: Split, name: str, class_names: Sequence[str]) -> Figure:
    chosen = _from_each_in_turn(np.zeros(len(split), int), 12)
    rows = divide_up(len(chosen), 4)
    figure, grid = panels(rows, 4, 3.2 * rows + 0.4, _SHEET_WIDTH)
    for axes in grid.flat[len(chosen) :]:
        axes.set_axis_off()
    for axes, number in zip(grid.flat, chosen, strict=False):
        view = overlays.view_of(split, number)
        overlays.draw(axes, view, view.masks[0])
        title = short(split.name_of(number, name).rpartition("/")[2])
        axes.set_title(title, size=8, pad=3, parse_math=False)
    overlays.add_legend(figure, class_names, {})
    return figure


def _range(split: Split) -> tuple[float, float]:
    lows, highs = zip(*((x.min(), x.max()) for x in split.images.chunks()), strict=True)
    return min(lows).item(), max(highs).item()


def _from_each_in_turn(strata: Int[np.ndarray, " count"], most: int) -> Int[np.ndarray, " chosen"]:
    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    classes = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    in_turn = (x for turn in itertools.zip_longest(*classes) for x in turn if x is not None)
    return np.array(sorted(itertools.islice(in_turn, most), key=lambda x: (strata[x], x)))


def _visible(images: np.ndarray) -> Float[np.ndarray, "count height width channels"]:
    """All on one scale, so that an image on another stands out. Of many bands, the first three."""
    images = images[..., :3].astype(np.float32)
    low, high = min(images.min(), 0), images.max()
    return np.asarray((images - low) / max(high - low, 1e-12))


def _outline(axes: Any, mask: np.ndarray) -> None:
    """The tint tells the inside from the outside."""
    axes.imshow(mask[..., None] * np.array([0, 1, 0, 0.25]))
    if mask.any():
        height, width = mask.shape
        xs, ys = np.arange(-1, width + 1), np.arange(-1, height + 1)
        axes.contour(xs, ys, np.pad(mask, 1), [0.5], colors="lime", linewidths=0.5)
        axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
