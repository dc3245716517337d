"""Data sets given as a list of paths, with labels or masks."""

import collections
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

from capsjax.data import names
from capsjax.data.dataset import Dataset
from capsjax.data.readers.listing import Entry, Reading, group_of, read_listing
from capsjax.data.readers.table_columns import Columns, find_columns
from capsjax.data.readers.table_text import Line, Table, as_label, read_text
from capsjax.data.readers.walk import walk
from capsjax.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")


def read_table(path: Path, reading: Reading) -> Dataset:
    table = read_text(path)
    columns, locate = find_columns(table, reading.group), _locator(path.parent)
    entries = [_entry(table, line, columns, locate, reading.group) for line in table.lines]
    entries, notes = _in_usual_spelling(_one_for_each_file(table, entries))
    if several := [entry.path.name for entry in entries if len(entry.labels) > 1]:
        notes.append(f"{len(several):,} images have several labels, such as {several[0]}.")
    elif "label" in columns.roles and (bare := [x.path for x in entries if not x.labels]):
        raise InputError(f"{path} gives no label for {bare[0]}. Add one, or remove its line.")
    return read_listing(entries, path, reading, notes)


def _entry(
    table: Table, line: Line, columns: Columns, locate: Callable[[str], Path], group_rule: str
) -> Entry:
    where = f"Line {line.number} of {table.path}"
    cells = {role: line.cells.get(column, "") for role, column in columns.roles.items()}
    for role, text in cells.items():
        if not text and role != "label":
            raise InputError(f"{where} has no {role}. Fill it in.")
    split = names.SPLITS.get(names.plain(cells.get("split", "train")))
    if split is None:
        raise InputError(f"{where} has the split {cells['split']!r}. Use train, val or test.")
    flagged = [x for x, text in line.cells.items() if x in columns.flags and as_label(text) == "1"]
    labels = [table.header[column] for column in flagged]
    labels += filter(None, map(as_label, re.split("[|;]", cells.get("label", ""))))
    mask = locate(cells["mask"]) if "mask" in cells else None
    if "group" in cells:
        group: str | None = as_label(names.plain(cells["group"]))
    else:
        group = group_of(Path(cells["path"]), group_rule)
    return Entry(locate(cells["path"]), tuple(labels), mask, split, group)


def _one_for_each_file(table: Table, entries: Sequence[Entry]) -> list[Entry]:
    """A file that is on several lines has the labels of all of them."""
    firsts: dict[Path, Entry] = {}
    labels = collections.defaultdict[Path, list[str]](list)
    for line, entry in zip(table.lines, entries, strict=True):
        unlabelled = entry._replace(labels=())
        if firsts.setdefault(entry.path, unlabelled) != unlabelled:
            raise InputError(
                f"Line {line.number} of {table.path} contradicts an earlier line on "
                f"{entry.path.name}."
            )
        labels[entry.path] += entry.labels
    return [entry._replace(labels=tuple(labels[entry.path])) for entry in firsts.values()]


def _in_usual_spelling(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """The entries, and a note on each label that is changed by more than its spacing."""
    usual = names.spellings(label for entry in entries for label in entry.labels)
    respelled = [
        entry._replace(labels=tuple({usual[x] for x in entry.labels})) for entry in entries
    ]
    notes = [f"The label {x!r} is read as {y!r}." for x, y in usual.items() if names.tidy(x) != y]
    return respelled, notes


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
