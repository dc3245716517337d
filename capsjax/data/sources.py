"""From whatever names the data to a data set."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from capsjax.data import pictures
from capsjax.data.dataset import Dataset, Split
from capsjax.data.pictures import Decoding
from capsjax.data.readers import official, standard, tables
from capsjax.data.readers.arrays import IN_MEMORY, read_arrays, read_npz
from capsjax.data.readers.folders import read_folder
from capsjax.data.readers.listing import Reading
from capsjax.data.readers.shapes import generate_masks, generate_shapes
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.rows import Rows
from capsjax.settings.keys import Data

Source = str | os.PathLike[str] | tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike] | Dataset

_GENERATED = {"shapes": generate_shapes, "shape_masks": generate_masks}
_ACCEPTED = (
    "Use class folders, images with masks, a CSV list, an .npz file, an official archive, "
    f"a prepared TFDS data set, or one of: {', '.join([*_GENERATED, *official.OFFICIAL])}."
)


def reading_of(data: Data, decoding: Decoding = Decoding.DRAFT) -> Reading:
    return Reading(data.image_size, data.channels, data.group, data.skip_unreadable, decoding)


def load_dataset(source: Source, reading: Reading = Reading()) -> Dataset:
    """Loads arrays; or a data set by path or, if the path holds none, by name."""
    if isinstance(source, Dataset):
        if source.decoding in (None, reading.decoding):
            return source
        source = source.source
    if isinstance(source, str | os.PathLike):
        dataset = _find(os.fspath(source), reading)
    elif isinstance(source, Mapping):
        dataset = read_arrays(source)
    elif isinstance(source, tuple | list) and len(source) == 2:
        dataset = read_arrays({"x_train": source[0], "y_train": source[1]})
    else:
        raise InputError("data must be a path, (images, labels), or arrays by names like x_train.")
    if reading.group == "none":
        splits = {name: dataclasses.replace(x, groups=None) for name, x in dataset.splits.items()}
        dataset = dataclasses.replace(dataset, splits=splits)
    elif reading.group and all(split.groups is None for split in dataset.splits.values()):
        raise InputError("--group is for folders and lists. Give arrays a groups_train instead.")
    return dataset if dataset.resizes else _resized(dataset, reading)


def _find(source: str, reading: Reading) -> Dataset:
    path = local_path(source).resolve()
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.is_file() and path.suffix.lower() in tables.SUFFIXES:
        return tables.read_table(path, reading)
    if path.exists() and (dataset := _at_path(path, reading)):
        return dataset

    def letters(name: str) -> str:
        return name.strip().lower().replace("-", "").replace("_", "")

    for name in (*_GENERATED, *official.OFFICIAL):
        if letters(source) == letters(name):
            return _GENERATED[name]() if name in _GENERATED else standard.load_official(name)
    if prepared := standard.find_prepared(standard.tfds_home() / source.replace(":", "/")):
        return standard.load_prepared(prepared, reading)
    if source == IN_MEMORY:
        raise InputError("The run's data was given as arrays in memory. Name the data to use.")
    if path.exists():
        raise InputError(f"{source} is not a data set that capsjax reads. {_ACCEPTED}")
    raise InputError(f"There is no file {source}, nor a data set of that name. {_ACCEPTED}")


def _at_path(path: Path, reading: Reading) -> Dataset | None:
    if prepared := standard.find_prepared(path):
        return standard.load_prepared(prepared, reading)
    if path.is_dir() and (dataset := read_folder(path, reading)):
        return dataset
    local_copy = official.read_local_copy(path)
    return standard.load_official(*local_copy) if local_copy else None


def _resized(dataset: Dataset, reading: Reading) -> Dataset:
    first = next(iter(dataset.splits.values())).images.shape[1:]
    if (shape := reading.shape(*first)) == first:
        return dataset
    if shape[2] != first[2] and {shape[2], first[2]} != {1, 3}:
        raise InputError(f"{dataset.source} has {first[2]} channels, and {shape[2]} are needed.")

    def resize(split: Split) -> Split:
        images, labels = split.images.map(_each(pictures.conform, shape)), split.labels
        if dataset.task.is_per_pixel:
            labels = cast(Rows, labels).map(_each(pictures.conform_mask, shape[:2]))
        return dataclasses.replace(split, images=images, labels=labels)

    splits = {name: resize(split) for name, split in dataset.splits.items()}
    notes = (*dataset.notes, f"Images are resized from {first[0]}×{first[1]}×{first[2]}.")
    return dataclasses.replace(dataset, splits=splits, notes=notes, resizes=True)


def _each(convert: Callable[..., np.ndarray], shape: tuple[int, ...]) -> Callable[..., np.ndarray]:
    return lambda rows: np.array([convert(row, shape) for row in rows], rows.dtype).reshape(
        -1, *shape
    )
