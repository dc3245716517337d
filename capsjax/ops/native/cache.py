"""The cache of kernels. A file ends in its own digest, since loading half of one would crash."""

import hashlib
import tempfile
from pathlib import Path

from capsjax.files import cache_folder

_DIGEST_BYTES = 32


def digest_of(*recipe: object) -> str:
    """For the name of what is made from these things."""
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:24]


def path_of(name: str) -> Path:
    return cache_folder("kernels") / name


def read(name: str) -> bytes:
    """Raises `OSError` if the file is not there, or is damaged."""
    whole = path_of(name).read_bytes()
    content, digest = whole[:-_DIGEST_BYTES], whole[-_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != digest:
        raise OSError(f"{path_of(name)} is damaged.")
    return content


def keep(name: str, content: bytes) -> None:
    """By one rename, so that processes which write at once each leave a whole file.

    Raises `OSError` if the cache is read-only.
    """
    with tempfile.TemporaryDirectory(dir=path_of(name).parent) as folder:
        copy = Path(folder, name)
        copy.write_bytes(content + hashlib.sha256(content).digest())
        copy.replace(path_of(name))
