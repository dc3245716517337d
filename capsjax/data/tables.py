"""Lists of paths and labels, as people and spreadsheets save them."""

import collections
import csv
import functools
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

import webencodings

from capsjax.data import names, pictures
from capsjax.data.dataset import Dataset
from capsjax.data.listing import Entry, Reading, group_of, read_listing
from capsjax.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")

_HEADINGS = {
    "mask": ("mask", "masks", "maskpath", "maskfile"),
    "label": ("label", "labels", "class", "classes", "classname", "category", "target", "tags"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
    "split": ("split", "set", "subset"),
}
Line = tuple[int, list[str]]


def read_table(path: Path, reading: Reading) -> Dataset:
    header, lines = _read_lines(path)
    columns = _find_columns(path, header, lines, reading.group)
    flags = (
        [] if {"label", "mask"} & columns.keys() else _flag_columns(path, header, lines, columns)
    )
    locate, entries = _locator(path.parent), dict[Path, Entry]()
    for number, cells in lines:
        cell = {role: cells[column] for role, column in columns.items()}
        if empty := [role for role in cell if not cell[role] and role != "label"]:
            raise InputError(f"Line {number} of {path} has no {empty[0]}. Fill it in.")
        if (split := names.SPLITS.get(names.plain(cell.get("split", "train")))) is None:
            raise InputError(
                f"Line {number} of {path} has the split {cell['split']!r}. Use train, val or test."
            )
        labels = [header[column] for column in flags if _label(cells[column]) == "1"]
        labels += filter(None, map(_label, re.split("[|;]", cell.get("label", ""))))
        file, mask = locate(cell["path"]), locate(cell["mask"]) if "mask" in cell else None
        group = _label(names.plain(cell.get("group", ""))) or group_of(
            Path(cell["path"]), reading.group
        )
        before = entries.get(file, Entry(file, (), mask, split, group))
        if before[2:] != (mask, split, group):
            raise InputError(f"Line {number} of {path} contradicts an earlier line on {file.name}.")
        entries[file] = before._replace(labels=(*before.labels, *labels))
    usual = names.spellings(label for entry in entries.values() for label in entry.labels)
    listed = [x._replace(labels=tuple({usual[y] for y in x.labels})) for x in entries.values()]
    notes = [f"The label {x!r} is read as {y!r}." for x, y in usual.items() if names.tidy(x) != y]
    if several := [entry.path.name for entry in listed if len(entry.labels) > 1]:
        notes.append(f"{len(several):,} images have several labels, such as {several[0]}.")
    elif "label" in columns and (bare := [entry.path for entry in listed if not entry.labels]):
        raise InputError(f"{path} gives no label for {bare[0]}. Add one, or remove its line.")
    return read_listing(listed, path, reading, notes)


def _read_lines(path: Path) -> tuple[list[str], list[Line]]:
    """The header, which is the row above the first that names an image, and the rows from there."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
        readings = [_rows(text, separator) for separator in ",;\t|"]
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None

    def names_an_image(line: Line) -> bool:
        return any(map(pictures.is_picture, line[1]))

    rows = max(readings, key=lambda rows: sum(len(x[1]) > 1 and names_an_image(x) for x in rows))
    rows = [line for line in rows if names_an_image(line) or sum(map(bool, line[1])) > 1]
    first = next((n for n, x in enumerate(rows) if len(x[1]) > 1 and names_an_image(x)), None)
    if first is None:
        raise InputError(
            f"{path} lists no images with labels. Each line needs a path with its extension and "
            "a label, separated by a comma, a semicolon or a tab."
        )
    width = max(len(cells) for _, cells in rows)
    rows = [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
    header = rows[first - 1][1] if first else [""] * width
    return header, [line for line in rows[first:] if line[1] != header]


def _rows(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]


def _find_columns(
    path: Path, header: Sequence[str], lines: Sequence[Line], group: str
) -> dict[str, int]:
    def letters(heading: str) -> str:
        return re.sub(r"[\W_]", "", names.plain(heading))

    headings = _HEADINGS | ({"group": (letters(group),)} if group else {})
    columns: dict[str, int] = {}
    for role, known in headings.items():
        found = [column for column, name in enumerate(header) if name and letters(name) in known]
        if len(found) > 1:
            both = " and ".join(repr(header[column]) for column in found)
            raise InputError(f"{path} has several {role} columns: {both}. Keep one.")
        columns |= {role: found[0]} if found else {}
    files = [n for n, cell in enumerate(lines[0][1]) if pictures.is_picture(cell)]
    if "label" in columns and columns["label"] in files:
        columns["mask"] = columns.pop("label")
    if not (files := [column for column in files if column != columns.get("mask")]):
        raise InputError(f"{path} lists masks, and no images. Add a column of their paths.")
    columns["path"] = files[0]
    rest = _other_columns(header, lines, columns)
    if not {"label", "mask"} & columns.keys() and len(rest) == 1:
        columns["mask" if rest[0] in files else "label"] = rest[0]
    if any(header) and (unheaded := [x for x in rest if x > columns["path"] and not header[x]]):
        number = next(number for number, cells in lines if cells[unheaded[0]])
        raise InputError(
            f"Line {number} of {path} has more cells than the header. Put quotes around a cell "
            "that holds the separator, and join several labels with |."
        )
    return columns


def _other_columns(
    header: Sequence[str], lines: Sequence[Line], columns: dict[str, int]
) -> list[int]:
    """Those with content, except the known ones and the row numbers that pandas writes."""
    rest = [x for x in range(len(header)) if x not in columns.values()]
    rest = [x for x in rest if header[x] or x > columns["path"] or not any(header)]
    return [x for x in rest if any(cells[x] for _, cells in lines)]


def _flag_columns(
    path: Path, header: Sequence[str], lines: Sequence[Line], columns: dict[str, int]
) -> list[int]:
    """With no label column, each class has a column of zeros and ones."""
    rest = _other_columns(header, lines, columns)
    flags = [x for x in rest if header[x] and {_label(y[x]) for _, y in lines} <= {"", "0", "1"}]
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
        for file in pictures.files_under(folder):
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
