"""The index of files that have a signal on each line."""

import collections
import contextlib
from collections.abc import Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find import list_index, signal_sheets
from capsjax.data.find.folder_lists import apart_from_crowds
from capsjax.data.find.list_text import Line, ListFile, NotAList
from capsjax.data.find.signal_tables import SignalTable, read_stack, read_ts
from capsjax.data.find.tree import Tree
from capsjax.data.find.walk import walk
from capsjax.data.formats import signal_files
from capsjax.data.index import Entry, Index
from capsjax.data.reading import Reading, choices, flags
from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.tasks.numbers import Told

_SUFFIXES = (".ts", ".tsv", ".csv", ".txt")  # Of one data set in several, the first is read.
_PLACE = -1  # The column that stands for a list's paths.


def is_a_table(path: Path, axes: int | None) -> bool:
    if (suffix := path.suffix.lower()) not in _SUFFIXES or axes not in (None, 1):
        return False
    return suffix == ".ts" or signal_sheets.has_signals(path, is_sure=axes == 1)


def with_its_other_splits(path: Path) -> list[Path]:
    """The archives have NAME_TEST beside NAME_TRAIN."""
    test = path.with_stem(f"{path.stem.removesuffix('_TRAIN')}_TEST")
    return [path, test] if path.stem.endswith("_TRAIN") and test.is_file() else [path]


def tables_in(tree: Tree, axes: int | None) -> list[Path]:
    """Those of any data set, among a folder's other files."""
    found = []
    for file in apart_from_crowds(tree.others):
        with contextlib.suppress(NotAList):  # Such as notes in another encoding.
            found += [file.path] if is_a_table(file.path, axes) else []
    return found


def of_one_set(tables: Sequence[Path], root: Path) -> list[Path]:
    """It has a file for each split, or just one. Of several, it is the one named as the folder."""
    sets = collections.defaultdict[tuple[Path, str, str], list[Path]](list)
    for path in tables:
        name = names.letters("".join(x for x in _parts(path) if x not in names.SPLITS))
        sets[path.parent, name, path.suffix.lower()].append(path)
    best = {}
    for key in sorted(sets, key=lambda x: (len(sets[x]), -_SUFFIXES.index(x[2]))):
        best[key[:2]] = sets[key]
    found = [x for (_, name), x in best.items() if name == names.letters(root.name)]
    if len(found := found or list(best.values())) > 1:
        readings = {flags(data=str(max(paths))): "" for paths in found}
        raise choices(f"{root} holds several sets of signals.", readings)
    return found[0]


def index_of_tables(paths: Sequence[Path], reading: Reading) -> Index:
    tables = {path: _read(path, reading.label, bool(reading.axes)) for path in paths}
    unlabelled = [x for x in paths if not tables[x].header]
    if len(unlabelled) == len(paths):
        raise InputError(f"{paths[0]} has signals, and no labels. Add a column of them.")
    splits = {x: (len(paths) > 1 and names.split_in(*_parts(x)[::-1])) or "train" for x in paths}
    parts = [_index_of(x, tables[x], reading, splits[x]) for x in paths if x not in unlabelled]
    whole = list_index.tidied(list_index.joined(parts), reading)._replace(told=parts[0].told)
    if unlabelled:
        whole.notes.append(
            f"Left out, for lack of labels: {abridged([x.name for x in unlabelled])}."
        )
    entries = whole.entries
    for heading, by_place in whole.identities.items():
        entries = [x._replace(group=by_place.get(x.path)) for x in entries]
        whole = whole._replace(grouped_by=f"the column {heading!r}")
    rows = {_place(path, row.line): (path, row) for path in paths for row in tables[path].rows}
    entries = [x._replace(path=rows[x.path][0], row=rows[x.path][1]) for x in entries]
    return whole._replace(entries=entries, identities={})


def index_to_predict(paths: Sequence[Path], asked: str, length: int, channels: int) -> Index:
    """For a model that was trained on signals of this `length`, or with 0, of several."""
    index = Index([], [], [])
    for path in (x for named in paths for x in _inside(named)):
        table = None
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            table = _read(path, asked, True, length)
        elif _is_a_stack(path, channels):
            table = read_stack(path)
        index.entries.extend([Entry(path, row=x) for x in table.rows] if table else [Entry(path)])
    return index


def _inside(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = walk(path).files
    found = [x for x in files if signal_files.is_named_as_a_signal(x.name)]
    if not (found := found or [x for x in files if is_a_table(x, 1)]):
        raise InputError(f"{path} holds no signals: no .wav or .npy files, and no tables of them.")
    return found


def _is_a_stack(path: Path, channels: int) -> bool:
    if path.suffix.lower() != ".npy":
        return False
    try:
        shape = signal_files.read_array(path).shape
    except InputError:  # It is named when it is read.
        return False
    return len(shape) == 3 or (len(shape) == 2 and channels == 1 < min(shape[0], shape[1] // 8 + 1))


def _read(path: Path, asked: str, is_sure: bool, length: int | None = None) -> SignalTable:
    if path.suffix.lower() != ".ts":
        return signal_sheets.read_sheet(path, asked, is_sure, length)
    if not (table := read_ts(path)).rows:
        raise InputError(f"{path} has no signals below its line @data.")
    return table


def _index_of(path: Path, table: SignalTable, reading: Reading, split: str) -> Index:
    """The other columns are read as those of a list of images are."""
    if table.told is not Told.NOTHING:  # It has one column, whatever a flag calls it.
        told = Told.VALUES if reading.told is Told.VALUES else table.told
        reading = reading._replace(label="", target="", model=reading.model._replace(told=told))
    each = zip(table.rows, table.cells, strict=True)
    lines = [Line(row.line, cells | {_PLACE: str(row.line)}, True) for row, cells in each]
    listed = ListFile(path, table.header, lines, [_PLACE])
    index = list_index.index_of_places(listed, lambda x: _place(path, x), reading, split)
    return index._replace(account=[table.account, *index.account], told=reading.told)


def _place(path: Path, line: int | str) -> Path:
    return Path(f"{path}:{line}")


def _parts(path: Path) -> list[str]:
    return "".join(x if x.isalnum() else " " for x in names.plain(path.stem)).split()
