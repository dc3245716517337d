"""Reading NIfTI and Analyze files, and writing NIfTI, with NiBabel."""

import gzip
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from jaxtyping import Float
from nibabel.affines import voxel_sizes

from capsjax.data.formats.grid import Grid
from capsjax.data.formats.scan import Scan
from capsjax.messages import times

_MILLIMETRES = {1: 1000, 3: 0.001}  # In a metre and a micron, by their codes.
_MOST_STRETCH = 1.25  # An sform may hold a registration, which scales a little.
_RESAVE = (
    "If the sform is right, save it again as nibabel.Nifti1Image(image.dataobj, image.affine). If "
    "not, call image.set_sform(image.get_qform()) first"
)
Affine = Float[np.ndarray, "4 4"]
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

    def read() -> np.ndarray:
        return np.asarray(image.get_fdata("unchanged", np.float32)).reshape(*sides, -1)

    scan = Scan(Grid(sides, image.affine), math.prod(image.shape[3:]), read, is_placed=False)
    if not isinstance(header, nibabel.Nifti1Header):  # Analyze has a spacing, and no directions.
        return scan
    coded = (get(coded=True)[0] for get in (header.get_sform, header.get_qform))
    affines = tuple(x for x in coded if x is not None)
    affine, unit = _checked(image, affines), _MILLIMETRES.get(header["xyzt_units"] % 8, 1)
    is_mended = not np.allclose(affine, image.affine)
    return scan._replace(
        grid=Grid(sides, np.diag([unit, unit, unit, 1]) @ affine),
        is_placed=bool(affines and (affine != np.eye(4)).any()),
        affines=affines,
        note="Where an sform has steps of 1, pixdim gives the spacing." * is_mended,
        has_unit_steps=is_mended,
    )


def _checked(image: Any, affines: tuple[Affine, ...]) -> Affine:
    """A header gives its geometry up to three times. Steps of 1 are what programs leave there."""
    affine, stated = image.affine, np.array((*image.header.get_zooms(), 1, 1)[:3], float)
    steps = voxel_sizes(affine)
    filled = [x for x in affines if not np.allclose(x, np.eye(4))]
    if len({np.linalg.det(x) > 0 for x in filled}) > 1:
        raise ValueError(f"its sform and qform disagree on which side is left. {_RESAVE}")
    if np.allclose(stated, 1) or np.allclose(stated, steps, 1e-3):
        return affine
    if np.allclose(steps, 1, 1e-3):
        is_blank = np.allclose(affine, np.eye(4))
        return filled[0] if is_blank and filled else affine @ np.diag([*stated, 1])
    if np.maximum(stated / steps, steps / stated).max() > _MOST_STRETCH:
        raise ValueError(
            f"its voxels are {times(steps)} by its sform, and {times(stated)} by pixdim. {_RESAVE}"
        )
    return affine


def _without_shear(affine: Affine) -> Affine:
    """A qform cannot hold a gantry's tilt. It keeps the slices' own directions, as ITK's does."""
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    square = affine.copy()
    square[:3, 2] = normal * (normal @ affine[:3, 2]) / (normal @ normal)
    return square


def encode(mask: np.ndarray, grid: Grid, like: Path | None) -> bytes:
    """A `.nii.gz` file. Of a NIfTI file that it is `like`, it takes the geometry and no more."""
    if like is None:
        image = nibabel.Nifti1Image(mask, grid.affine)
        image.set_qform(_without_shear(grid.affine), "scanner")
        image.set_sform(grid.affine, "scanner")
        image.header.set_xyzt_units("mm")
    else:
        theirs: Any = nibabel.load(like)
        image = type(theirs)(mask.reshape(theirs.shape[:3]), None)
        for field in _GEOMETRY:
            image.header[field] = theirs.header[field]
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
