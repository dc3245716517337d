"""Lists of paths and labels, as people and spreadsheets save them."""

import collections
import csv
import functools
import io
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import webencodings

from capsjax.data import names, pictures
from capsjax.data.dataset import Dataset
from capsjax.data.listing import Entry, Reading, group_of, read_listing
from capsjax.data.walk import walk
from capsjax.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")

_HEADINGS = {
    "mask": ("mask", "masks", "maskpath", "maskfile"),
    "label": ("label", "labels", "class", "classes", "classname", "category", "target", "tags"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
    "split": ("split", "set", "subset"),
}
# A line's number, and its cells by column. Empty ones are left out, so a wide line costs no other.
Cells = dict[int, str]
Line = tuple[int, Cells]


def read_table(path: Path, reading: Reading) -> Dataset:
    header, lines = _read_lines(path)
    columns = _find_columns(path, header, lines, reading.group)
    has_labels = {"label", "mask"} & columns.keys()
    flags = set() if has_labels else _flag_columns(path, header, lines, columns)
    locate, entries = _locator(path.parent), dict[Path, Entry]()
    labels_of = collections.defaultdict[Path, list[str]](list)
    for number, cells in lines:
        cell = {role: cells.get(column, "") for role, column in columns.items()}
        if empty := [role for role in cell if not cell[role] and role != "label"]:
            raise InputError(f"Line {number} of {path} has no {empty[0]}. Fill it in.")
        if (split := names.SPLITS.get(names.plain(cell.get("split", "train")))) is None:
            raise InputError(
                f"Line {number} of {path} has the split {cell['split']!r}. Use train, val or test."
            )
        labels = [header[x] for x, text in cells.items() if x in flags and _label(text) == "1"]
        labels += filter(None, map(_label, re.split("[|;]", cell.get("label", ""))))
        file, mask = locate(cell["path"]), locate(cell["mask"]) if "mask" in cell else None
        group = _label(names.plain(cell.get("group", ""))) or group_of(
            Path(cell["path"]), reading.group
        )
        before = entries.setdefault(file, Entry(file, (), mask, split, group))
        if before[2:] != (mask, split, group):
            raise InputError(f"Line {number} of {path} contradicts an earlier line on {file.name}.")
        labels_of[file] += labels
    usual = names.spellings(label for labels in labels_of.values() for label in labels)
    listed = [
        x._replace(labels=tuple({usual[y] for y in labels_of[x.path]})) for x in entries.values()
    ]
    notes = [f"The label {x!r} is read as {y!r}." for x, y in usual.items() if names.tidy(x) != y]
    if several := [entry.path.name for entry in listed if len(entry.labels) > 1]:
        notes.append(f"{len(several):,} images have several labels, such as {several[0]}.")
    elif "label" in columns and (bare := [entry.path for entry in listed if not entry.labels]):
        raise InputError(f"{path} gives no label for {bare[0]}. Add one, or remove its line.")
    return read_listing(listed, path, reading, notes)


def _read_lines(path: Path) -> tuple[Cells, list[Line]]:
    """The header, which is the row above the first that names an image, and the rows from there."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
        readings = [list(_rows(text, separator)) for separator in ",;\t|"]
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None

    rows = max(readings, key=lambda rows: sum(x.is_an_entry for x in rows))
    rows = [row for row in rows if row.names_an_image or len(row.cells) > 1]
    if (first := next((n for n, row in enumerate(rows) if row.is_an_entry), None)) is None:
        raise InputError(
            f"{path} lists no images with labels. Each line needs a path with its extension and "
            "a label, separated by a comma, a semicolon or a tab."
        )
    header = rows[first - 1].cells if first else {}
    return header, [(row.number, row.cells) for row in rows[first:] if row.cells != header]


class _Row(NamedTuple):
    number: int
    cells: Cells
    names_an_image: bool
    is_an_entry: bool  # It names an image, and has a separator.


def _rows(text: str, separator: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if cells := {column: cell.strip() for column, cell in enumerate(row) if cell.strip()}:
            named = any(map(pictures.is_picture, cells.values()))
            yield _Row(reader.line_num, cells, named, named and len(row) > 1)


def _find_columns(path: Path, header: Cells, lines: Sequence[Line], group: str) -> dict[str, int]:
    def letters(heading: str) -> str:
        return re.sub(r"[\W_]", "", names.plain(heading))

    headings = _HEADINGS | ({"group": (letters(group),)} if group else {})
    columns: dict[str, int] = {}
    for role, known in headings.items():
        found = [column for column, name in header.items() if letters(name) in known]
        if len(found) > 1:
            both = " and ".join(repr(header[column]) for column in found)
            raise InputError(f"{path} has several {role} columns: {both}. Keep one.")
        columns |= {role: found[0]} if found else {}
    files = [n for n, cell in lines[0][1].items() if pictures.is_picture(cell)]
    if "label" in columns and columns["label"] in files:
        columns["mask"] = columns.pop("label")
    if not (files := [column for column in files if column != columns.get("mask")]):
        raise InputError(f"{path} lists masks, and no images. Add a column of their paths.")
    columns["path"] = files[0]
    rest = _other_columns(header, lines, columns)
    if not {"label", "mask"} & columns.keys() and len(rest) == 1:
        columns["mask" if rest[0] in files else "label"] = rest[0]
    if header and (unheaded := [x for x in rest if x > columns["path"] and x not in header]):
        number = next(number for number, cells in lines if unheaded[0] in cells)
        raise InputError(
            f"Line {number} of {path} has more cells than the header. Put quotes around a cell "
            "that holds the separator, and join several labels with |."
        )
    return columns


def _other_columns(header: Cells, lines: Sequence[Line], columns: dict[str, int]) -> list[int]:
    """Those with content, except the known ones and the row numbers that pandas writes."""
    rest = sorted({column for _, cells in lines for column in cells} - set(columns.values()))
    return [x for x in rest if x in header or x > columns["path"] or not header]


def _flag_columns(
    path: Path, header: Cells, lines: Sequence[Line], columns: dict[str, int]
) -> set[int]:
    """With no label column, each class has a column of zeros and ones."""
    rest = _other_columns(header, lines, columns)
    others = {
        x for _, cells in lines for x, text in cells.items() if _label(text) not in ("0", "1")
    }
    flags = (set(rest) & header.keys()) - others
    if len(flags) < 2:
        raise InputError(f"It is not clear which column of {path} has the labels. Head it label.")
    return flags


def _label(cell: str) -> str:
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell.strip())  # Spreadsheets write 1 as 1.0.


def _locator(folder: Path) -> Callable[[str], Path]:
    """Finds a listed file despite Windows' slashes and letter case, or by its name alone."""

    @functools.cache
    def index() -> dict[str, set[Path]]:
        found = collections.defaultdict(set)
        for file in walk(folder).files:
            for key in (file.relative_to(folder).as_posix(), file.name):
                found[names.plain(key)].add(file)
        return found

    def locate(text: str) -> Path:
        if (file := folder / text).exists():
            return file
        text = PureWindowsPath(text).as_posix()
        matches = index().get(names.plain(text), set())
        return next(iter(matches)) if len(matches) == 1 else folder / text

    return locate
