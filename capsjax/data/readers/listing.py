"""From a list of labelled files, however it was made, to a decoded data set."""

import collections
import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from capsjax.data import digests, masks, names, pictures
from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Split
from capsjax.data.readers.reading import Entry, Layout, Reading
from capsjax.errors import InputError
from capsjax.messages import counted, hides_bars, log
from capsjax.rows import Rows
from capsjax.tasks.kinds import masks as mask_task
from capsjax.tasks.kinds import multi_label, one_label
from capsjax.tasks.task import Labels, Task

T = TypeVar("T")

_LONGEST_SIDE_UNASKED = 256
_MANY_FILES = 1000


def read_listing(layout: Layout, root: Path, source: Path, reading: Reading) -> Dataset:
    """Files are named from `root` down. `source` loads the data again."""
    entries = layout.entries
    files = [[(str(x), stamp(x)) for x in (entry.path, *entry.masks)] for entry in entries]
    identity = (str(source), reading._replace(group="", find_copies=True, wants_masks=True))
    arrays, facts = decode_once(identity, files, functools.partial(_decode, entries, reading))
    entries, notes = [entries[number] for number in facts["kept"]], layout.notes + facts["notes"]
    task, class_names, labels = _labels(entries, arrays.get("masks"))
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
    whole = Split(Rows.of(arrays["images"]), labels, groups, np.array(arrays["files"]), paths=paths)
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
        account=tuple(dict.fromkeys(layout.account)),
        sizes=tuple(map(tuple, facts["sizes"])),
    )


def _labels(
    entries: Sequence[Entry], decoded_masks: np.ndarray | None
) -> tuple[Task, tuple[str, ...], Labels]:
    if decoded_masks is not None:
        return mask_task.TASK, mask_task.CLASS_NAMES, Rows.of(decoded_masks)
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
    if len(entries) >= _MANY_FILES:
        log.info(f"Decoding {len(entries):,} images. The next command will find them in the cache.")
    headers, failures = {}, []
    for number, entry in enumerate(_with_a_bar(entries, "Opening")):
        try:
            headers[number] = _header(entry, reading.decoding)
        except pictures.Unreadable as error:
            failures.append(str(error))
    if not headers:
        raise pictures.unreadable_error(failures)
    shape, dtype, notes = _choose_shape(list(headers.values()), reading)
    store.require_room(len(headers) * int(np.prod(shape)) * dtype.itemsize)
    whole_numbers = next((entries[n].path for n, x in headers.items() if x.dtype.kind == "u"), None)
    rule = _mask_rule([path for n in headers for path in entries[n].masks], reading)
    kept = []
    for number in _with_a_bar(headers, "Decoding"):
        path, mask_paths = entries[number].path, entries[number].masks
        try:
            pixels = pictures.read_picture(path, shape, reading.decoding)
            if whole_numbers and reading.decoding != pictures.Decoding.EXACT:
                _require_unit_range(pixels, path, whole_numbers)
            rows = {"images": pictures.deepen(pixels, dtype)}
            rows |= {"masks": _joined(mask_paths, rule, shape[:2])} if mask_paths else {}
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
    notes += (rule.notes if rule else []) + [f"Skipped {reason}" for reason in sorted(failures)]
    sizes = collections.Counter(headers[number][:2] for number in kept)
    return {"kept": kept, "notes": notes, "sizes": [(*x, n) for x, n in sizes.most_common()]}


def _with_a_bar(items: Iterable[T], work: str) -> Iterable[T]:
    return tqdm(items, work, unit=" files", disable=hides_bars(), leave=False)


def _header(entry: Entry, decoding: pictures.Decoding) -> pictures.Header:
    header = pictures.read_header(entry.path, decoding)
    for mask in entry.masks:
        if (size := pictures.read_header(mask, decoding)[:2]) != header[:2]:
            raise pictures.Unreadable(f"{mask}: its size is {size}, and its image's {header[:2]}")
    return header


def _mask_rule(paths: Sequence[Path], reading: Reading) -> masks.Rule | None:
    def readable() -> Iterator[masks.Marks]:
        for path in _with_a_bar(paths, "Reading masks"):
            with contextlib.suppress(pictures.Unreadable):  # It is named when it is read again.
                yield masks.of_file(path)

    if not paths or (reading.decoding.is_early and not reading.foreground):
        return None
    return masks.choose_rule(readable(), reading.foreground)


def _joined(paths: Sequence[Path], rule: masks.Rule | None, size: Sequence[int]) -> np.ndarray:
    if not rule:
        return np.any([pictures.read_mask(path, size) for path in paths], 0)
    each = (rule(masks.of_file(path).values) for path in paths)
    return pictures.conform_mask(functools.reduce(np.logical_or, each), size)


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
    heights, widths, channels, dtypes, frames = zip(*headers, strict=True)
    height, width = int(np.median(heights)), int(np.median(widths))
    if not reading.image_size and max(height, width) > _LONGEST_SIDE_UNASKED:
        reading = reading._replace(image_size=_LONGEST_SIDE_UNASKED)
    shape = reading.shape(height, width, max(channels))
    resized = sum(header[:2] != shape[:2] for header in headers)
    notes = [f"{resized:,} images are resized to {shape[0]}×{shape[1]}."] if resized else []
    if max(channels) > 3:
        how = "bands" if shape[2] > 3 else "colours, without their other bands"
        notes.append(f"TIFF files of {max(channels)} bands are read as {how}. See data.channels.")
    if stacks := sum(count > 1 for count in frames):
        notes.append(f"{stacks:,} files hold several frames, of which only the first is read.")
    return shape, np.result_type(*set(dtypes)), notes
