"""Tables of measures, as text for people and as plain numbers for a spreadsheet."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from capsjax.messages import printable
from capsjax.tasks.estimates import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADINGS = {"auc": "AUC", "f1": "F1", "macro_f1": "macro F1", "dice": "Dice", "iou": "IoU"}
_HEADINGS |= {"mae": "MAE", "relative_mae": "relative MAE", "rmse": "RMSE", "r2": "R²"}
_IN_PERCENT = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "precision")


class Cell(NamedTuple):
    """The numbers behind a text. An estimate has three."""

    text: str
    numbers: tuple[float | str, ...]

    @classmethod
    def of(cls, value: float | str | None, style: str = "") -> "Cell":
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return cls("–", ("",))
        return cls(printable(format(value, style)), (value,))

    @classmethod
    def of_measure(cls, name: str, estimate: Estimate) -> "Cell":
        numbers = tuple("" if math.isnan(x) else x for x in estimate)
        return cls(estimate.text(".1%" if name in _IN_PERCENT else ".3f"), numbers)

    @classmethod
    def of_estimate(cls, estimate: Estimate, style: str, factor: float = 1) -> "Cell":
        shown = Estimate(*(factor * x for x in estimate))
        return cls.of_measure("", shown)._replace(text=shown.text(style))


class Table(NamedTuple):
    """`shown` are the numbers of the rows that a reader gets, if not all."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    shown: Sequence[int] | None = None

    @classmethod
    def of(
        cls, columns: Mapping[str, Iterable[Cell]], shown: Sequence[int] | None = None
    ) -> "Table":
        return cls(list(columns), list(zip(*columns.values(), strict=True)), shown)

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


class Section(NamedTuple):
    """A part of a report. `name` is that of its file, and `reading` says how to read it."""

    name: str
    heading: str
    reading: str
    content: "Figure | Table | None"


def cells(values: Iterable[Any], style: str = "") -> list[Cell]:
    return [Cell.of(x.item() if isinstance(x, np.generic) else x, style) for x in values]


def heading_of(name: str) -> str:
    return _HEADINGS.get(name, name.replace("_", " "))
