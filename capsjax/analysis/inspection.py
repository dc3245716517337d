"""What was read from a data set, before anything is trained on it."""

import itertools
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from capsjax.analysis import overlays
from capsjax.analysis.drawing import flat, panels, short, show
from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import leaks
from capsjax.data.split.division import divide
from capsjax.data.split.membership import SPLITS
from capsjax.errors import InputError
from capsjax.ops.counting import divide_up
from capsjax.settings.keys import Data
from capsjax.tasks.classification import Classification
from capsjax.tasks.structures import Structures

_SHEET_WIDTH = 12


class Inspection(TypedDict):
    """What `inspect --json` prints.

    Attributes:
        counts, class_counts: of the data as it was given, by split.
        run_counts: those of a run on it, unless it cannot be trained on.
        foreground: the share of the masks' pixels that belong to a structure.
    """

    inspected: str
    task: str
    class_names: Sequence[str]
    counts: dict[str, int]
    class_counts: dict[str, list[int]]
    run_counts: dict[str, int] | None
    shape: Sequence[int]
    dtype: str
    sizes: Sequence[Sequence[int]]
    ranges: dict[str, tuple[float, float]]
    notes: list[str]
    copies: list[dict[str, Any]]
    modalities: NotRequired[Sequence[str]]
    foreground: NotRequired[float]


def inspect(dataset: Dataset, data: Data) -> tuple[Inspection, Dataset]:
    """With the data as a run would split it, if one can."""
    dataset = leaks.with_families(dataset) if data.find_copies else dataset
    try:
        run = divide(dataset, data)
        remarks = [leaks.warning_of(run.splits["test"])]
    except InputError as error:
        run, remarks = dataset, [f"It cannot be trained on: {error}"]
    splits = {name: dataset.splits[name] for name in SPLITS if name in dataset.splits}
    images = next(iter(splits.values())).images
    class_counts = {name: dataset.class_counts(name).tolist() for name in splits}
    facts: Inspection = {
        "inspected": dataset.source,
        "task": dataset.task.name,
        "class_names": dataset.class_names,
        "counts": {name: len(split) for name, split in splits.items()},
        "class_counts": class_counts,
        "run_counts": None if run is dataset else {x: len(run.splits[x]) for x in SPLITS},
        "shape": images.usual_shape,
        "dtype": images.dtype.name,
        "sizes": dataset.sizes,
        "ranges": {name: _range(split) for name, split in splits.items()},
        "notes": [*dataset.account, *run.notes, *leaks.describe(run), *filter(None, remarks)],
        "copies": [family._asdict() for family in leaks.families_of(run)],
    }
    if dataset.scanning.modalities:
        facts["modalities"] = dataset.scanning.modalities
    if isinstance(dataset.task, Structures):
        marked = sum(sum(counts[1:]) for counts in class_counts.values())
        facts["foreground"] = marked / sum(split.labels.nbytes for split in splits.values())
    return facts, run


def are_facts(record: object) -> bool:
    return isinstance(record, dict) and "inspected" in record


def contact_sheet(dataset: Dataset) -> Figure:
    """Images as the model gets them, from each class in turn, with their labels or masks."""
    name = next(name for name in SPLITS if name in dataset.splits)
    split, task = dataset.splits[name], dataset.task
    if not isinstance(task, Classification):
        return _sheet_of_structures(split, name, dataset.class_names)
    most, columns = 48, 8
    tall, wide = split.images.usual_shape[-3:-1]
    chosen = _from_each_in_turn(task.strata(split.labels), most)
    rows, width = divide_up(len(chosen), columns), _SHEET_WIDTH / columns
    height = width * np.clip(tall / wide, 0.3, 2) + 0.45
    figure = Figure((_SHEET_WIDTH, height * rows))
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.42 / height / rows, 0.06, 0.45 / (height - 0.45))
    pixels, labels = _visible(flat(split.images[chosen])), split.labels[chosen]
    for place, (number, image, label) in enumerate(zip(chosen, pixels, labels, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        show(axes, image)
        file = split.name_of(number, name).rpartition("/")[2]
        lines = map(short, (", ".join(task.in_words(label)) or "nothing", file))
        axes.set_title("\n".join(lines), size=8, pad=3, parse_math=False)
    return figure


def _sheet_of_structures(split: Split, name: str, class_names: Sequence[str]) -> Figure:
    chosen = _from_each_in_turn(np.zeros(len(split), int), 12)
    rows = divide_up(len(chosen), 4)
    figure, grid = panels(rows, 4, 3.2 * rows + 0.4, _SHEET_WIDTH)
    for axes in grid.flat[len(chosen) :]:
        axes.set_axis_off()
    for axes, number in zip(grid.flat, chosen, strict=False):
        plane = overlays.plane_of(split, number)
        overlays.draw(axes, plane, plane.masks[0])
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
