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
from capsjax.data.dataset import MASK_CLASSES, Dataset, Split
from capsjax.data.images import as_array, as_images
from capsjax.data.names import SPLITS
from capsjax.data.pictures import pixels_of
from capsjax.data.rows import Rows
from capsjax.errors import InputError
from capsjax.files import is_io_failure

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
    class_names, numbered, notes = _read_labels(labels, images)
    splits = {split: Split(images[split], numbered[split], groups[split]) for split in images}
    return Dataset(splits, class_names, source, notes)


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


def _read_labels(
    labels: Mapping[str, np.ndarray], images: Mapping[str, Rows]
) -> tuple[tuple[str, ...], Mapping[str, np.ndarray | Rows], tuple[str, ...]]:
    """The class names, each split's labels, and notes."""
    if any(y.ndim > 2 for y in labels.values()):
        return MASK_CLASSES, {split: _masks(y, images[split]) for split, y in labels.items()}, ()
    tables = [y for y in labels.values() if y.ndim == 2 and y.shape[1] > 1]
    if not all(y.dtype.kind in "buif" and np.isin(y, (0, 1)).all() for y in tables):
        raise InputError("Labels in rows must be zeros and ones, one for each class.")
    if any((y.sum(1) != 1).any() for y in tables):
        if any(y.shape[1:] != tables[0].shape[1:] for y in labels.values()):
            raise InputError("With several labels for an image, all splits need the same columns.")
        names = tuple(map(str, range(tables[0].shape[1])))
        notes = ("Images may have several labels, or none.",)
        return names, {split: np.array(y, bool) for split, y in labels.items()}, notes
    single = {split: _one_label_each(y) for split, y in labels.items()}
    values = np.unique(np.concatenate(list(single.values())))
    numbered = {
        split: np.searchsorted(values, y.astype(values.dtype)).astype(np.int32)
        for split, y in single.items()
    }
    names = tuple(map(str, values.tolist()))
    if values.dtype.kind != "i" or values.tolist() == list(range(len(values))):
        return names, numbered, ()
    shown = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
    return names, numbered, (f"Labels {shown} are remapped to classes 0 to {len(names) - 1}.",)


def _masks(masks: np.ndarray, images: Rows) -> Rows:
    shape = images.shape[:3]
    if masks.shape not in (shape, (*shape, 1)) or masks.dtype.kind not in "buif":
        raise InputError(f"Masks must be numbers of shape {shape}, not {masks.shape}.")
    return Rows.of(masks).map(lambda x: as_images(x, "A mask")[..., 0] > 0.5)


def _one_label_each(labels: np.ndarray) -> np.ndarray:
    """Whole numbers or strings, from a row, a column or one-hot rows."""
    if labels.ndim == 2:
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
    if labels.dtype.kind not in "buif":
        text = np.char.decode(labels) if labels.dtype.kind == "S" else labels.astype(str)
        return np.char.strip(text)
    if len(broken := labels[~np.isfinite(labels) | (labels != np.floor(labels))]):
        raise InputError(f"A label is a whole number or a string, but the data holds {broken[0]}.")
    return labels.astype(np.int64)
