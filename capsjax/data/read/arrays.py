"""Data sets given as arrays: in memory, or in NumPy's `.npz` files."""

import functools
import itertools
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Split
from capsjax.data.formats import masks
from capsjax.data.formats.pictures import pixels_of
from capsjax.data.formats.volumes import whole_numbers
from capsjax.data.read import array_values
from capsjax.data.read.array_axes import are_signals, axes_of, rows_of
from capsjax.data.read.array_checks import as_array
from capsjax.data.read.array_keys import Keys, find_keys, without_split
from capsjax.data.read.mask_classes import choose_classes
from capsjax.data.read.signals import read_signals
from capsjax.data.reading import Reading
from capsjax.errors import InputError
from capsjax.files import is_io_failure
from capsjax.messages import abridged
from capsjax.ragged import Ragged
from capsjax.rows import Rows
from capsjax.tasks.task import Encoded

Named = Mapping[str, tuple[str, Any]]  # The name of each split's array, and the array.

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
    given: Mapping[str, ArrayLike],
    source: str = IN_MEMORY,
    reading: Reading = Reading(),
    label_name: str = "",
) -> Dataset:
    """Reads `x_train`, `y_train` and `groups_train`, and the like for `val` and `test`.

    `label_name` is what a flag calls the labels, if not their arrays' name."""
    keys = find_keys(given, source, reading)
    first, labels = next(iter(keys.values())), {x: _labels(given, y["y"]) for x, y in keys.items()}
    read = _signals if are_signals(given[first["x"]], reading) else _images
    cases, doubts = read(
        {x: (y["x"], given[y["x"]]) for x, y in keys.items()}, labels, source, reading
    )
    groups = {}
    for split, named in keys.items():
        x, y, group = named["x"], named["y"], named.get("groups")
        groups[split] = as_array(given[group], group).astype(str).ravel() if group else None
        for name, other in ((y, labels[split]), (group, groups[split])):
            if other is not None and not (other.ndim and 0 < len(cases[split]) == len(other)):
                raise InputError(
                    f"{x} has {len(cases[split])} images and {name} has "
                    f"{len(np.atleast_1d(other))}. They need the same number, and at least one."
                )
    if all(x.ndim <= 2 for x in labels.values()):
        name = label_name or without_split(first["y"])
        task, encoded, notes = array_values.encoded(labels, name, reading.told, source)
    elif reading.target:
        raise InputError(f"{first['y']} must be [count] or [count, targets] for a regression.")
    else:
        task, encoded, notes = _structures(labels, cases, reading)
        # The arrays are not copied, since they may be mapped from a file.
        cases = {split: Ragged.listed(x.array, x.convert) for split, x in cases.items()}
    splits = {x: Split(cases[x], encoded[x], groups[x]) for x in keys}
    dataset = Dataset(splits, task, source, (*doubts, *notes), account=_account(keys, list(given)))
    return array_values.without_missing_targets(dataset)


def _labels(given: Mapping[str, ArrayLike], name: str) -> np.ndarray:
    labels = as_array(given[name], name)
    has_one_each = set(labels.shape[1:]) == {1}  # As PatchCamelyon's [count, 1, 1, 1] have.
    return labels.reshape(-1, 1) if has_one_each else labels


def _images(
    given: Named, labels: Mapping[str, np.ndarray], source: str, reading: Reading
) -> tuple[dict[str, Any], list[str]]:
    """By split, with a note if their axes are a guess."""
    images, doubts = {}, list[str]()
    for split, (name, own) in given.items():
        array = as_array(_on_one_scale(own, name), name)
        axes, doubt = axes_of(array, labels[split], name, reading)
        images[split] = rows_of(array, name, axes, reading.channels)
        doubts += [doubt] if doubt else []
    return images, doubts[:1]


def _signals(
    given: Named, labels: Mapping[str, np.ndarray], source: str, reading: Reading
) -> tuple[dict[str, Any], list[str]]:
    signals, notes = read_signals(dict(given.values()), source, reading)
    for split, (name, _) in given.items():
        is_for_each_sample = labels[split].shape[1:] in {(len(x),) for x in signals[name].array}
        if labels[split].ndim > 2 or (is_for_each_sample and not reading.target):
            raise InputError(f"{name} has signals, which take a label each, and none for a sample.")
    notes += [] if reading.axes else [f"Each row of {next(iter(signals))} is read as a signal."]
    return {split: signals[name] for split, (name, _) in given.items()}, notes


def _account(keys: Keys, given: list[str]) -> tuple[str, ...]:
    uses = [f"{split} from {', '.join(named.values())}" for split, named in keys.items()]
    used = {key for named in keys.values() for key in named.values()}
    unused = [key for key in given if key not in used]
    return (f"Arrays: {'; '.join(uses)}." + (f" Left out: {abridged(unused)}." if unused else ""),)


def _structures(
    arrays: Mapping[str, np.ndarray], images: Mapping[str, Rows], reading: Reading
) -> Encoded:
    """By the same rule as for files."""

    def marks_in(split: str) -> Iterator[masks.Marks]:
        array, shape = arrays[split], images[split].shape[:-1]
        are_volumes, colours = len(shape) == 4, array.shape[len(shape) :]
        allowed = [(), (1,)] if are_volumes else [(), (1,), (3,), (4,)]
        if (
            array.shape[: len(shape)] != shape
            or colours not in allowed
            or array.dtype.kind not in "buif"
        ):
            raise InputError(
                f"Masks must be numbers of shape {shape}, not {array.dtype} of {array.shape}."
            )
        if are_volumes:
            return (
                masks.Marks(whole_numbers(x, "Masks")) for x in Rows.of(array.reshape(shape)).each()
            )
        return map(masks.of_array, Rows.of(array).each())

    classes = choose_classes(lambda: itertools.chain(*map(marks_in, arrays)), reading)
    labels = {split: Ragged.listed(map(classes.classes_of, marks_in(split))) for split in arrays}
    return Encoded(classes.task, labels, tuple(classes.notes))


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
