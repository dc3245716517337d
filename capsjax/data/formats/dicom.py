"""Reading DICOM files with pydicom: one as an image, or a series of slices as a volume."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from jaxtyping import Float
from pydicom import pixels

from capsjax.data.formats.grid import Grid
from capsjax.data.formats.scan import Scan

_LPS_TO_RAS = np.diag([-1, -1, 1, 1])  # DICOM counts to the left and the back, unlike NIfTI.
_MOST_UNEVEN = 0.1  # Of the usual step between slices. Headers round the positions.
_AS_IMAGES = "If each file is an image by itself, pass --axes=2"


class Slice(NamedTuple):
    """One frame of a file. The geometry is empty if it has no place in a volume.

    Attributes:
        orientation: the directions along a row, and then down a column.
        spacing: between the rows, and then between the columns.
    """

    path: Path
    frame: int
    series: str
    shape: tuple[int, int, int]
    is_ct: bool
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]


def slices_of(path: Path) -> list[Slice]:
    """Empty for a file without pixels, such as a report."""
    data = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in data or data.get("Modality") in ("SEG", "RTDOSE"):
        return []
    is_palette = data.get("PhotometricInterpretation") == "PALETTE COLOR"
    shape = data.Rows, data.Columns, 3 if is_palette else data.get("SamplesPerPixel", 1)

    def of_frame(frame: int) -> Slice:
        geometry = (
            _part(data, frame, "PlanePositionSequence").get("ImagePositionPatient"),
            _part(data, frame, "PlaneOrientationSequence").get("ImageOrientationPatient"),
            _part(data, frame, "PixelMeasuresSequence").get("PixelSpacing"),
        )
        position, orientation, spacing = (tuple(map(float, x or ())) for x in geometry)
        series, is_ct = str(data.get("SeriesInstanceUID")), data.get("Modality") == "CT"
        return Slice(path, frame, series, shape, is_ct, position, orientation, spacing)

    # Frames that have no geometry of their own are a film, of which one frame tells enough.
    return list(map(of_frame, range(len(data.get("PerFrameFunctionalGroupsSequence", [0])))))


def identities_of(path: Path) -> list[str]:
    """Those of its patient, study and series."""
    tags = ["PatientID", "StudyInstanceUID", "SeriesInstanceUID"]
    data = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(tags))
    return [str(data.get(tag) or "") for tag in tags]


def stacks_of(slices: Iterable[Slice]) -> list[list[Slice]]:
    """The slices of each series that has several. A scout image in a series points elsewhere."""
    stacks = collections.defaultdict[Any, list[Slice]](list)
    for x in slices:
        if (len(x.position), len(x.orientation), len(x.spacing), x.shape[2]) == (3, 6, 2, 1):
            stacks[x.series, x.shape, abs(_normal(x)).argmax()].append(x)
    return [stack for stack in stacks.values() if len(stack) > 1]


def open_scan(stack: Sequence[Slice]) -> Scan:
    """The slices are ordered by their places, and never by their names or numbers."""
    normal = _normal(stack[0])
    stack = sorted(stack, key=lambda x: normal @ x.position)
    first, places = stack[0], np.array([x.position for x in stack])
    if np.ptp([(*x.orientation, *x.spacing) for x in stack], axis=0).max() > 0.01:
        raise ValueError(f"its slices differ in their direction or spacing. {_AS_IMAGES}")
    steps = np.diff(places @ normal)
    if steps.min() < 1e-3:
        raise ValueError(
            "several of its slices lie at one place, as copies, echoes or times do. Keep one set, "
            f"or convert it to NIfTI. {_AS_IMAGES}"
        )
    if np.ptp(steps) > _MOST_UNEVEN * np.median(steps):
        raise ValueError(
            f"its slices are from {steps.min():.3g} to {steps.max():.3g} mm apart, so some may be "
            f"missing. {_AS_IMAGES}"
        )
    across, down = np.reshape(first.orientation, (2, 3)) * np.array(first.spacing)[::-1, None]
    affine = np.eye(4)
    affine[:3] = np.column_stack([across, down, np.diff(places, axis=0).mean(0), places[0]])
    sides = first.shape[1], first.shape[0], len(stack)

    def read() -> np.ndarray:
        voxels = np.empty(sides[::-1], np.float32)
        for path, numbered in itertools.groupby(enumerate(stack), lambda x: x[1].path):
            data = pydicom.dcmread(path)
            for number, x in numbered:
                voxels[number] = _levels(data, x.frame)
        return voxels.T[..., None]

    return Scan(Grid(sides, _LPS_TO_RAS @ affine), 1, read, first.is_ct)


def read_image(path: Path) -> Float[np.ndarray, "height width channels"]:
    """The first frame: grey as `_levels` gives it, or colours from 0 to 1."""
    data = pydicom.dcmread(path)
    if data.PhotometricInterpretation.startswith("MONOCHROME"):
        return _levels(data, 0)[..., None]
    colours = pixels.pixel_array(data, index=0)
    if data.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(colours, data)[..., :3]
        return colours.astype(np.float32) / np.iinfo(colours.dtype).max
    return colours.astype(np.float32) / (2**data.BitsStored - 1)


def _levels(data: pydicom.Dataset, frame: int) -> Float[np.ndarray, "height width"]:
    """After the rescale slope and intercept. Grey that is shown inverted changes its sign."""
    rescaling = _part(data, frame, "PixelValueTransformationSequence")
    stored = pixels.pixel_array(data, index=frame)
    levels = pixels.apply_modality_lut(stored, rescaling).astype(np.float32)
    # Hounsfield units mean the same however they are shown.
    is_inverted = data.PhotometricInterpretation == "MONOCHROME1" and data.get("Modality") != "CT"
    return -levels if is_inverted else levels


def _part(data: pydicom.Dataset, frame: int, sequence: str) -> pydicom.Dataset:
    """Where a frame's facts are: in a group of its own, in that of all frames, or at the top."""
    own = data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    groups = [*own, *data.get("SharedFunctionalGroupsSequence", [])]
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), data)


def _normal(x: Slice) -> Float[np.ndarray, "3"]:
    return np.cross(x.orientation[:3], x.orientation[3:])
