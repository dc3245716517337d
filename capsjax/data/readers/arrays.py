"""Data sets given as arrays: in memory, or in NumPy's `.npz` files."""

import dataclasses
import functools
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from capsjax.cases import Cases
from capsjax.data import masks
from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Split
from capsjax.data.mask_classes import Classes, choose_classes
from capsjax.data.pictures import pixels_of
from capsjax.data.preprocessing import as_array
from capsjax.data.readers.array_axes import axes_of, rows_of
from capsjax.data.readers.array_keys import Keys, find_keys
from capsjax.data.readers.reading import Reading
from capsjax.data.scans.volumes import whole_numbers
from capsjax.errors import InputError
from capsjax.files import is_io_failure
from capsjax.messages import abridged
from capsjax.rows import Rows
from capsjax.tasks.kinds import structures
from capsjax.tasks.registry import encode

IN_MEMORY = "arrays in memory"

_MOST_BYTES_READ_WHOLE = 2**27


def read_npz(path: Path, reading: Reading) -> Dataset:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        if is_io_failure(error.__context__):
            raise OSError(f"Cannot read {path}: {error.__context__}") from None
        raise InputError(f"{path} is not a whole .npz file. Save it with numpy.savez.") from None
    members = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
    keys = find_keys(members, str(path), reading)
    # In the cache they get names of ours, since theirs could be paths.
    stored = {f"{role}_{split}": key for split in keys for role, key in keys[split].items()}
    wanted = {name: members[key] for name, key in stored.items()}
    size = sum(member.file_size for member in wanted.values())

    def unpack(store: Store) -> Facts:
        store.require_room(size)
        for key, member in wanted.items():
            with (store.folder / f"{key}.npy").open("wb") as file:
                shutil.copyfileobj(archive.open(member), file)
        return {}

    try:
        with archive:
            if size > _MOST_BYTES_READ_WHOLE:
                arrays, _ = decode_once(str(path), (stamp(path), stored), unpack)
            else:
                read = functools.partial(np.lib.format.read_array, allow_pickle=False)
                arrays = {key: read(archive.open(member)) for key, member in wanted.items()}
    except InputError:
        raise
    except (
        ValueError,
        MemoryError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path} is damaged or holds pickled objects, which are never loaded ({error}). "
            "Save plain arrays of numbers or strings."
        ) from None
    given = dict.fromkeys(members, ()) | {stored[name]: array for name, array in arrays.items()}
    return read_arrays(given, str(path), reading)


def read_arrays(
    given: Mapping[str, ArrayLike], source: str = IN_MEMORY, reading: Reading = Reading()
) -> Dataset:
    """Reads `x_train`, `y_train` and `groups_train`, and the like for `val` and `test`."""
    keys = find_keys(given, source, reading)
    images, labels, groups, doubts = {}, {}, {}, list[str]()
    for split, named in keys.items():
        x, y, group = named["x"], named["y"], named.get("groups")
        array, labels[split] = as_array(_on_one_scale(given[x], x), x), as_array(given[y], y)
        axes, doubt = axes_of(array, labels[split], x, reading)
        images[split] = rows_of(array, x, axes, reading.channels)
        doubts += [doubt] if doubt else []
        groups[split] = as_array(given[group], group).astype(str).ravel() if group else None
        for name, other in ((y, labels[split]), (group, groups[split])):
            if other is not None and not (other.ndim and 0 < len(images[split]) == len(other)):
                raise InputError(
                    f"{x} has {len(images[split])} images and {name} has "
                    f"{len(np.atleast_1d(other))}. They need the same number, and at least one."
                )
    task, (class_names, encoded, notes) = encode(labels, images)
    values: Sequence[int] = ()
    if task.is_patched or (task.is_per_pixel and reading.asks_for_structures):
        classes, encoded = _structures(encoded, reading, axes)
        task, class_names, notes = structures.TASK, tuple(classes.names), tuple(classes.notes)
        images, values = {x: _as_cases(rows) for x, rows in images.items()}, classes.values
    elif task.is_per_pixel:
        encoded, notes = _foregrounds(encoded, reading)
    splits = {x: Split(images[x], encoded[x], groups[x]) for x in images}
    decoding = None if source == IN_MEMORY else reading.decoding
    account = _account(keys, list(given))
    dataset = Dataset(splits, task, class_names, source, (*doubts[:1], *notes), decoding=decoding)
    return dataclasses.replace(dataset, account=account, mask_values=tuple(values))


def _account(keys: Keys, given: list[str]) -> tuple[str, ...]:
    uses = [f"{split} from {', '.join(named.values())}" for split, named in keys.items()]
    used = {key for named in keys.values() for key in named.values()}
    unused = [key for key in given if key not in used]
    return (f"Arrays: {'; '.join(uses)}." + (f" Left out: {abridged(unused)}." if unused else ""),)


def _foregrounds(
    stored: Mapping[str, Rows], reading: Reading
) -> tuple[dict[str, Rows], tuple[str, ...]]:
    """By the same rule as for files."""
    if reading.decoding.is_early and not reading.foreground:
        return {
            x: rows.map(lambda x: x.reshape(x.shape[:3]) > 0.5) for x, rows in stored.items()
        }, ()
    chunks = (chunk for rows in stored.values() for chunk in rows.chunks())
    survey = masks.Survey.of(masks.of_array(x) for chunk in chunks for x in chunk)
    rule = masks.choose_rule(survey, reading.foreground)

    def foregrounds(chunk: np.ndarray) -> np.ndarray:
        each = [rule(masks.of_array(mask).values) for mask in chunk]
        return np.array(each, bool).reshape(chunk.shape[:3])

    return {split: rows.map(foregrounds) for split, rows in stored.items()}, tuple(rule.notes)


def _structures(
    stored: Mapping[str, Rows], reading: Reading, axes: int
) -> tuple[Classes, dict[str, Rows]]:
    def marks_in(rows: Rows) -> Iterator[masks.Marks]:
        for mask in (mask for chunk in rows.chunks() for mask in chunk):
            yield masks.of_array(mask) if axes == 2 else masks.Marks(whole_numbers(mask, "Masks"))

    survey = masks.Survey.of(x for rows in stored.values() for x in marks_in(rows))
    classes = choose_classes(survey, reading, axes)
    numbered = {name: (classes(x.values) for x in marks_in(rows)) for name, rows in stored.items()}
    return classes, {name: Cases.listed(each) for name, each in numbered.items()}


def _as_cases(images: Rows) -> Cases:
    """The array is not copied, since it may be mapped from a file."""
    return Cases.listed(images.array, images.convert)


def _on_one_scale(images: Any, name: str) -> ArrayLike:
    """NumPy would stack a palette's indices, and 0 to 255 beside 0 to 1."""
    if not isinstance(images, list | tuple):
        return images
    images = [
        pixels_of(x, (x.height, x.width, 3)) if getattr(x, "mode", "") in ("P", "PA") else x
        for x in images
    ]
    types = {as_array(image, name).dtype for image in images}
    if len(scales := {"floats" if x.kind == "f" else x.name for x in types}) > 1:
        raise InputError(f"{name} mixes {' and '.join(sorted(scales))}. Convert them to one type.")
    return images
