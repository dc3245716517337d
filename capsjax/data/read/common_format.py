"""The format that all cases of a data set are brought to, as their headers suggest."""

import contextlib
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from capsjax.data.dataset import Scanning
from capsjax.data.formats import intensities, pictures
from capsjax.data.formats.modalities import Levels, modality_of
from capsjax.data.formats.scan_files import is_dicom
from capsjax.data.index import Index
from capsjax.data.read.bare_masks import check_bare_masks
from capsjax.data.read.case import CaseFiles, CaseFormat, PictureFiles, ScanFiles
from capsjax.data.read.rounds import Rounds
from capsjax.data.reading import Reading, along_each_axis
from capsjax.errors import InputError, Unreadable
from capsjax.messages import abridged, counted, times
from capsjax.ops.counting import divide_up

_LONGEST_SIDE_OF_A_PICTURE, _LONGEST_SIDE_OF_A_SCAN = 256, 64  # Unless the user says.
_PERCENT_UNCUT, _SAMPLED_FOR_THE_MODALITY = 90, 7


class Pictures:
    """They get as many channels and as much depth as any of them has, and the median sides."""

    def __init__(self, index: Index, reading: Reading, keeps_sizes: bool) -> None:
        self.rounds = Rounds(index, PictureFiles, reading.skip_unreadable)
        if index.faults:
            self.rounds.require_no_failures()
        files = self.rounds.files
        most = max(x.channels for x in files)
        self.dtype = np.result_type(*{x.header.dtype for x in files})
        self._of_whole_numbers = next((x for x in files if x.header.dtype.kind == "u"), None)
        sides = () if keeps_sizes else _median_sides([x.sides for x in files], reading)
        channels = most if index.entries[0].other_channels else reading.channels or most
        window = statistics.mode([x.header.window for x in files if x.header.window] or [()])
        scanning = (reading.model.scanning or Scanning(window=window))._replace(
            contrasts=index.declared.contrasts, modalities=(), spacing=()
        )
        self.form = CaseFormat(channels, sides, scanning)

        self.notes = []
        if sides and (resized := sum(x.sides != sides for x in files)):
            self.notes.append(f"{resized:,} images are resized to {times(sides)}.")
        if max(x.header.channels for x in files) > 3:
            how = "bands" if channels > 3 else "colours, without their other bands"
            self.notes.append(f"TIFF files of {most} bands are read as {how}. See data.channels.")
        if stacks := sum(x.header.frames > 1 for x in files):
            self.notes.append(f"{stacks:,} animated GIF files are read by their first frame.")
        if any(is_dicom(x.entry.path) for x in files):
            self.notes.append(
                "Each DICOM file is one image. CT is scaled by its Hounsfield units, and any other "
                "grey image by its own levels."
            )
        if scanning.window:
            low, high = scanning.window
            self.notes.append(f"Most of CT's greys go to its window, {low:g} to {high:g} units.")

    def in_one_type(self, files: CaseFiles, pixels: np.ndarray) -> np.ndarray:
        """Files of 8 or 16 bits become 0 to 1, and floats on a larger scale would drown them."""
        is_outside = pixels.dtype.kind == "f" and (pixels.min() < -0.5 or pixels.max() > 1.5)
        if is_outside and (other := self._of_whole_numbers):
            raise Unreadable(
                f"{files.entry.path}: it runs from {pixels.min():g} to {pixels.max():g}, and among "
                f"8-bit or 16-bit files such as {other.entry.path.name} it must run from 0 to 1. "
                "Save all images in one type"
            )
        return pictures.deepen(pixels, self.dtype)


class Scans:
    """They get one scale and, unless they keep their sizes, one box in millimetres."""

    def __init__(self, index: Index, reading: Reading, keeps_sizes: bool) -> None:
        self.rounds = Rounds(index, ScanFiles, reading.skip_unreadable)
        channels = statistics.mode(x.channels for x in self.rounds.files)
        if reading.channels not in (None, channels):
            has = counted(channels, "channel")
            raise InputError(f"The scans have {has}, and {reading.channels} are needed.")
        self.rounds.require_fit(CaseFormat(channels))
        files, known = self.rounds.files, reading.model.scanning or Scanning()
        if reading.modality:
            modalities = intensities.parsed(reading.modality, channels)
        else:
            modalities = known.modalities or _likely_modalities(files, index.declared.modality)
        self.dtype = intensities.dtype_of(modalities) if keeps_sizes else np.dtype(np.float32)
        self.notes = _describe(files, modalities, is_guessed=not reading.modality)
        self.notes += check_bare_masks(files) if not known.is_plain else []
        sides, spacing = (), ()
        if not keeps_sizes:
            sides, spacing, note = _one_box(files, reading, known)
            self.notes.append(note)
        scanning = Scanning(modalities, index.declared.contrasts, spacing, (), known.is_plain)
        self.form = CaseFormat(channels, sides, scanning, not (reading.modality or known.is_plain))

    def in_one_type(self, files: CaseFiles, pixels: np.ndarray) -> np.ndarray:
        return pixels


def _median_sides(sizes: Sequence[tuple[int, ...]], reading: Reading) -> tuple[int, ...]:
    height, width = map(int, np.median(sizes, 0))
    if not reading.image_size and max(height, width) > _LONGEST_SIDE_OF_A_PICTURE:
        reading = reading._replace(image_size=_LONGEST_SIDE_OF_A_PICTURE)
    return reading.shape(height, width, 1)[:2]


def _likely_modalities(files: Sequence[ScanFiles], declared: str) -> tuple[str, ...]:
    """By a `dataset.json` or by most headers, as far as the values of a few scans bear that out."""
    channels, levels = files[0].channels, []
    for case in files[:: divide_up(len(files), _SAMPLED_FOR_THE_MODALITY)]:
        with contextlib.suppress(Unreadable):  # It is named when it is read again.
            levels.append(list(map(Levels.of, np.moveaxis(case.volume.read(), -1, 0))))
    votes = map(statistics.mode, zip(*(x.volume.stated_as_ct for x in files), strict=True))
    stated = [{True: intensities.CT, False: intensities.MR, None: ""}[x] for x in votes]
    is_declared = declared.count(",") + 1 in (1, channels) and declared
    said = intensities.parsed(declared, channels) if is_declared else stated
    return tuple(modality_of([x[n] for x in levels], said[n]) for n in range(channels))


def _describe(files: Sequence[ScanFiles], modalities: Sequence[str], is_guessed: bool) -> list[str]:
    spacings = np.array([x.spacing for x in files])
    sizes = " to ".join(dict.fromkeys(map(times, (spacings.min(0), spacings.max(0)))))
    treatments = {
        intensities.CT: "CT keeps its Hounsfield units.",
        intensities.MR: "MR gets mean 0 and deviation 1 in each scan.",
        intensities.RAW: "RAW keeps its values, on one scale for all scans.",
    }
    scales = " ".join(treatments[x] for x in dict.fromkeys(modalities))
    how, cure = ("taken for", " --modality says otherwise.") if is_guessed else ("read as", "")
    has_four_axes = any(scan.channels > 1 for x in files for scan in x.volume.scans)
    return [
        *dict.fromkeys(scan.note for x in files for scan in x.volume.scans if scan.note),
        *["A scan's fourth axis is read as its channels."] * has_four_axes,
        f"The scans are turned upright, as depth × height × width, with voxels of {sizes} mm.",
        f"They are {how} {abridged(modalities)}. {scales}{cure}",
    ]


def _one_box(files: Sequence[ScanFiles], reading: Reading, known: Scanning) -> tuple[Any, Any, str]:
    """Its sides and spacing, and a note. What is larger in the patient stays larger."""
    spacings = np.array([x.spacing_in(known) for x in files])
    extents = np.array([x.sides for x in files]) * spacings
    extent, size = np.percentile(extents, _PERCENT_UNCUT, 0), reading.image_size
    if reading.spacing:
        spacing = np.array(along_each_axis(reading.spacing, 3, "data.spacing"))
    else:
        finest = extent.max() / np.max(size or _LONGEST_SIDE_OF_A_SCAN)
        spacing = np.full(3, finest) if size else np.maximum(np.median(spacings, 0), finest)
    sides = np.maximum(np.rint(extent / spacing), 1).astype(int)
    if size:
        sides = np.array(size) if isinstance(size, tuple) else np.minimum(sides, size)
    cut = (extents > (sides + 1) * spacing).any(1).sum()
    note = (
        f"The middle of each is resampled to {times(sides)} voxels of {times(spacing)} mm. "
        f"{cut:,} reach beyond that. See data.image_size and data.spacing."
    )
    return tuple(sides.tolist()), tuple(spacing.tolist()), note
