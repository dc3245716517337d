"""From the bytes of a list, as people and programs save it, to its header and its lines."""

import collections
import csv
import dataclasses
import functools
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import webencodings

from capsjax import names
from capsjax.data.find.locator import Locator
from capsjax.data.formats import pictures, sheets, suffixes
from capsjax.data.formats.scan_files import is_named_as_a_scan
from capsjax.data.formats.signal_files import is_named_as_a_signal
from capsjax.errors import InputError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
SUFFIXES = (*TEXT_SUFFIXES, ".json", *sheets.WORKBOOKS, sheets.PARQUET)

_SEPARATORS = ",;\t|"
_LINES_TO_JUDGE_BY, _MOST_BYTES_OF_JSON = 500, 2**26
_EXPONENT = re.compile(r"\d(\.\d+)?[eE]\+0\d")
_NUMBERED = re.compile(r".*\d.*(?<!id)(?<!name)", re.IGNORECASE)  # BraTS21ID is a heading.

csv.field_size_limit(2**27)  # A cell may hold a whole mask, or an image.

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
    """The `header` is empty if there is none.

    Attributes:
        image_columns: those that name files, or give their ids.
        names_folders: they name folders or groups instead, all of whose images a line is about.
    """

    path: Path
    header: Cells
    lines: list[Line]
    image_columns: list[int]
    names_folders: bool = False

    def heading(self, column: int) -> str:
        """A column without one goes by its number, from 1."""
        return self.header.get(column, str(column + 1))

    def values(self, column: int) -> list[str]:
        return [as_label(line.cells.get(column, "")) for line in self.lines]

    def texts(self, column: int) -> list[str]:
        """As they are written, since 1,000 may be an amount."""
        return [line.cells.get(column, "").removeprefix("'") for line in self.lines]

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


def read_list(path: Path, locator: Locator) -> ListFile:
    """The header is the line above the first that names an image. Titles are dropped."""

    def by_ids(lines: list[Line]) -> _Found | None:
        if path.suffix.lower() == ".json":  # Its numbers are more often those of classes.
            return None
        of_files, of_folders = _by_ids(lines, locator.knows), _by_ids(lines, locator.is_a_folder)
        if of_folders and not (of_files and of_files.entries >= of_folders.entries):
            return of_folders._replace(names_folders=True)
        return of_files

    ways = functools.cache(functools.partial(_readings, path))
    for find, at_spaces in itertools.product((_by_file_names, by_ids), (False, True)):
        if tables := {name: x for name, lines in ways(at_spaces).items() if (x := find(lines))}:
            is_a_book = path.suffix.lower() in sheets.WORKBOOKS
            best = max(tables.values(), key=lambda found: found.entries)
            _, header, lines, columns, names_folders = _joined(path, tables) if is_a_book else best
            # Lists that were joined together repeat their header.
            return ListFile(
                path, header, [x for x in lines if x.cells != header], columns, names_folders
            )
    cells = [x for line in unnamed_lines(path)[:3] for x in line.cells.values()]
    cure = suffixes.advice(next(filter(suffixes.holds_images, cells), "")) or (
        "Each line needs an image's path or id and a label, separated by a comma, a semicolon or "
        "a tab. If the images are not in the list's folder, pass --images=FOLDER. If each line of "
        "a CSV file is a signal, pass --axes=1."
    )
    raise NotAList(f"{path} lists no images with labels. {cure}")


def unnamed_lines(path: Path) -> list[Line]:
    """Those of a sheet that names no images, from its header on."""
    tables = ([x for x in lines if len(x.cells) > 1] for lines in _readings(path, False).values())
    return max(tables, key=len, default=[])


def decoded(path: Path) -> str:
    try:
        return str(webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0])
    except UnicodeError:
        kind = InputError if path.suffix.lower() == ".csv" else NotAList
        raise kind(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def as_label(cell: str) -> str:
    """Spreadsheets write 1 as 1.0, and a quote keeps them from taking a text for a formula."""
    if _EXPONENT.fullmatch(cell) and float(cell).is_integer():  # As numpy.savetxt writes it.
        return str(int(float(cell)))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", re.sub(r"^'(?=[=+@-])", "", cell.strip()))


class _Found(NamedTuple):
    entries: int
    header: Cells
    lines: list[Line]
    image_columns: list[int]
    names_folders: bool = False


def _by_file_names(lines: list[Line]) -> _Found | None:
    """A list of pictures may also name the scans that they were made from."""
    kinds = pictures.is_picture, is_named_as_a_scan, is_named_as_a_signal
    return next(filter(None, (_by_names(lines, is_a_case) for is_a_case in kinds)), None)


def _by_names(lines: list[Line], is_an_image: Callable[[str], bool]) -> _Found | None:
    def with_files(line: Line) -> list[int]:
        return [column for column, text in line.cells.items() if "." in text and is_an_image(text)]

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
    known = {cell for line in lines[first:_LINES_TO_JUDGE_BY] for cell in line.cells.items()}

    def is_an_entry(cells: Cells) -> bool:
        has_a_known_value = 0 < len(known & cells.items()) < len(cells)
        return has_a_known_value or bool(_NUMBERED.fullmatch(cells.get(columns[-1], "")))

    while first and is_an_entry(lines[first - 1].cells):
        first -= 1
    header = lines[first - 1].cells if first else {}
    are_labels = all(names.mentions_labels(header.get(x, "")) for x in columns)
    return None if are_labels else _Found(most, header, lines[first:], columns)


def _readings(path: Path, at_spaces: bool) -> dict[str, list[Line]]:
    """The lines of each sheet, or of a text as it is split at each separator."""
    if (suffix := path.suffix.lower()) not in (".csv", ".tsv", ".txt") and at_spaces:
        return {}
    if suffix in sheets.WORKBOOKS:
        return {name: _lines(enumerate(x, 1)) for name, x in sheets.sheets_of(path).items()}
    if suffix == sheets.PARQUET:
        return {"": _of_records(enumerate(sheets.records_of(path, with_images=False), 1))}
    if suffix == ".json":
        return {"": _of_records(enumerate(_json_list(path), 1))}
    text = decoded(path)
    if suffix == ".jsonl":
        return {"": _of_records(_json_records(path, text))}
    return {x: _split(path, text, x) for x in (" " if at_spaces else _SEPARATORS) if x in text}


def _joined(path: Path, tables: dict[str, _Found]) -> _Found:
    """Sheets of one header are one list, and their names may be its splits."""
    first, *others = tables.values()
    if not others:
        return first
    if any((x.header, x.image_columns) != (first.header, first.image_columns) for x in others):
        raise InputError(
            f"The sheets {', '.join(tables)} of {path} name images, under different headings. Save "
            "the one with the labels as a CSV file, and pass that."
        )
    lines = [(name, line) for name, table in tables.items() for line in table.lines]
    has_splits = "split" in map(names.plain, first.header.values())
    if has_splits or not all(map(names.split_in, tables)):
        return first._replace(lines=[line for _, line in lines])
    last = 1 + max(column for _, line in lines for column in (*line.cells, *first.header))
    extended = [x._replace(cells=x.cells | {last: str(names.split_in(name))}) for name, x in lines]
    return first._replace(header=first.header | {last: "split"}, lines=extended)


def _split(path: Path, text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = (x for x in reader if not (separator == " " and x and x[0].startswith("#")))
    try:
        return _lines((reader.line_num, row) for row in rows)
    except csv.Error as error:
        if separator == ",":
            raise NotAList(f"{path} is not a CSV file: {error}.") from None
        return []


def _lines(rows: Iterable[tuple[int, Sequence[str]]]) -> list[Line]:
    lines = (
        Line(number, {n: x.strip() for n, x in enumerate(row) if x.strip()}, len(row) > 1)
        for number, row in rows
    )
    return [line for line in lines if line.cells]


def _json_records(path: Path, text: str) -> Iterator[tuple[int, dict[str, object]]]:
    for number, row in enumerate(text.split("\n"), 1):
        try:
            yield number, {**json.loads(row)} if row.strip() else {}
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"Line {number} of {path} is not a JSON object.") from None


def _json_list(path: Path) -> list[dict[str, object]]:
    """A list of records or of pairs, or a label for each file. Any other JSON has no records."""
    try:
        found = json.loads(path.read_bytes()) if path.stat().st_size < _MOST_BYTES_OF_JSON else []
        if isinstance(found, dict):
            found = next(iter(found.values())) if len(found) == 1 else found.items()
        return [
            x if isinstance(x, dict) else dict(zip(("file", "label"), x, strict=True))
            for x in found
        ]
    except (ValueError, TypeError, RecursionError):
        return []


def _of_records(records: Iterable[tuple[int, dict[str, object]]]) -> list[Line]:
    """The keys make the header."""
    columns: dict[str, int] = {}
    lines = []
    for number, record in records:
        texts = {
            columns.setdefault(key, len(columns)): sheets.as_cell(x) for key, x in record.items()
        }
        if cells := {column: text.strip() for column, text in texts.items() if text.strip()}:
            lines.append(Line(number, cells, has_separator=True))
    return [Line(0, {column: key for key, column in columns.items()}, True), *lines]
