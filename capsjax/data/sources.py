"""From a name or a path to decoded arrays, each data set being decoded once."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from capsjax.data import official
from capsjax.data.dataset import Dataset, Split
from capsjax.data.npz import read_npz
from capsjax.data.shapes import generate_shapes
from capsjax.errors import InputError
from capsjax.files import cache_folder, replacing

_ACCEPTED = (
    f"Use shapes, {', '.join(official.OFFICIAL)}, an official archive or its folder, "
    "an .npz file, or a prepared TFDS data set."
)


def load_dataset(source: str, mixed_image_size: int = 64) -> Dataset:
    """Loads a data set by path or, if the path holds none, by name."""
    path = Path(source).expanduser()
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.exists():
        if prepared := _find_prepared(path):
            return _load_prepared(prepared, mixed_image_size)
        if local_copy := official.read_local_copy(path):
            return _load_official(*local_copy)

    def letters(name: str) -> str:
        return name.strip().lower().replace("-", "").replace("_", "")

    if letters(source) == "shapes":
        return generate_shapes()
    for name in official.OFFICIAL:
        if letters(source) == letters(name):
            return _load_official(name, None)
    tfds_home = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    if prepared := _find_prepared(tfds_home / source.replace(":", "/")):
        return _load_prepared(prepared, mixed_image_size)
    if path.exists():
        raise InputError(f"{source} is not a data set that capsjax reads. {_ACCEPTED}")
    raise InputError(f"There is no file {source}, nor a data set of that name. {_ACCEPTED}")


def _find_prepared(folder: Path) -> Path | None:
    """The newest version of a TFDS data set, which lies at name/version or name/config/version."""
    patterns = (f"{levels}dataset_info.json" for levels in ("", "*.*.*/", "*/*.*.*/"))
    found = [file.parent for pattern in patterns for file in folder.glob(pattern)]
    found = [version for version in found if "incomplete" not in version.name]
    if len(choices := sorted({str(version.parent) for version in found})) > 1:
        raise InputError(f"{folder} holds several data sets. Pass one: {', '.join(choices)}.")
    return max(
        found, key=lambda path: [part.zfill(9) for part in path.name.split(".")], default=None
    )


def _load_official(name: str, files: official.Files | None) -> Dataset:
    def decode() -> Dataset:
        from capsjax.data import tfds  # Slow to import, and not needed once the data is decoded.

        data_dir = cache_folder("data") / f"{name}_tfds"
        dataset = tfds.read_prepared(tfds.prepare(name, files, data_dir))
        shutil.rmtree(data_dir)
        return dataset

    return _decode_once(name, name, decode)


def _load_prepared(folder: Path, mixed_image_size: int) -> Dataset:
    def decode() -> Dataset:
        from capsjax.data import tfds

        return tfds.read_prepared(folder, mixed_image_size)

    source = str(folder.resolve())
    identity = (source, (folder / "dataset_info.json").stat().st_mtime_ns, mixed_image_size)
    return _decode_once(hashlib.sha256(repr(identity).encode()).hexdigest()[:16], source, decode)


def _decode_once(key: str, source: str, decode: Callable[[], Dataset]) -> Dataset:
    path = cache_folder("data") / f"{key}.npz"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            data = decode()
            arrays: dict[str, Any] = {
                f"images_{name}": split.images for name, split in data.splits.items()
            }
            arrays |= {f"labels_{name}": split.labels for name, split in data.splits.items()}
            texts = {"splits": list(data.splits), "classes": data.class_names, "notes": data.notes}
            arrays |= {name: np.array(strings, str) for name, strings in texts.items()}
            with replacing(path) as file:
                np.savez(file, **arrays)
    with np.load(path) as cached:
        splits = {
            name: Split(cached[f"images_{name}"], cached[f"labels_{name}"])
            for name in cached["splits"].tolist()
        }
        class_names, notes = (tuple(cached[name].tolist()) for name in ("classes", "notes"))
    return Dataset(splits, class_names, source, notes)
