"""The `.npz` files that a run keeps."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from capsjax.files import replacing

DAMAGE = (ValueError, KeyError, EOFError, zipfile.BadZipFile)  # What reading one may raise.


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as arrays:
        return dict(arrays)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], compressed: bool = False) -> None:
    with replacing(path) as file:
        (np.savez_compressed if compressed else np.savez)(file, **arrays)  # type: ignore[arg-type]
