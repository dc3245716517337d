"""Tables of measures, as text for people and as plain numbers for a spreadsheet."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from capsjax.messages import printable
from capsjax.tasks.measures import Measures
from capsjax.tasks.outcomes import Estimate, Outcomes

MOST_CLASSES_SHOWN = 30

_HEADINGS = {"auc": "AUC", "f1": "F1", "macro_f1": "macro F1"}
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


def as_json(measures: Measures, outcomes: Outcomes, class_names: Sequence[str]) -> dict[str, Any]:
    def plain(estimates: dict[str, Estimate]) -> dict[str, Any]:
        return {
            name: {end: None if math.isnan(x) else x for end, x in estimate._asdict().items()}
            for name, estimate in estimates.items()
        }

    each = zip(class_names, outcomes.truth.sum(0).tolist(), measures.classes, strict=True)
    classes = [{"class": name, "images": size, **plain(row)} for name, size, row in each]
    return {"groups": outcomes.group_count, "measures": plain(measures.overall), "classes": classes}
