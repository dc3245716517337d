"""What was read from a data set, before anything is trained on it."""

import itertools
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from jaxtyping import Int
from matplotlib.figure import Figure

from capsjax.analysis import overlays
from capsjax.analysis.drawing import panels, short
from capsjax.analysis.galleries import gallery_for
from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import leaks
from capsjax.data.split.division import divide
from capsjax.data.split.membership import SPLITS
from capsjax.errors import InputError
from capsjax.ops.counting import divide_up
from capsjax.settings.keys import Data
from capsjax.tasks.labelling import Labelling
from capsjax.tasks.structures import Structures
from capsjax.tasks.values import Values

_SHEET_WIDTH, _MOST_SHOWN = 12, 48


class Inspection(TypedDict):
    """What `inspect --json` prints.

    Attributes:
        counts, class_counts: of the data as it was given, by split.
        run_counts: those of a run on it, unless it cannot be trained on.
        foreground: the share of the masks' pixels that belong to a structure.
        targets: for each of a regression's, its lowest, mean and highest value.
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
    targets: NotRequired[dict[str, dict[str, float]]]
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
    if isinstance(dataset.task, Values):
        columns = np.concatenate([split.labels for split in splits.values()]).T
        ends: dict[str, Any] = {"lowest": np.nanmin, "mean": np.nanmean, "highest": np.nanmax}
        each = zip(dataset.class_names, columns, strict=True)
        facts["targets"] = {x: {key: float(of(y)) for key, of in ends.items()} for x, y in each}
    return facts, run


def are_facts(record: object) -> bool:
    return isinstance(record, dict) and "inspected" in record


def contact_sheet(dataset: Dataset) -> Figure:
    """Cases as the model gets them, from each class in turn, with their labels or masks."""
    name = next(name for name in SPLITS if name in dataset.splits)
    split, task = dataset.splits[name], dataset.task
    if not isinstance(task, Labelling):
        return _sheet_of_structures(split, name, dataset.class_names)
    chosen = _from_each_in_turn(task.strata(split.labels), _MOST_SHOWN)
    captions = [(task.caption(split.labels[n]), _end_of(split.name_of(n, name))) for n in chosen]
    return gallery_for(dataset.axes).sheet(split.images[chosen], captions, _SHEET_WIDTH)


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


def _end_of(path: str) -> str:
    """Names differ most at their ends."""
    name = path.rpartition("/")[2]
    return name if short(name) == name else f"…{name[-17:]}"


def _range(split: Split) -> tuple[float, float]:
    lows, highs = zip(*((x.min(), x.max()) for x in split.images.chunks()), strict=True)
    return min(lows).item(), max(highs).item()


def _from_each_in_turn(strata: Int[np.ndarray, " count"], most: int) -> Int[np.ndarray, " chosen"]:
    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    classes = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    in_turn = (x for turn in itertools.zip_longest(*classes) for x in turn if x is not None)
    return np.array(sorted(itertools.islice(in_turn, most), key=lambda x: (strata[x], x)))
