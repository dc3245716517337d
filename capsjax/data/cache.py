"""Decoded data on disk, so that each data set is decoded once and need not fit in memory."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

from capsjax.errors import InputError
from capsjax.files import cache_folder, replacing

Facts = dict[str, Any]


class Store:
    """Writes `.npy` files, a row at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, tuple[BinaryIO, dict[str, Any]]] = {}

    def require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"The data takes {size / 2**30:.1f} GiB when decoded, and {self.folder.parent} has "
                f"{free / 2**30:.1f} GiB free. Set CAPSJAX_CACHE to a folder on a larger disk."
            )

    def append(self, name: str, row: np.ndarray) -> None:
        if name not in self._files:
            header: dict[str, Any] = {
                "descr": row.dtype.str,
                "fortran_order": False,
                "shape": (0, *row.shape),
            }
            self._files[name] = (self.folder / f"{name}.npy").open("wb"), header
            np.lib.format.write_array_header_1_0(*self._files[name])
        file, header = self._files[name]
        file.write(row.tobytes())
        header["shape"] = (header["shape"][0] + 1, *row.shape)

    def close(self) -> None:
        for file, header in self._files.values():
            file.seek(0)  # NumPy leaves room in a header for the first axis to grow.
            np.lib.format.write_array_header_1_0(file, header)
            file.close()


def decode_once(
    identity: object, version: object, decode: Callable[[Store], Facts]
) -> tuple[dict[str, np.ndarray], Facts]:
    """The arrays that `decode` stores, mapped from their files, and the facts that it returns.

    A new `version` of the data with this `identity` takes the place of the old one.
    """
    folder = cache_folder("data") / _digest(identity)
    index = folder / "index.json"
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not index.exists() or json.loads(index.read_bytes())["version"] != _digest(version):
            index.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            store = Store(folder)
            try:
                facts = decode(store)
            finally:
                store.close()
            with replacing(index) as file:  # Written last, it says that the rest is whole.
                file.write(json.dumps({"version": _digest(version), "facts": facts}).encode())
        arrays = {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}
        return arrays, json.loads(index.read_bytes())["facts"]


def stamp(path: Path) -> tuple[int, int] | None:
    """Changes when a file does."""
    return ((status := path.stat()).st_size, status.st_mtime_ns) if path.exists() else None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
