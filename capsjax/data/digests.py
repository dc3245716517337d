"""Short digests of a case's files and of its pixels, which runs store."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def of_files(paths: Iterable[Path]) -> np.uint64:
    """Those that make up one image, in any order."""
    each = []
    for path in paths:
        with path.open("rb") as file:
            each.append(hashlib.file_digest(file, "sha256").digest())
    return _shortened(
        each[0] if len(each) == 1 else hashlib.sha256(b"".join(sorted(each))).digest()
    )


def _shortened(digest: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(digest[:8], "little"))


def of_pixels(pixels: np.ndarray) -> np.uint64:
    return _shortened(hashlib.sha256(pixels.tobytes()).digest())


def of_text(text: str) -> np.uint64:
    return _shortened(hashlib.sha256(ascii(str(text)).encode()).digest())
