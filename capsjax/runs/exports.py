"""What an exported model leaves behind, in the cache of the user who exported it.

The file tells nothing of its cases or paths. With this, its owner still cannot test it on them.
"""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsjax.data.split.membership import SPLITS, Record
from capsjax.data.split.seen import Seen
from capsjax.files import cache_folder
from capsjax.runs.array_file import DAMAGE, read_arrays, write_arrays


class LeftBehind(NamedTuple):
    source: str
    record: Record
    seen: Seen | None


def keep(digest: str, left: LeftBehind) -> None:
    """By the digest of the file's arrays. A cache that cannot be written stops no export."""
    arrays = {
        "source": np.array(left.source),
        **left.record,
        **(left.seen._asdict() if left.seen else {}),
    }
    with contextlib.suppress(OSError):
        write_arrays(_path_of(digest), arrays)


def recall(digest: str) -> LeftBehind | None:
    with contextlib.suppress(OSError, *DAMAGE):
        arrays = read_arrays(_path_of(digest))
        record = {name: arrays[name] for name in (*SPLITS, "inherited") if name in arrays}
        seen = Seen(*(arrays[name] for name in Seen._fields)) if "sketches" in arrays else None
        return LeftBehind(str(arrays["source"]), record, seen)
    return None


def _path_of(digest: str) -> Path:
    return cache_folder("exports") / f"{digest}.npz"
