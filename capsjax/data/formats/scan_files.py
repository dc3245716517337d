"""Which files are scans, which of them make up one volume, and opening those.

One path stands for a DICOM series: its folder or, if that holds other series too, its first file.
"""

import contextlib
import functools
import importlib.util
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from capsjax.data.cache import stamp
from capsjax.data.formats.scan import Scan
from capsjax.errors import InputError, Unreadable
from capsjax.files import is_file, is_io_failure

if TYPE_CHECKING:
    from capsjax.data.formats.dicom import Slice

MAX_VOXELS = 2**29
NIFTI_SUFFIXES, DICOM_SUFFIXES = (".nii.gz", ".nii"), (".dcm", ".dicom", ".ima")


def is_named_as_a_scan(name: str) -> bool:
    return name.lower().endswith(NIFTI_SUFFIXES + DICOM_SUFFIXES)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI_SUFFIXES)


def is_dicom(path: Path) -> bool:
    """Scanners often name their files by a number alone, so those are known by their contents."""
    if path.name.lower().endswith(DICOM_SUFFIXES):
        return True
    if path.suffix.strip(".0123456789") or path.name == "DICOMDIR" or not is_file(path):
        return False
    with contextlib.suppress(PermissionError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def is_scan(path: Path) -> bool:
    return is_nifti(path) or is_dicom(path)


def volumes_among(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """The path of each volume, with the files that it is made of."""
    paths = list(paths)
    volumes = {path: [path] for path in paths if is_nifti(path)}
    for folder in dict.fromkeys(path.parent for path in paths if is_dicom(path)):
        for path, stack in _series_in(folder).items():
            volumes[path] = sorted({x.path for x in stack})
    return dict(sorted(volumes.items()))


def files_of(path: Path) -> list[Path]:
    """Those of a volume. There are none if the path stands for no volume."""
    if is_nifti(path):
        return [path]
    return sorted({x.path for x in _stack_at(path)})


def open_scan(path: Path) -> Scan:
    require_libraries()
    from capsjax.data.formats import dicom, nifti

    with explained(path):
        if is_nifti(path):
            scan = nifti.open_scan(path)
        elif stack := _stack_at(path):
            scan = dicom.open_scan(stack)
        else:
            path.stat()
            raise ValueError("it is neither a NIfTI file nor the folder of a DICOM series")
        if not 0 < math.prod(scan.grid.stored_sides) * scan.channels <= MAX_VOXELS:
            raise ValueError(f"it is empty, or over the limit of {MAX_VOXELS:,} voxels")
    return scan._replace(read=explained(path)(scan.read))


def require_libraries() -> None:
    if not all(map(importlib.util.find_spec, ("nibabel", "pydicom"))):
        raise InputError(
            "NIfTI and DICOM files need the extra called scans: pip install '.[scans]'"
        )


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They may quote a header.
            yield
    except Unreadable:
        raise
    except Exception as error:  # A damaged file makes the libraries fail in any way.
        if is_io_failure(error):  # The file may be healthy, so it must not be skipped.
            raise OSError(f"Cannot read {path}: {error}") from None
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise Unreadable(f"{path}: {cause or 'it is damaged'}") from None


def _stack_at(path: Path) -> Sequence["Slice"]:
    if os.path.isdir(path):  # noqa: PTH112  Path's own raises for a name that is too long.
        return _series_in(path).get(path, [])
    return _series_in(path.parent).get(path, []) if is_dicom(path) and is_file(path) else []


def _series_in(folder: Path) -> dict[Path, list["Slice"]]:
    paths = sorted(x for x in folder.iterdir() if not x.name.startswith(".") and not x.is_dir())
    return _series_among(tuple((path, stamp(path)) for path in paths))


@functools.lru_cache(1024)
def _series_among(stamped: tuple[tuple[Path, object], ...]) -> dict[Path, list["Slice"]]:
    if not (paths := [path for path, _ in stamped if is_dicom(path)]):
        return {}
    require_libraries()
    from capsjax.data.formats import dicom

    slices = []
    for path in paths:
        # A series then has a gap, and the file is named among those that are left out.
        with contextlib.suppress(Unreadable), explained(path):
            slices += dicom.slices_of(path)
    stacks = dicom.stacks_of(slices)
    if len(stacks) == 1 and stacks[0][0].path != stacks[0][-1].path:
        return {paths[0].parent: stacks[0]}
    return {stack[0].path: stack for stack in stacks}
