"""From a list of labelled files, however it was made, to a decoded data set."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from capsjax.data import digests, names, pictures
from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Split
from capsjax.errors import InputError
from capsjax.messages import hides_bars
from capsjax.rows import Rows
from capsjax.tasks.kinds import masks, multi_label, one_label
from capsjax.tasks.task import Labels, Task

_LONGEST_SIDE_UNASKED = 256


class Reading(NamedTuple):
    """How to read data: the `data` keys of a config. `image_size` may also be (height, width)."""

    image_size: int | tuple[int, ...] | None = None
    channels: int | None = None
    group: str = ""
    skip_unreadable: bool = False
    decoding: pictures.Decoding = pictures.Decoding.DRAFT

    def shape(self, height: int, width: int, channels: int) -> tuple[int, ...]:
        """What images of this shape become. A single number sets the longer side."""
        size = self.image_size or (height, width)
        if isinstance(size, int):
            size = tuple(max(round(x * size / max(height, width)), 1) for x in (height, width))
        return (*size, self.channels or channels)


class Entry(NamedTuple):
    path: Path
    labels: tuple[str, ...] = ()
    mask: Path | None = None
    split: str = "train"
    group: str | None = None


def group_of(relative: Path, rule: str) -> str | None:
    """An image's group by its path: its "folder", or what a regular expression finds."""
    if rule in ("", "none"):
        return None
    if rule == "folder":
        return relative.parent.name
    try:
        found = re.search(rule, relative.as_posix())
    except re.error:
        found = None
    if not found:
        raise InputError(
            f"--group={rule} names no column, and finds nothing in {relative}. Give a column of "
            r"the list, the word folder, or a regular expression such as 'patient\d+'."
        )
    return found[1 if found.re.groups else 0]


def read_listing(
    entries: Sequence[Entry], source: Path, reading: Reading, notes: Sequence[str]
) -> Dataset:
    files = [(str(x), stamp(x)) for entry in entries for x in (entry.path, entry.mask) if x]
    identity: tuple[object, ...] = (
        str(source),
        reading.image_size,
        reading.channels,
        reading.skip_unreadable,
    )
    if reading.decoding != pictures.Decoding.DRAFT:
        identity += (reading.decoding.value,)
    arrays, facts = decode_once(identity, files, functools.partial(_decode, entries, reading))
    entries, notes = [entries[number] for number in facts["kept"]], [*notes, *facts["notes"]]
    task, class_names, labels = _labels(entries, arrays.get("masks"))
    for one, other in names.look_alikes(class_names):
        notes.append(f"{one!r} and {other!r} are read as two classes. If they are one, respell it.")
    if "masks" in arrays:
        notes.append("Whatever is not zero in a mask is foreground.")
    grouped = entries[0].group is not None
    groups = np.array([entry.group for entry in entries]) if grouped else None
    if grouped:
        notes.append(
            f"The images of each of {len({x.group for x in entries}):,} groups stay together."
        )
    whole = Split(Rows.of(arrays["images"]), labels, groups, np.array(arrays["files"]))
    places = np.array([entry.split for entry in entries])
    splits = {str(name): whole.take(np.flatnonzero(places == name)) for name in np.unique(places)}
    return Dataset(
        splits,
        task,
        class_names,
        str(source),
        tuple(notes),
        resizes=True,
        decoding=reading.decoding,
    )


def _labels(
    entries: Sequence[Entry], decoded_masks: np.ndarray | None
) -> tuple[Task, tuple[str, ...], Labels]:
    if decoded_masks is not None:
        return masks.TASK, masks.CLASS_NAMES, Rows.of(decoded_masks)
    class_names = names.in_order(label for entry in entries for label in entry.labels)
    number = {name: number for number, name in enumerate(class_names)}
    if all(len(entry.labels) == 1 for entry in entries):
        numbers = np.array([number[entry.labels[0]] for entry in entries], np.int32)
        return one_label.TASK, class_names, numbers
    present = np.zeros((len(entries), len(class_names)), bool)
    for row, entry in zip(present, entries, strict=True):
        row[[number[label] for label in entry.labels]] = True
    return multi_label.TASK, class_names, present


def _decode(entries: Sequence[Entry], reading: Reading, store: Store) -> Facts:
    headers, failures = {}, []
    for number, entry in enumerate(entries):
        try:
            headers[number] = _header(entry, reading.decoding)
        except pictures.Unreadable as error:
            failures.append(str(error))
    if not headers:
        raise pictures.unreadable_error(failures)
    shape, dtype, notes = _choose_shape(list(headers.values()), reading)
    store.require_room(len(headers) * int(np.prod(shape)) * dtype.itemsize)
    whole_numbers = next((entries[n].path for n, x in headers.items() if x.dtype.kind == "u"), None)
    kept = []
    for number in tqdm(headers, "Decoding", unit=" images", disable=hides_bars(), leave=False):
        path, mask = entries[number].path, entries[number].mask
        try:
            pixels = pictures.read_picture(path, shape, reading.decoding)
            if whole_numbers and reading.decoding != pictures.Decoding.EXACT:
                _require_unit_range(pixels, path, whole_numbers)
            rows = {"images": pictures.deepen(pixels, dtype)}
            rows |= {"masks": pictures.read_mask(mask, shape[:2])} if mask else {}
        except pictures.Unreadable as error:
            failures.append(str(error))
            continue
        for name, row in rows.items():
            store.append(name, row)
        store.append("files", np.array(digests.of_file(path)))
        kept.append(number)
    if failures and not (reading.skip_unreadable and kept):
        raise pictures.unreadable_error(sorted(failures))
    left = {label for number in kept for label in entries[number].labels}
    if lost := sorted({label for entry in entries for label in entry.labels} - left):
        raise InputError(f"Class {lost[0]!r} has no readable image. Add some, or remove the class.")
    return {"kept": kept, "notes": notes + [f"Skipped {reason}" for reason in sorted(failures)]}


def _header(entry: Entry, decoding: pictures.Decoding) -> pictures.Header:
    header = pictures.read_header(entry.path, decoding)
    if entry.mask and (size := pictures.read_header(entry.mask)[:2]) != header[:2]:
        raise pictures.Unreadable(f"{entry.mask}: its size is {size}, and its image's {header[:2]}")
    return header


def _require_unit_range(pixels: pictures.Picture, path: Path, other: Path) -> None:
    """Files of 8 or 16 bits become 0 to 1, and floats on a larger scale would drown them."""
    if pixels.dtype.kind == "f" and (pixels.min() < -0.5 or pixels.max() > 1.5):
        raise pictures.Unreadable(
            f"{path}: it runs from {pixels.min():g} to {pixels.max():g}, and among 8-bit or 16-bit "
            f"files such as {other.name} it must run from 0 to 1. Save all images in one type"
        )


def _choose_shape(
    headers: Sequence[pictures.Header], reading: Reading
) -> tuple[tuple[int, ...], np.dtype, list[str]]:
    """The median size, and as many channels and as much depth as any image has."""
    heights, widths, channels, dtypes = zip(*headers, strict=True)
    height, width = int(np.median(heights)), int(np.median(widths))
    if not reading.image_size and max(height, width) > _LONGEST_SIDE_UNASKED:
        reading = reading._replace(image_size=_LONGEST_SIDE_UNASKED)
    shape = reading.shape(height, width, max(channels))
    resized = sum(header[:2] != shape[:2] for header in headers)
    notes = [f"{resized:,} images are resized to {shape[0]}×{shape[1]}."] if resized else []
    return shape, np.result_type(*set(dtypes)), notes
