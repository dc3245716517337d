"""Tables of measures, as text for people and as plain numbers for a spreadsheet."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.dataset import Split
from capsjax.messages import printable
from capsjax.tasks.case_tally import CaseTally, mean_of
from capsjax.tasks.measures import Measures
from capsjax.tasks.outcomes import Estimate, Outcomes

MOST_CLASSES_SHOWN = 30
HOW_TO_READ_STRUCTURES = (
    "Dice and the Hausdorff distance (HD, and HD95 for its 95th percentile) are means over the "
    "cases, with 95% intervals in brackets. A distance leaves out the cases in which only one mask "
    "has the structure, which are counted as missed."
)
_WORST_CASES = 5

_HEADINGS = {"auc": "AUC", "f1": "F1", "macro_f1": "macro F1", "dice": "Dice"}
_IN_PERCENT = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "precision")
_OF_A_CLASS = ("sensitivity", "specificity", "f1", "auc", "average_precision")


class Cell(NamedTuple):
    """The numbers behind a text. An estimate has three."""

    text: str
    numbers: tuple[float | str, ...]

    @classmethod
    def of(cls, value: float | str | None, style: str = "") -> "Cell":
        return cls("–", ("",)) if value is None else cls(printable(format(value, style)), (value,))

    @classmethod
    def of_measure(cls, name: str, estimate: Estimate) -> "Cell":
        numbers = tuple("" if math.isnan(x) else x for x in estimate)
        return cls(estimate.text(".1%" if name in _IN_PERCENT else ".3f"), numbers)


class Table(NamedTuple):
    """`shown` are the numbers of the rows that a reader gets, if not all."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    shown: Sequence[int] | None = None

    def texts(self) -> list[list[str]]:
        numbers = range(len(self.rows)) if self.shown is None else self.shown
        return [[cell.text for cell in self.rows[number]] for number in numbers]

    def for_a_spreadsheet(self) -> tuple[list[str], Iterator[list[float | str]]]:
        """An interval's ends get columns of their own."""
        headings = [
            f"{heading}{suffix}"
            for heading, cell in zip(self.headings, self.rows[0], strict=True)
            for suffix in ("", " low", " high")[: len(cell.numbers)]
        ]
        return headings, ([x for cell in row for x in cell.numbers] for row in self.rows)


def heading_of(name: str) -> str:
    return _HEADINGS.get(name, name.replace("_", " "))


def of_all_classes(measures: Measures) -> Table:
    means = {name: f"mean {heading_of(name)}" for name in ("auc", "average_precision", "f1")}
    rows = [
        [Cell.of(means.get(name, heading_of(name))), Cell.of_measure(name, estimate)]
        for name, estimate in measures.overall.items()
        if not (name == "f1" and "macro_f1" in measures.overall)
    ]
    return Table(("measure", "value"), rows)


def of_each_class(measures: Measures, outcomes: Outcomes, class_names: Sequence[str]) -> Table:
    """Of many classes, a reader gets those with the lowest F1."""
    sizes = outcomes.truth.sum(0).tolist()
    rows = [
        [Cell.of(name), Cell.of(size, ","), *(Cell.of_measure(x, row[x]) for x in _OF_A_CLASS)]
        for name, size, row in zip(class_names, sizes, measures.classes, strict=True)
    ]
    shown = None
    if len(rows) > MOST_CLASSES_SHOWN:
        present = [number for number, size in enumerate(sizes) if size]
        shown = sorted(present, key=lambda n: measures.classes[n]["f1"].value)[:10]
    return Table(("class", "images", *map(heading_of, _OF_A_CLASS)), rows, shown)


def unit_of(split: Split) -> str:
    return "px" if split.spacings is None else "mm"


def of_structures(tally: CaseTally, unit: str) -> Table:
    missed = (np.isnan(tally.hausdorff) & ~np.isnan(tally.dice)).sum(0).tolist()
    columns = {
        "structure": map(Cell.of, tally.names),
        "Dice": (Cell.of_measure("dice", x) for x in tally.estimates()[:-1]),
        f"HD95, {unit}": _cells(mean_of(tally.hausdorff95, 0), ".2f"),
        f"HD, {unit}": _cells(mean_of(tally.hausdorff, 0), ".2f"),
        "missed": map(Cell.of, missed),
        "precision": _cells(tally.precision, ".1%"),
        "recall": _cells(tally.recall, ".1%"),
        "AUC": _cells(tally.auc, ".4f"),
    }
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def of_the_worst_cases(tally: CaseTally, unit: str) -> Table:
    """A row for each case and structure. A reader gets the worst."""
    places = np.argwhere(np.ones_like(tally.dice)).tolist()
    places.sort(key=lambda place: np.nan_to_num(tally.dice[*place], nan=2))
    rows = [
        [
            *(Cell.of(tally.cases[case].name), Cell.of(tally.names[n])),
            *_cells([tally.dice[case, n]], ".3f"),
            *_cells([tally.hausdorff95[case, n], tally.hausdorff[case, n]], ".2f"),
        ]
        for case, n in places
    ]
    headings = "worst cases", "structure", "Dice", f"HD95, {unit}", f"HD, {unit}"
    return Table(headings, rows, range(min(len(rows), _WORST_CASES)))


def _cells(values: Iterable[float], style: str) -> list[Cell]:
    return [Cell.of(None if math.isnan(x) else float(x), style) for x in values]


def as_json(measures: Measures, outcomes: Outcomes, class_names: Sequence[str]) -> dict[str, Any]:
    def plain(estimates: dict[str, Estimate]) -> dict[str, Any]:
        return {
            name: {end: None if math.isnan(x) else x for end, x in estimate._asdict().items()}
            for name, estimate in estimates.items()
        }

    each = zip(class_names, outcomes.truth.sum(0).tolist(), measures.classes, strict=True)
    classes = [{"class": name, "images": size, **plain(row)} for name, size, row in each]
    return {"groups": outcomes.group_count, "measures": plain(measures.overall), "classes": classes}
