"""Where caches live, and how files are written."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs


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
