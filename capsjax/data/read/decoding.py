"""From an index to a data set, whose cases are read once and then kept in the cache."""

import collections
import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from capsjax.data.cache import Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Scanning, Split
from capsjax.data.formats import masks, scan_files, signal_files
from capsjax.data.index import Entry, Index
from capsjax.data.read.case import CaseFiles, read_case
from capsjax.data.read.common_format import Pictures, Scans
from capsjax.data.read.mask_classes import choose_classes
from capsjax.data.read.rounds import Rounds
from capsjax.data.read.signals import Signals
from capsjax.data.reading import Reading
from capsjax.errors import InputError, Unreadable
from capsjax.messages import log
from capsjax.ragged import Ragged
from capsjax.rows import LazyArrays, Rows
from capsjax.settings.values import as_plain
from capsjax.tasks.registry import encode_texts
from capsjax.tasks.structures import Structures
from capsjax.tasks.task import Task
from capsjax.tasks.values import Values

_VERSION = 2  # Raise it whenever the same files would give other arrays.
_MANY_FILES = 1000
_SAMPLED_FOR_THE_KIND = 5


class Decoded(TypedDict):
    """What the cache holds beside the pixels and masks, which lie end to end.

    Attributes:
        kept: the numbers of the entries that could be read.
        sides, spacings: those of their files.
        shape: that of every image, or else its channels alone.
        structures: the fields of the task, if there are masks.
    """

    kept: list[int]
    sides: list[Sequence[int]]
    spacings: list[Sequence[float]]
    shape: Sequence[int]
    scanning: Sequence[Any]
    structures: dict[str, Any] | None
    notes: list[str]


def read_index(index: Index, root: Path, source: Path, reading: Reading) -> Dataset:
    """Files are named from `root` down. `source` loads the data again."""
    if not index.entries:
        raise InputError("\n  ".join([f"{source} has no whole case.", *index.faults[:10]]))
    arrays, decoded = _from_the_cache(index, source, reading)
    entries = [index.entries[number] for number in decoded["kept"]]
    scanning, sides = Scanning(*as_plain(decoded["scanning"])), decoded["sides"]
    images: LazyArrays
    if len(shape := decoded["shape"]) > 1:
        images = Rows.of(arrays["images"].reshape(-1, *shape))
    else:
        images = Ragged.end_to_end(arrays["images"], [(*x, *shape) for x in sides])
    task: Task
    if decoded["structures"]:
        task = Structures(**as_plain(decoded["structures"]))
        whole = Split(images, Ragged.end_to_end(arrays["masks"], sides))
        if scanning.modalities:
            whole = dataclasses.replace(whole, spacings=np.array(decoded["spacings"]))
    elif index.target_names:
        task = Values(index.target_names)
        whole = Split(images, np.array([entry.targets for entry in entries], float))
    else:
        task, labels = encode_texts([entry.labels for entry in entries])
        whole = Split(images, labels)
    whole = dataclasses.replace(
        whole,
        groups=_groups_of(entries, arrays["files"]),
        files=np.array(arrays["files"]),
        paths=np.array([x.name.removeprefix(f"{root}{os.sep}") for x in entries], object),
        entries=np.fromiter(entries, object),
    )
    places = np.array([entry.split for entry in entries])
    return Dataset(
        {str(name): whole.take(np.flatnonzero(places == name)) for name in np.unique(places)},
        task,
        str(source),
        (*index.notes, *decoded["notes"]),
        resizes=isinstance(whole.images, Rows) and not scanning.modalities,
        account=tuple(dict.fromkeys(index.account)),
        sizes=tuple((*x, n) for x, n in collections.Counter(map(tuple, sides)).most_common()),
        scanning=scanning,
        grouped_by=index.grouped_by,
    )


def _groups_of(entries: Sequence[Entry], digests: np.ndarray) -> np.ndarray | None:
    """A case that has none is a group by itself."""
    if all(entry.group is None for entry in entries):
        return None
    return np.array([x.group or f"file {y:016x}" for x, y in zip(entries, digests, strict=True)])


def _from_the_cache(
    index: Index, source: Path, reading: Reading
) -> tuple[dict[str, np.ndarray], Decoded]:
    kind, has_masks = _kind_of(index.entries, reading), bool(index.entries[0].masks)

    @functools.cache  # A table's lines share their file.
    def stamps(path: Path) -> list[object]:
        return [str(path), *map(stamp, (kind is Scans and scan_files.files_of(path)) or [path])]

    def decode(store: Store) -> Decoded:
        if (count := len(index.entries)) >= _MANY_FILES:
            log.info(f"Decoding {count:,} cases. The next command will find them in the cache.")
        return _decode(kind(index, reading, keeps_sizes=has_masks), index, reading, store)

    unused: dict[str, Any] = {"group": "", "target": "", "model": reading.model.scanning}
    unused |= {"image_size": None, "spacing": ()} if has_masks else {}
    identity = str(source), kind.__name__, has_masks, reading.with_flags(unused)
    files = [[*map(stamps, entry.paths), entry.structures, entry.name] for entry in index.entries]
    return decode_once(identity, (_VERSION, files, index.faults, index.declared), decode)


def _decode(
    cases: Pictures | Scans | Signals, index: Index, reading: Reading, store: Store
) -> Decoded:
    rounds, form, classes = cases.rounds, cases.form, None
    pixels = sum(math.prod(form.sides or files.sides) for files in rounds.files)
    store.require_room(pixels * (form.channels * cases.dtype.itemsize + (not form.sides)))
    if index.entries[0].masks:
        classes = choose_classes(lambda: _all_marks(rounds), reading, index)

    sides: list[Sequence[int]] = []

    def read(files: CaseFiles) -> dict[str, np.ndarray | None]:
        case = read_case(files, form, classes)
        image = cases.in_one_type(files, case.pixels)
        sides.append(files.sides if form.sides else image.shape[:-1])
        return {"images": image, "masks": case.mask, "files": np.array(files.digest())}

    for arrays in rounds.each("Decoding", read):
        for name, array in arrays.items():
            if array is not None:
                store.extend(name, array.ravel())
    rounds.require_no_failures()
    left = {label for files in rounds.files for label in files.entry.labels}
    if lost := sorted({label for entry in index.entries for label in entry.labels} - left):
        raise InputError(f"Class {lost[0]!r} has no readable image. Add some, or remove the class.")
    return Decoded(
        kept=list(rounds.kept),
        sides=sides,
        spacings=[files.spacing_in(form.scanning) for files in rounds.files],
        shape=(*form.sides, form.channels),
        scanning=form.scanning,
        structures=dataclasses.asdict(classes.task) if classes else None,
        notes=[*cases.notes, *(classes.notes if classes else ()), *rounds.skipped],
    )


def _all_marks(rounds: Rounds[Any]) -> Iterator[masks.Marks]:
    for files in rounds.each("Reading masks", lambda files: files):
        with contextlib.suppress(Unreadable):  # It is named when it is read again.
            yield from map(files.marks, files.entry.masks)


def _kind_of(entries: Sequence[Entry], reading: Reading) -> type[Pictures | Scans | Signals]:
    """A list that names the slices of a series one by one is of images."""
    sample = [x.path for x in entries[:: max(len(entries) // _SAMPLED_FOR_THE_KIND, 1)]]
    if entries[0].row or all(signal_files.is_named_as_a_signal(x.name) for x in sample):
        return Signals
    if any(map(scan_files.is_scan, sample)):
        scan_files.require_libraries()
    are_volumes = reading.axes != 2 and 2 * sum(map(scan_files.is_volume, sample)) > len(sample)
    return Scans if are_volumes else Pictures
