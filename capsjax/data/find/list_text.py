"""From the bytes of a list, as people and programs save it, to its header and its lines."""

import collections
import csv
import dataclasses
import functools
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import webencodings

from capsjax.data.formats import pictures, suffixes
from capsjax.data.formats.scan_files import is_named_as_a_scan
from capsjax.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")

_SEPARATORS = ",;\t| "
_LINES_TO_JUDGE_BY = 500

# By column. Empty cells are left out, so that one wide line costs the others nothing.
Cells = dict[int, str]


class NotAList(InputError):
    """A text file that names no images."""


class Line(NamedTuple):
    number: int
    cells: Cells
    has_separator: bool


@dataclasses.dataclass(frozen=True)
class ListFile:
    """The `header` is empty if there is none. The `image_columns` name files, or give their ids."""

    path: Path
    header: Cells
    lines: list[Line]
    image_columns: list[int]

    def heading(self, column: int) -> str:
        """A column without one goes by its number, from 1."""
        return self.header.get(column, str(column + 1))

    def values(self, column: int) -> list[str]:
        return [as_label(line.cells.get(column, "")) for line in self.lines]

    @functools.cached_property
    def contents(self) -> dict[int, set[str]]:
        """What occurs in each column, in lower case."""
        found = collections.defaultdict[int, set[str]](set)
        for line in self.lines:
            for column, text in line.cells.items():
                found[column].add(text)
        for column, texts in found.items():
            found[column] = {as_label(text).lower() for text in texts}
        return found


def read_text(path: Path, is_an_id: Callable[[str], bool]) -> ListFile:
    """The header is the line above the first that names an image. Titles are dropped."""
    text = decoded(path)
    for find in (_by_file_names, lambda lines: _by_ids(lines, is_an_id)):
        tables = filter(None, map(find, _readings(path, text)))
        if best := max(tables, key=lambda found: found[0], default=None):
            _, header, lines, columns = best
            # Lists that were joined together repeat their header.
            return ListFile(path, header, [line for line in lines if line.cells != header], columns)
    unread = (x for x in re.findall(r"[^\s,;|\"]+", text[:5000]) if suffixes.holds_images(x))
    cure = suffixes.advice(next(unread, "")) or (
        "Each line needs an image's path or id and a label, separated by a comma, a semicolon or "
        "a tab. If the images are not in the list's folder, pass --images=FOLDER."
    )
    raise NotAList(f"{path} lists no images with labels. {cure}")


def decoded(path: Path) -> str:
    try:
        return str(webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0])
    except UnicodeError:
        kind = InputError if path.suffix.lower() == ".csv" else NotAList
        raise kind(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def as_label(cell: str) -> str:
    """Spreadsheets write 1 as 1.0, and a quote keeps them from taking a text for a formula."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", re.sub(r"^'(?=[=+@-])", "", cell.strip()))


class _Found(NamedTuple):
    entries: int
    header: Cells
    lines: list[Line]
    image_columns: list[int]


def _by_file_names(lines: list[Line]) -> _Found | None:
    """A list of pictures may also name the scans that they were made from."""
    return _by_names(lines, pictures.is_picture) or _by_names(lines, is_named_as_a_scan)


def _by_names(lines: list[Line], is_an_image: Callable[[str], bool]) -> _Found | None:
    def with_files(line: Line) -> list[int]:
        return [column for column, text in line.cells.items() if is_an_image(text)]

    lines = [line for line in lines if len(line.cells) > 1 or with_files(line)]
    entries = [n for n, line in enumerate(lines) if line.has_separator and with_files(line)]
    if not entries:
        return None
    first = entries[0]
    header = lines[first - 1].cells if first else {}
    return _Found(len(entries), header, lines[first:], with_files(lines[first]))


def _by_ids(lines: list[Line], is_an_id: Callable[[str], bool]) -> _Found | None:
    """A label may happen to be a file's name too, so a column must name many different files."""
    sample = [line for line in lines[:_LINES_TO_JUDGE_BY] if len(line.cells) > 1]
    named = collections.defaultdict[int, set[str]](set)
    for line in sample:
        for column, text in line.cells.items():
            if is_an_id(as_label(text)):
                named[column].add(text)
    most = max(map(len, named.values()), default=0)
    columns = sorted(column for column in named if len(named[column]) >= 0.9 * most)
    if not columns or 20 * most < len(sample):
        return None
    lines = [line for line in lines if line.has_separator]
    first = next(n for n, x in enumerate(lines) if x.cells.get(columns[-1]) in named[columns[-1]])
    # The lines just above may be entries whose files are missing, and must not pass for a title.
    while first and re.search(r"\d", lines[first - 1].cells.get(columns[-1], "")):
        first -= 1
    return _Found(most, lines[first - 1].cells if first else {}, lines[first:], columns)


def _readings(path: Path, text: str) -> Iterator[list[Line]]:
    """The lines, split in each way that they may have been joined."""
    if path.suffix.lower() == ".jsonl":
        yield _json_lines(path, text)
        return
    for separator in (x for x in _SEPARATORS if x in text):
        try:
            yield _split(text, separator)
        except csv.Error as error:
            if separator == ",":
                raise NotAList(f"{path} is not a CSV file: {error}.") from None


def _split(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    lines = []
    for row in reader:
        cells = {column: cell.strip() for column, cell in enumerate(row) if cell.strip()}
        if cells and not (separator == " " and row[0].startswith("#")):
            lines.append(Line(reader.line_num, cells, has_separator=len(row) > 1))
    return lines


def _json_lines(path: Path, text: str) -> list[Line]:
    """The keys make the header."""
    columns: dict[str, int] = {}
    lines = []
    for number, row in enumerate(text.split("\n"), 1):
        try:
            record = json.loads(row) if row.strip() else {}
            texts = {key: _as_cell(value).strip() for key, value in record.items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"Line {number} of {path} is not a JSON object.") from None
        cells = {columns.setdefault(key, len(columns)): x for key, x in texts.items()}
        if cells := {column: text for column, text in cells.items() if text}:
            lines.append(Line(number, cells, has_separator=True))
    return [Line(0, {column: key for key, column in columns.items()}, True), *lines]


def _as_cell(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(_as_cell, value))
    return "" if value is None else str(value)
