"""Decoded data on disk, so that each data set is decoded once and need not fit in memory."""

import contextlib
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import filelock
import numpy as np

from capsjax.errors import InputError
from capsjax.files import cache_folder, is_io_failure, write_text

Facts = Any  # What a decoder has found out, which is kept as JSON.
T = TypeVar("T")

_INDEX = "index.json"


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
        self.extend(name, row[None])

    def extend(self, name: str, rows: np.ndarray) -> None:
        if name not in self._files:
            header: dict[str, Any] = {
                "descr": rows.dtype.str,
                "fortran_order": False,
                "shape": (0, *rows.shape[1:]),
            }
            self._files[name] = (self.folder / f"{name}.npy").open("wb"), header
            np.lib.format.write_array_header_1_0(*self._files[name])
        file, header = self._files[name]
        file.write(rows.tobytes())
        header["shape"] = (header["shape"][0] + len(rows), *rows.shape[1:])

    def close(self) -> None:
        for file, header in self._files.values():
            file.seek(0)  # NumPy leaves room in a header for the first axis to grow.
            np.lib.format.write_array_header_1_0(file, header)
            file.close()


def decode_once(
    identity: object, version: object, decode: Callable[[Store], T], checksum: str = ""
) -> tuple[dict[str, np.ndarray], T]:
    """The arrays that `decode` stores, mapped from their files, and the facts that it returns.

    A new `version` of the data with this `identity` takes the place of the old one, and a damaged
    copy is decoded again. A known `checksum` vouches for a copy that was stored without one.
    """
    folder = cache_folder("data") / _digest(identity)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if (facts := _facts_if_whole(folder, _digest(version), checksum)) is None:
            facts = _rebuild(folder, _digest(version), decode)
        return _mapped(folder), facts


def decoded(identity: object) -> tuple[dict[str, np.ndarray], Facts] | None:
    """What `decode_once` has stored, in whichever version, if that is there and whole."""
    folder = cache_folder("data") / _digest(identity)
    if not folder.is_dir():
        return None
    with filelock.FileLock(folder.with_suffix(".lock")):
        facts = _facts_if_whole(folder, None, "")
        return None if facts is None else (_mapped(folder), facts)


def unpack_once(identity: object, version: object, unpack: Callable[[Store, Path], None]) -> Path:
    """The folder that `unpack` fills. It does so again if a file there has gone or changed size."""
    home = cache_folder("data") / _digest(("unpacked", identity))
    folder = home / "files"

    def contents() -> Facts:
        sizes = sorted((str(x), x.stat().st_size) for x in folder.rglob("*") if x.is_file())
        return {"contents": _digest(sizes)}

    def fill(store: Store) -> Facts:
        folder.mkdir()
        unpack(store, folder)
        return contents()

    with filelock.FileLock(home.with_suffix(".lock")):
        if _facts_if_whole(home, _digest(version), "") != contents():
            _rebuild(home, _digest(version), fill)
    return folder


def stamp(path: Path) -> tuple[int, ...] | None:
    """Changes when a file does, and when another of the same size and age takes its place."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        if is_io_failure(error):
            raise
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _facts_if_whole(folder: Path, version: str | None, checksum: str) -> Facts:
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        expected, facts = index.get("checksum", checksum), index["facts"]
        if version in (None, index["version"]) and _checksum(_place(folder), facts) == expected:
            return facts
    except (FileNotFoundError, ValueError, KeyError, AttributeError):
        pass
    return None


def _rebuild(folder: Path, version: str, decode: Callable[[Store], Facts]) -> Facts:
    (folder / _INDEX).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    # Windows keeps the files that a process has mapped. They go with a later version.
    place = Path(tempfile.mkdtemp(dir=folder)) if folder.exists() else folder
    place.mkdir(exist_ok=True)
    try:
        with contextlib.closing(Store(place)) as store:
            facts = decode(store)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    index = {"version": version, "facts": facts, "checksum": _checksum(place, facts)}
    index["place"] = str(place.relative_to(folder))
    write_text(folder / _INDEX, json.dumps(index))
    return facts


def _mapped(folder: Path) -> dict[str, np.ndarray]:
    return {path.stem: np.load(path, mmap_mode="r") for path in _arrays(_place(folder))}


def _place(folder: Path) -> Path:
    """Where its arrays lie."""
    return folder / str(json.loads((folder / _INDEX).read_bytes()).get("place", "."))


def _arrays(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix == ".npy")


def _checksum(folder: Path, facts: Facts) -> str:
    digest = hashlib.sha256(json.dumps(facts).encode())
    for path in _arrays(folder):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
