"""Reading one case from its files. Training and prediction both do it by `read_case`."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Shaped, UInt8

from capsjax.data import boxes, digests
from capsjax.data.dataset import Scanning
from capsjax.data.formats import intensities, masks, pictures
from capsjax.data.formats.intensities import CT, MR, RAW
from capsjax.data.formats.modalities import Levels
from capsjax.data.formats.scan_files import files_of, is_nifti, is_tiff
from capsjax.data.formats.volumes import Volume
from capsjax.data.index import Entry
from capsjax.data.read.mask_classes import MaskClasses
from capsjax.errors import Unreadable
from capsjax.files import replacing
from capsjax.messages import abridged, counted, log


class CaseFormat(NamedTuple):
    """What all cases of a data set, and then all inputs of its model, are brought to.

    Attributes:
        sides: empty if each case keeps its own. A picture is stretched to them. Of a scan they
            hold the middle, at the spacing in `scanning`.
        doubts_modality: refuses a scan whose header states another, or CT on another scale.
    """

    channels: int
    sides: tuple[int, ...] = ()
    scanning: Scanning = Scanning()
    doubts_modality: bool = False


class CaseFiles(abc.ABC):
    """The files of one case, whose headers have been read and fit together."""

    entry: Entry
    sides: tuple[int, ...]
    spacing: tuple[float, ...]
    channels: int

    def require_fit(self, form: CaseFormat) -> None:  # noqa: B027
        """Refuses what the headers show cannot be brought to this format."""

    def spacing_in(self, scanning: Scanning) -> tuple[float, ...]:
        return self.spacing

    @abc.abstractmethod
    def pixels(self, form: CaseFormat) -> Shaped[np.ndarray, "*sides channels"]: ...

    @abc.abstractmethod
    def digest(self) -> np.uint64: ...

    def as_stored(self, upright: np.ndarray) -> np.ndarray:
        return upright


class MaskableFiles(CaseFiles):
    """Those of a case that may have masks."""

    mask_suffix: str

    @abc.abstractmethod
    def marks(self, path: Path) -> masks.Marks: ...

    @abc.abstractmethod
    def write_mask(self, path: Path, mask: np.ndarray) -> None:
        """Takes it as it is stored."""


class Case(NamedTuple):
    """One image or volume, upright. An array has no `files`."""

    pixels: Shaped[np.ndarray, "*sides channels"]
    spacing: tuple[float, ...]
    mask: UInt8[np.ndarray, "*sides"] | None = None
    files: CaseFiles | None = None

    def as_stored(self, upright: np.ndarray) -> np.ndarray:
        """Scores or a mask, with their axes in the order and direction of the file's."""
        return self.files.as_stored(upright) if self.files else upright


def read_case(files: CaseFiles, form: CaseFormat, classes: MaskClasses | None = None) -> Case:
    """With its mask, if the `classes` say what the values mean."""
    files.require_fit(form)
    mask = classes.mask_of(files.entry, cast(MaskableFiles, files).marks) if classes else None
    return Case(files.pixels(form), files.spacing_in(form.scanning), mask, files)


class PictureFiles(MaskableFiles):
    """One picture, or a grey one for each channel."""

    mask_suffix = ".png"

    def __init__(self, entry: Entry) -> None:
        self.entry, self.header = entry, pictures.read_header(entry.path)
        self.sides, self.spacing = self.header[:2], (1, 1)
        self.channels = len(entry.channels) if entry.other_channels else self.header.channels
        for path in entry.paths[1:]:
            if (size := pictures.read_header(path)[:2]) != self.sides:
                raise Unreadable(f"{path}: its size is {size}, and its image's {self.sides}")

    def pixels(self, form: CaseFormat) -> pictures.Picture:
        sides = form.sides or self.sides
        greys = intensities.Greys(form.scanning.window, form.scanning.is_plain)
        if not self.entry.other_channels:
            return pictures.read_picture(self.entry.path, (*sides, form.channels), greys)
        planes = [pictures.read_picture(path, (*sides, 1), greys) for path in self.entry.channels]
        if len({plane.dtype for plane in planes}) > 1:
            raise Unreadable(f"{self.entry.path}: its channels' files differ in their bit depth")
        return np.concatenate(planes, -1)

    def marks(self, path: Path) -> masks.Marks:
        return masks.of_file(path)

    def digest(self) -> np.uint64:
        return digests.of_files(self.entry.channels)

    def write_mask(self, path: Path, mask: np.ndarray) -> None:
        pictures.write_png(path, mask)


class ScanFiles(MaskableFiles):
    """Volumes, whose channels follow each other."""

    def __init__(self, entry: Entry) -> None:
        self.entry, self.volume = entry, Volume.open(entry.channels)
        self.sides, self.spacing = self.volume.grid.sides, self.volume.grid.spacing
        self.channels = self.volume.channels
        self.mask_suffix = ".tif" if is_tiff(entry.path) else ".nii.gz"
        for path in (*entry.masks, *entry.within):
            self.volume.open_mask(path)

    def require_fit(self, form: CaseFormat) -> None:
        if self.channels != form.channels:
            endings = form.scanning.contrasts
            named = f", in files that are named for {abridged(endings)}" if len(endings) > 1 else ""
            has = counted(self.channels, "channel")
            raise Unreadable(f"{self.entry.path}: it has {has}, and needs {form.channels}{named}")
        pairs = zip(self.volume.stated_as_ct, form.scanning.modalities, strict=False)
        differs = any(x not in (None, y == CT) and y != RAW for x, y in pairs)
        if form.doubts_modality and differs:
            raise Unreadable(
                f"{self.entry.path}: by its header it is not "
                f"{', '.join(form.scanning.modalities)}, which the training scans are"
            )

    def spacing_in(self, scanning: Scanning) -> tuple[float, ...]:
        takes_ones = scanning.is_plain and self.volume.scans[0].has_unit_steps
        return (1, 1, 1) if takes_ones else self.spacing

    def pixels(self, form: CaseFormat) -> intensities.Voxels:
        voxels, scanning = self.volume.read(), form.scanning
        if not scanning.is_plain and MR in scanning.modalities:
            intensities.fill_padding(voxels)
        if form.doubts_modality:
            self._require_its_scale(voxels, scanning.modalities)
        voxels = intensities.normalised(voxels, scanning.modalities)
        if not form.sides:
            return voxels
        return boxes.middle_of(voxels, self.spacing_in(scanning), form.sides, scanning.spacing)

    def _require_its_scale(self, voxels: intensities.Voxels, modalities: Sequence[str]) -> None:
        channels = zip(
            np.moveaxis(voxels, -1, 0), modalities, self.volume.stated_as_ct, strict=True
        )
        for channel, modality, is_stated in channels:
            if modality == RAW or (modality == MR and is_stated is not None):
                continue
            levels = Levels.of(channel)
            if modality == CT and (levels.are_no_hounsfield_units or levels.are_beyond_bone):
                raise Unreadable(
                    f"{self.entry.path}: it runs from {levels.low:g} to {levels.high:g}, and CT "
                    "is read in Hounsfield units, with air at -1000. Convert it to those, or train "
                    "with --modality"
                )
            if modality == MR and levels.has_air:
                log.warning(
                    f"{self.entry.path} seems to be CT, and is read as MR, as the others are."
                )

    def marks(self, path: Path) -> masks.Marks:
        return masks.Marks(self.volume.read_mask(path))

    def digest(self) -> np.uint64:
        return digests.of_files([file for path in self.entry.channels for file in files_of(path)])

    def write_mask(self, path: Path, mask: np.ndarray) -> None:
        from capsjax.data.formats import nifti

        like = self.entry.path if is_nifti(self.entry.path) else None
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            if is_tiff(path):
                import tifffile

                tifffile.imwrite(file, mask, photometric="minisblack", compression="zlib")
            else:
                file.write(nifti.encode(mask, self.volume.grid, like))

    def as_stored(self, upright: np.ndarray) -> np.ndarray:
        return self.volume.grid.as_stored(upright)
