"""Reading and writing NIfTI files, with NiBabel."""

import gzip
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from capsjax.data.formats.grid import Grid
from capsjax.data.formats.scan import Scan

_MILLIMETRES = {1: 1000, 3: 0.001}  # In a metre and a micron, by their codes.
_GEOMETRY = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)


def open_scan(path: Path) -> Scan:
    """Any axes after the first three are channels."""
    image: Any = nibabel.load(path)
    header, sides = image.header, (*image.shape, 1, 1)[:3]
    if image.get_data_dtype().kind not in "uif":
        raise ValueError("its voxels are colours or complex numbers")
    unit = _MILLIMETRES.get(header["xyzt_units"] % 8, 1)
    affine = np.diag([unit, unit, unit, 1]) @ image.affine
    is_placed = header["qform_code"] + header["sform_code"] and (affine != np.eye(4)).any()

    def read() -> np.ndarray:
        return np.asarray(image.get_fdata("unchanged", np.float32)).reshape(*sides, -1)

    return Scan(Grid(sides, affine), math.prod(image.shape[3:]), read, None, bool(is_placed))


def encode(mask: np.ndarray, grid: Grid, like: Path | None) -> bytes:
    """A `.nii.gz` file. Of a NIfTI file that it is `like`, it takes the geometry and no more."""
    if like is None:
        image = nibabel.Nifti1Image(mask, grid.affine)
        image.set_qform(grid.affine, "scanner")
        image.set_sform(grid.affine, "scanner")
        image.header.set_xyzt_units("mm")
    else:
        theirs: Any = nibabel.load(like)
        image = type(theirs)(mask.reshape(theirs.shape[:3]), None)
        for field in _GEOMETRY:
            image.header[field] = theirs.header[field]
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
