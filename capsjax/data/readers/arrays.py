"""Data sets given as arrays: in memory, or in NumPy's `.npz` files."""

import functools
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Split
from capsjax.data.names import SPLITS
from capsjax.data.pictures import pixels_of
from capsjax.data.preprocessing import as_array, as_images
from capsjax.errors import InputError
from capsjax.files import is_io_failure
from capsjax.rows import Rows
from capsjax.tasks.registry import encode

IN_MEMORY = "arrays in memory"

_KEYS = {f"{kind}_{suffix}" for kind in ("x", "y", "groups") for suffix in SPLITS}
_MOST_BYTES_READ_WHOLE = 2**27


def read_npz(path: Path) -> Dataset:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        if is_io_failure(error.__context__):
            raise OSError(f"Cannot read {path}: {error.__context__}") from None
        raise InputError(f"{path} is not a whole .npz file. Save it with numpy.savez.") from None
    members = {x.filename.removesuffix(".npy").strip().lower(): x for x in archive.infolist()}
    wanted = {key: member for key, member in members.items() if key in _KEYS}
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
                arrays, _ = decode_once(str(path), stamp(path), unpack)
            else:
                read = functools.partial(np.lib.format.read_array, allow_pickle=False)
                arrays = {key: read(archive.open(member)) for key, member in wanted.items()}
    except InputError:
        raise
    except (ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or holds pickled objects, which are never loaded ({error}). "
            "Save plain arrays of numbers or strings."
        ) from None
    return read_arrays(dict.fromkeys(members, ()) | arrays, str(path))


def read_arrays(given: Mapping[str, ArrayLike], source: str = IN_MEMORY) -> Dataset:
    """Reads `x_train`, `y_train` and `groups_train`, and the like for `val` and `test`."""
    arrays = {key.strip().lower(): array for key, array in given.items()}
    images, labels, groups = {}, {}, {}
    for suffix, split in SPLITS.items():
        x, y, group = f"x_{suffix}", f"y_{suffix}", f"groups_{suffix}"
        if x not in arrays and y not in arrays:
            continue
        if x not in arrays or y not in arrays:
            raise InputError(f"{source} needs both {x} and {y}, and has only one.")
        images[split] = _image_rows(as_array(_on_one_scale(arrays[x], x), x), x)
        labels[split] = as_array(arrays[y], y)
        groups[split] = (
            as_array(arrays[group], group).astype(str).ravel() if group in arrays else None
        )
        for name, other in ((y, labels[split]), (group, groups[split])):
            if other is not None and not (other.ndim and 0 < len(images[split]) == len(other)):
                raise InputError(
                    f"{x} has {len(images[split])} images and {name} has "
                    f"{len(np.atleast_1d(other))}. They need the same number, and at least one."
                )
    if not images:
        raise InputError(
            f"{source} needs arrays x_train, y_train, x_test and y_test, "
            f"but has {', '.join(given) or 'none'}."
        )
    task, encoded = encode(labels, images)
    splits = {x: Split(images[x], encoded.labels[x], groups[x]) for x in images}
    return Dataset(splits, task, encoded.class_names, source, encoded.notes)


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


def _image_rows(array: np.ndarray, name: str) -> Rows:
    as_images(array if array.ndim not in (3, 4) else array[:1], name)
    rows = Rows.of(array).map(functools.partial(as_images, name=name))
    channels, height, width = rows.shape[1:]
    if channels in (1, 3) and min(height, width) > 4:
        raise InputError(
            f"{name} has shape {rows.shape}, which puts the channels first. "
            f"Use {name}.transpose(0, 2, 3, 1) instead."
        )
    return rows
