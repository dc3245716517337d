"""From the bytes of a list, as people and spreadsheets save it, to its header and its lines."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

import webencodings

from capsjax.data import pictures
from capsjax.errors import InputError

_SEPARATORS = ",;\t|"

# By column. Empty cells are left out, so that one wide line costs the others nothing.
Cells = dict[int, str]


class Line(NamedTuple):
    number: int
    cells: Cells
    has_separator: bool

    @property
    def image_columns(self) -> list[int]:
        return [column for column, text in self.cells.items() if pictures.is_picture(text)]

    @property
    def is_an_entry(self) -> bool:
        return self.has_separator and bool(self.image_columns)


class Table(NamedTuple):
    path: Path
    header: Cells  # Empty if there is none.
    lines: list[Line]


def read_text(path: Path) -> Table:
    """The header is the line above the first that names an image. Titles are dropped."""
    lines = [line for line in _all_lines(path) if len(line.cells) > 1 or line.image_columns]
    first = next((place for place, line in enumerate(lines) if line.is_an_entry), None)
    if first is None:
        raise InputError(
            f"{path} lists no images with labels. Each line needs a path with its extension and "
            "a label, separated by a comma, a semicolon or a tab."
        )
    header = lines[first - 1].cells if first else {}
    # Lists that were joined together repeat their header.
    return Table(path, header, [line for line in lines[first:] if line.cells != header])


def as_label(cell: str) -> str:
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell.strip())  # Spreadsheets write 1 as 1.0.


def _all_lines(path: Path) -> list[Line]:
    """Split at the separator that yields the most entries."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
        readings = [_split(text, separator) for separator in _SEPARATORS]
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None
    return max(readings, key=lambda lines: sum(line.is_an_entry for line in lines))


def _split(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    lines = []
    for row in reader:
        if cells := {column: cell.strip() for column, cell in enumerate(row) if cell.strip()}:
            lines.append(Line(reader.line_num, cells, has_separator=len(row) > 1))
    return lines
