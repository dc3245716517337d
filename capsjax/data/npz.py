"""Data sets in NumPy's `.npz` files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from capsjax.data.dataset import Dataset, Split, require_room
from capsjax.data.images import as_images
from capsjax.errors import InputError

_SPLITS = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}


def read_npz(path: Path) -> Dataset:
    """Reads `x_train` and `y_train`, and the like for `val` and `test`, in any letter case."""
    arrays = _read_arrays(path)
    images, labels = {}, {}
    for suffix, split in _SPLITS.items():
        x, y = f"x_{suffix}", f"y_{suffix}"
        if x not in arrays and y not in arrays:
            continue
        if x not in arrays or y not in arrays:
            raise InputError(f"{path} needs both {x} and {y}, and has only one.")
        images[split] = as_images(arrays[x], x)
        labels[split] = _as_labels(arrays[y], y)
        if not 0 < len(images[split]) == len(labels[split]):
            raise InputError(
                f"{x} has {len(images[split])} images and {y} has {len(labels[split])} labels. "
                "They need the same number, and at least one."
            )
        channels, height, width = images[split].shape[1:]
        if channels in (1, 3) and min(height, width) > 4:
            raise InputError(
                f"{x} has shape {images[split].shape}, which puts the channels first. "
                f"Save {x}.transpose(0, 2, 3, 1) instead."
            )
    values = np.unique(np.concatenate(list(labels.values())))
    splits = {
        split: Split(
            images[split], np.searchsorted(values, y.astype(values.dtype)).astype(np.int32)
        )
        for split, y in labels.items()
    }
    names = tuple(map(str, values.tolist()))
    notes = []
    if values.dtype.kind == "i" and values.tolist() != list(range(len(values))):
        shown = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
        notes.append(f"Labels {shown} are remapped to classes 0 to {len(names) - 1}, in order.")
    return Dataset(splits, names, str(path.resolve()), tuple(notes))


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    wanted = {f"{axis}_{suffix}" for axis in "xy" for suffix in _SPLITS}
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not a whole .npz file. Save it with numpy.savez.") from None
    require_room(size, path)
    with np.load(path, allow_pickle=False) as file:
        keys = {key.strip().lower(): key for key in file.files}
        if not wanted & keys.keys():
            raise InputError(
                f"{path} needs arrays x_train, y_train, x_test and y_test, "
                f"but has {', '.join(file.files) or 'none'}."
            )
        try:
            return {name: file[key] for name, key in keys.items() if name in wanted}
        except (ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{path} is damaged or holds pickled objects, which are never loaded ({error}). "
                "Save plain arrays of numbers or strings."
            ) from None


def _as_labels(labels: np.ndarray, name: str) -> Shaped[np.ndarray, " count"]:
    """Whole numbers or strings, from a row, a column or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    numeric = labels.dtype.kind in "buif"
    if (
        numeric
        and labels.ndim == 2
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(1) == 1).all()
    ):
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(
            f"{name} must be one label for each image, or one-hot, not {labels.shape}."
        )
    if not numeric:
        return np.char.strip(
            np.char.decode(labels) if labels.dtype.kind == "S" else labels.astype(str)
        )
    if len(broken := labels[~np.isfinite(labels) | (labels != np.floor(labels))]):
        raise InputError(f"{name} holds {broken[0]}, but a label is a whole number or a string.")
    return labels.astype(np.int64)
