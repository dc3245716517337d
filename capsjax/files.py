"""Paths as users give them, where caches live, and how files are written."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs

from capsjax.errors import InputError

PathLike = str | os.PathLike[str]

_URL = re.compile(r"[a-z][a-z0-9+.-]+:[/\\]", re.IGNORECASE)  # A drive's letter is only one.
# These say something about a file. Any other says that the disk or the network has failed.
_ABOUT_THE_FILE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.EINVAL, None),
)


def local_path(given: PathLike) -> Path:
    """A path that a user gave, with `~` expanded. One that can lead to no file is refused."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A path must be text or a Path, not {type(given).__name__}.")
    if _URL.match(os.fspath(given)):
        raise InputError(
            f"{given} is a URL, and capsjax uses local files only. Mount it as a folder, or copy "
            "the files."
        )
    path = Path(os.path.expanduser(given))  # noqa: PTH111  Path's own raises for an unknown user.
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{given} is a link that leads back to itself.") from None
    return path


def short_name(path: PathLike) -> str:
    """That of "data/pets.tar.gz" is "pets"."""
    return local_path(path).resolve().stem.removesuffix(".tar")


def is_file(path: Path) -> bool:
    """Unlike the method, it takes any text, also one that is too long to be a name."""
    return os.path.isfile(path)  # noqa: PTH113


def is_io_failure(error: BaseException | None) -> bool:
    """Whether reading failed for a reason that leaves open what the file holds."""
    return isinstance(error, OSError) and error.errno not in _ABOUT_THE_FILE


def cache_folder(kind: str) -> Path:
    """A folder whose contents can be made again. `CAPSJAX_CACHE` moves it."""
    folder = Path(os.environ.get("CAPSJAX_CACHE") or platformdirs.user_cache_dir("capsjax")) / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes a file that, wherever the process stops, is either whole or as it was before."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, record: object) -> None:
    write_text(path, json.dumps(record, indent=2) + "\n")
