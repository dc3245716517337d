"""From a list of labelled files, however it was made, to a decoded data set."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from capsjax.cases import Cases
from capsjax.data import names
from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Scanning, Split
from capsjax.data.readers.decoding import images, structures, volumes
from capsjax.data.readers.reading import Entry, Layout, Reading
from capsjax.data.scans import files as scans
from capsjax.errors import InputError
from capsjax.messages import counted, log
from capsjax.rows import Rows
from capsjax.tasks.kinds import masks, multi_label, one_label
from capsjax.tasks.kinds.structures import TASK as STRUCTURES
from capsjax.tasks.task import Labels, Task

_MANY_FILES = 1000
_SAMPLED_FOR_THE_KIND = 5


def read_listing(layout: Layout, root: Path, source: Path, reading: Reading) -> Dataset:
    """Files are named from `root` down. `source` loads the data again."""
    arrays, facts = _decoded(layout, source, reading)
    entries = [layout.entries[number] for number in facts["kept"]]
    notes = layout.notes + facts["notes"]
    task, class_names, labels = _labels(entries, arrays, facts)
    for one, other in names.look_alikes(class_names):
        notes.append(f"{one!r} and {other!r} are read as two classes. If they are one, respell it.")
    if several := [entry.path.name for entry in entries if len(entry.masks) > 1]:
        notes.append(
            f"Several masks are joined for {counted(len(several), 'image')}, such as {several[0]}."
        )
    grouped = entries[0].group is not None
    groups = np.array([entry.group for entry in entries]) if grouped else None
    if grouped:
        notes.append(
            f"The images of each of {len({x.group for x in entries}):,} groups stay together."
        )
    paths = np.array([str(x.path).removeprefix(f"{root}{os.sep}") for x in entries], object)
    stored = arrays["images"]
    pixels = Cases.end_to_end(stored, facts["shapes"]) if task.is_patched else Rows.of(stored)
    spacings = np.array(facts["spacings"]) if "spacings" in facts else None
    whole = Split(pixels, labels, groups, np.array(arrays["files"]), paths=paths, spacings=spacings)
    places = np.array([entry.split for entry in entries])
    splits = {str(name): whole.take(np.flatnonzero(places == name)) for name in np.unique(places)}
    modalities = tuple(facts.get("modalities", ()))
    return Dataset(
        splits,
        task,
        class_names,
        str(source),
        tuple(notes),
        resizes=not (task.is_patched or modalities),
        decoding=reading.decoding,
        account=tuple(dict.fromkeys(layout.account)),
        sizes=tuple(map(tuple, facts["sizes"])),
        mask_values=tuple(facts.get("values", ())),
        scanning=Scanning(modalities, layout.declared.contrasts, tuple(facts.get("spacing", ()))),
    )


def _decoded(layout: Layout, source: Path, reading: Reading) -> tuple[dict[str, np.ndarray], Facts]:
    entries = layout.entries
    if not entries:
        raise InputError("\n  ".join([f"{source} has no whole case.", *layout.faults[:10]]))
    are_volumes, has_masks = _are_volumes(entries, reading), bool(entries[0].masks)
    decoder: Callable[[Layout, Reading, Store], Facts]
    if are_volumes:
        decoder = structures.decode_volumes if has_masks else volumes.decode
    else:
        keeps_sizes = has_masks and reading.asks_for_structures
        decoder = structures.decode_pictures if keeps_sizes else images.decode

    def decode(store: Store) -> Facts:
        if len(entries) >= _MANY_FILES:
            log.info(
                f"Decoding {len(entries):,} images. The next command will find them in the cache."
            )
        return decoder(layout, reading, store)

    def stamps(path: Path) -> list[object]:
        return [str(path), *map(stamp, (are_volumes and scans.files_of(path)) or [path])]

    unused = {"group": "", "find_copies": True, "wants_masks": True, "wants_structures": False}
    identity = (str(source), decoder.__name__, reading.with_said(unused))
    files = [list(map(stamps, entry.paths)) for entry in entries]
    return decode_once(identity, (files, layout.faults, layout.declared), decode)


def _are_volumes(entries: Sequence[Entry], reading: Reading) -> bool:
    """A list that names the slices of a series one by one is of images."""
    sample = [x.path for x in entries[:: max(len(entries) // _SAMPLED_FOR_THE_KIND, 1)]]
    if any(map(scans.is_scan, sample)):
        scans.require_libraries()
    if reading.axes == 2:
        return False
    return 2 * sum(bool(scans.files_of(path)) for path in sample) > len(sample)


def _labels(
    entries: Sequence[Entry], arrays: Mapping[str, np.ndarray], facts: Facts
) -> tuple[Task, tuple[str, ...], Labels]:
    if "shapes" in facts:
        sides = [shape[:-1] for shape in facts["shapes"]]
        return STRUCTURES, tuple(facts["class_names"]), Cases.end_to_end(arrays["masks"], sides)
    if "masks" in arrays:
        return masks.TASK, masks.CLASS_NAMES, Rows.of(arrays["masks"])
    class_names = names.in_order(label for entry in entries for label in entry.labels)
    number = {name: number for number, name in enumerate(class_names)}
    if all(len(entry.labels) == 1 for entry in entries):
        numbers = np.array([number[entry.labels[0]] for entry in entries], np.int32)
        return one_label.TASK, class_names, numbers
    present = np.zeros((len(entries), len(class_names)), bool)
    for row, entry in zip(present, entries, strict=True):
        row[[number[label] for label in entry.labels]] = True
    return multi_label.TASK, class_names, present
