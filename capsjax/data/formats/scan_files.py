"""Which files are scans, which of them make up one volume, and opening those.

One path stands for a volume. For a DICOM series it is its folder or, if that holds other images
too, its first file. For a header with its voxels in another file, it is the header.
"""

import contextlib
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from capsjax.data.cache import stamp
from capsjax.data.formats import suffixes
from capsjax.data.formats.scan import Scan
from capsjax.errors import Unreadable
from capsjax.extras import MissingExtra, require_extra
from capsjax.files import is_file, is_io_failure

if TYPE_CHECKING:
    from capsjax.data.formats.dicom import Slice

MAX_VOXELS = 2**29
_NIFTI, _PAIR, _ITK = (".nii.gz", ".nii"), (".hdr", ".img"), (".mha", ".mhd", ".nrrd", ".nhdr")
_DICOM, _TIFF = (".dcm", ".dicom", ".ima"), (".tif", ".tiff")
_FILE_OF_VOXELS = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)
# With no preamble, a file starts with one of the first tags: little-endian, in group 2 or 8.
_FIRST_TAG = re.compile(rb"[\x02\x08]\x00[\x00\x01\x05\x08\x12\x16]\x00")
_SAMPLED_FOR_STACKS = 5


def is_named_as_a_scan(name: str) -> bool:
    return name.lower().endswith(_NIFTI + _PAIR + _ITK + _DICOM)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(_NIFTI)


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in _TIFF


def is_dicom(path: Path) -> bool:
    """Scanners name their files in any way, so those of no known suffix go by their contents."""
    if path.name.lower().endswith(_DICOM):
        return True
    if suffixes.is_known(path.name) or path.name == "DICOMDIR" or not is_file(path):
        return False
    with contextlib.suppress(PermissionError), path.open("rb") as file:
        start = file.read(132)
        return start[128:] == b"DICM" or bool(_FIRST_TAG.match(start) and b"1.2.840." in start)
    return False


def is_scan(path: Path) -> bool:
    return bool(_own_files(path)) or is_dicom(path)


def is_volume(path: Path) -> bool:
    if not is_tiff(path):
        return bool(files_of(path))
    from capsjax.data.formats import tiff_stacks

    return tiff_stacks.is_a_stack(path)


def are_stacks(paths: Sequence[Path]) -> bool:
    """Whether most of these pictures are volumes."""
    sample = paths[:: len(paths) // _SAMPLED_FOR_STACKS + 1]
    return 2 * sum(is_tiff(path) and is_volume(path) for path in sample) > len(sample)


def volumes_among(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """The path of each volume, with the files that it is made of."""
    paths = list(paths)
    own = (_own_files(path) or [path] * is_tiff(path) for path in paths)
    volumes = {files[0]: files for files in own if files}
    for folder in dict.fromkeys(path.parent for path in paths if is_dicom(path)):
        for path, stack in _looked_into(folder).stacks.items():
            volumes[path] = sorted({x.path for x in stack})
    return dict(sorted(volumes.items()))


def dicom_images_among(paths: Iterable[Path]) -> dict[Path, Sequence["Slice"]]:
    """With their slices, of which a damaged file has none. Reports are no images, and nor are
    localizers and pictures of a screen, unless there is nothing else."""
    paths = list(filter(is_dicom, paths))
    folders = {x: _looked_into(x).slices for x in dict.fromkeys(path.parent for path in paths)}
    images = {x: slices or [] for x in paths if (slices := folders[x.parent].get(x)) != []}
    return {x: y for x, y in images.items() if not (y and y[0].header.is_aside)} or dict(images)


def files_of(path: Path) -> list[Path]:
    """Those of a volume. There are none if the path stands for no volume."""
    return _own_files(path) or [path] * is_tiff(path) or sorted({x.path for x in _stack_at(path)})


def stands_for_a_volume(path: Path) -> bool:
    """A file of voxels does not, since its header does."""
    files = files_of(path)
    return bool(files) and path not in files[1:]


def open_scan(path: Path) -> Scan:
    require_libraries()
    with explained(path):
        scan = _opened(path)
        if not 0 < math.prod(scan.grid.stored_sides) * scan.channels <= MAX_VOXELS:
            raise ValueError(f"it is empty, or over the limit of {MAX_VOXELS:,} voxels")
    return scan._replace(read=explained(path)(scan.read))


def _opened(path: Path) -> Scan:
    from capsjax.data.formats import dicom_series, nifti, tiff_stacks

    path.stat()
    if path.suffix.lower() in _ITK:
        require_extra("itk", "MetaImage and NRRD files", "SimpleITK")
        from capsjax.data.formats import itk

        return itk.open_scan(path)
    if is_tiff(path):
        require_extra("scans", "TIFF stacks", "imagecodecs")
        return tiff_stacks.open_scan(path)
    if _own_files(path):
        return nifti.open_scan(path)
    if stack := _stack_at(path):
        return dicom_series.open_scan(stack)
    raise ValueError("it is neither the file of a volume nor the folder of a DICOM series")


def require_libraries() -> None:
    require_extra("scans", "NIfTI and DICOM files, and other volumes,", "nibabel", "pydicom")


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They may quote a header.
            yield
    except (Unreadable, MissingExtra):
        raise
    except Exception as error:  # A damaged file makes the libraries fail in any way.
        if is_io_failure(error):  # The file may be healthy, so it must not be skipped.
            raise OSError(f"Cannot read {path}: {error}") from None
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise Unreadable(f"{path}: {cause or 'it is damaged'}") from None


def _own_files(path: Path) -> list[Path]:
    """Those of a volume in any format but DICOM and TIFF, with the header first."""
    suffix = suffixes.suffix_of(path.name)
    if suffix in _PAIR:
        pair = [path.with_suffix(x.upper() if path.suffix.isupper() else x) for x in _PAIR]
        return pair if is_file(pair[0]) else []
    if suffix in (".mhd", ".nhdr") and is_file(path):
        with path.open("rb") as file:
            named = _FILE_OF_VOXELS.findall(file.read(2**16))
        return [path, *filter(is_file, (path.parent / os.fsdecode(name) for name in named))]
    return [path] if suffix in _NIFTI + _ITK else []


class _Folder(NamedTuple):
    """The DICOM files of a folder. The `stamps` are theirs and its own."""

    stamps: dict[Path, object]
    slices: dict[Path, list["Slice"]]
    stacks: dict[Path, list["Slice"]]


_folders: dict[Path, _Folder] = {}


def _stack_at(path: Path) -> Sequence["Slice"]:
    """It looks at the files of this series alone, since a folder may hold thousands."""
    is_a_folder = os.path.isdir(path)  # noqa: PTH112  Path's own raises for a name that is too long.
    if not (is_a_folder or (is_dicom(path) and is_file(path))):
        return []
    folder = path if is_a_folder else path.parent
    if known := _folders.get(folder):
        stack = known.stacks.get(path, [])
        if all(stamp(x) == known.stamps.get(x) for x in {folder, path, *(x.path for x in stack)}):
            return stack
    return _looked_into(folder).stacks.get(path, [])


def _looked_into(folder: Path) -> _Folder:
    paths = sorted(x for x in folder.iterdir() if not x.name.startswith(".") and not x.is_dir())
    stamps: dict[Path, object] = {path: stamp(path) for path in (folder, *paths)}
    if folder not in _folders or _folders[folder].stamps != stamps:
        _folders[folder] = _Folder(stamps, *_series_among(list(filter(is_dicom, paths))))
    return _folders[folder]


def _series_among(paths: Sequence[Path]) -> tuple[dict[Path, list["Slice"]], ...]:
    """The slices of each file, and then those of each volume."""
    if not paths:
        return {}, {}
    require_libraries()
    from capsjax.data.formats import dicom, dicom_series

    slices = {}
    for path in paths:
        # A series then has a gap, and the file is named among those that are left out.
        with contextlib.suppress(Unreadable), explained(path):
            slices[path] = dicom.slices_of(path)
    stacks = dicom_series.stacks_of(x for of_a_file in slices.values() for x in of_a_file)
    images = [x[0] for x in slices.values() if x and not x[0].header.is_aside]
    if len(stacks) == 1 and dicom_series.fills_its_folder(stacks[0], images):
        return slices, {paths[0].parent: stacks[0]}
    return slices, {stack[0].path: stack for stack in stacks}
