"""Reading the header and the pixels of one DICOM file, with pydicom."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from jaxtyping import Bool, Float
from pydicom import pixels, uid

from capsjax.data.formats import intensities
from capsjax.extras import require_extra

_LOCALIZER = re.compile(r"locali[sz]er|scout|topogram|surview|survey", re.IGNORECASE)


class Header(NamedTuple):
    """What a file with pixels says of all its frames.

    Attributes:
        window: the levels that are to be shown as black and as white, if it says.
        is_aside: its type is not that of data: it is a localizer, or a picture of a screen.
        owner: tells its patient from others, if the file does.
    """

    shape: tuple[int, int, int]
    frames: int
    series: str
    is_ct: bool
    window: tuple[float, ...]
    is_aside: bool
    is_mosaic: bool
    owner: int


class Slice(NamedTuple):
    """One frame of a file. The geometry is empty if it has no place in a volume.

    Attributes:
        orientation: the directions along a row, and then down a column.
        spacing: between the rows, and then between the columns.
    """

    path: Path
    frame: int
    header: Header
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]

    @property
    def is_placed(self) -> bool:
        sizes = len(self.position), len(self.orientation), len(self.spacing), self.header.shape[2]
        return sizes == (3, 6, 2, 1)

    @property
    def normal(self) -> Float[np.ndarray, "3"]:
        return np.cross(self.orientation[:3], self.orientation[3:])


def read_file(path: Path, **options: Any) -> pydicom.Dataset:
    """Old files have no preamble, and so do not say how they are encoded."""
    data = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in data.file_meta:
        if "SOPClassUID" not in data and "Modality" not in data:
            raise ValueError("it is not a DICOM file")
        is_implicit = data.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        data.file_meta.TransferSyntaxUID = syntax
    return data


def slices_of(path: Path) -> list[Slice]:
    """Empty for a file that holds no image, such as a report."""
    data = read_file(path, stop_before_pixels=True)
    if "Rows" not in data and "Image Storage" in _class_of(data):
        raise ValueError("its header is cut short")
    if "Rows" not in data or data.get("Modality") in ("SEG", "RTDOSE"):
        return []
    header = _header_of(data)
    if header.frames > max(path.stat().st_size, 1):
        raise ValueError(f"it is too small for its {header.frames:,} frames")

    def of_frame(frame: int) -> Slice:
        geometry = (
            _part(data, frame, "PlanePositionSequence").get("ImagePositionPatient"),
            _part(data, frame, "PlaneOrientationSequence").get("ImageOrientationPatient"),
            _part(data, frame, "PixelMeasuresSequence").get("PixelSpacing"),
        )
        position, orientation, spacing = (tuple(map(float, x or ())) for x in geometry)
        return Slice(path, frame, header, position, orientation, spacing)

    if "PerFrameFunctionalGroupsSequence" in data:
        return list(map(of_frame, range(header.frames)))
    first = of_frame(0)
    return [first] if header.frames == 1 else _frames_after(first, data)


def _class_of(data: pydicom.Dataset) -> str:
    stated = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
    return str(uid.UID(stated or uid.SecondaryCaptureImageStorage).name)


def _frames_after(first: Slice, data: pydicom.Dataset) -> list[Slice]:
    """Those of a SPECT or PET reconstruction lie one step apart. Others are a film."""
    detector = next(iter(data.get("DetectorInformationSequence", [])), data)
    first = first._replace(
        position=tuple(map(float, detector.get("ImagePositionPatient") or ())),
        orientation=tuple(map(float, detector.get("ImageOrientationPatient") or ())),
    )
    frames, step = range(first.header.frames), float(data.get("SpacingBetweenSlices") or 0)
    if not (first.is_placed and step and data.get("NumberOfSlices", len(frames)) == len(frames)):
        return [first._replace(frame=n, position=()) for n in frames]
    return [
        first._replace(frame=n, position=tuple(first.position + n * step * first.normal))
        for n in frames
    ]


def _header_of(data: pydicom.Dataset) -> Header:
    is_palette = data.get("PhotometricInterpretation") == "PALETTE COLOR"
    kinds = str(data.get("ImageType", "")).upper()
    is_of_slices = data.get("Modality") in ("CT", "MR", "PT")
    is_localizer = is_of_slices and _LOCALIZER.search(f"{kinds} {data.get('SeriesDescription')}")
    is_of_a_screen = "SCREEN SAVE" in kinds or (
        data.get("SOPClassUID") == uid.SecondaryCaptureImageStorage
        and is_of_slices
        and "ImagePositionPatient" not in data
    )
    owner = data.get("PatientID") or data.get("StudyInstanceUID")
    return Header(
        (data.Rows, data.Columns, 3 if is_palette else data.get("SamplesPerPixel", 1)),
        int(data.get("NumberOfFrames") or 1),
        str(data.get("SeriesInstanceUID")),
        data.get("Modality") == "CT",
        _window_of(data),
        bool(is_localizer or is_of_a_screen),
        "MOSAIC" in kinds,
        hash(str(owner)) if owner else 0,
    )


def identities_of(path: Path) -> list[str]:
    """Those of its patient, study and series."""
    tags = ["PatientID", "StudyInstanceUID", "SeriesInstanceUID"]
    data = read_file(path, stop_before_pixels=True, specific_tags=[*tags, "Modality"])
    return [str(data.get(tag) or "") for tag in tags]


def read_image(path: Path, greys: intensities.Greys) -> Float[np.ndarray, "height width channels"]:
    """From 0 to 1."""
    data = read_file(path)
    if not data.PhotometricInterpretation.startswith("MONOCHROME"):
        return frame_of(data, 0)
    stored = _stored(data, 0)
    levels = _levels(data, 0, stored, fills_padding=not greys.is_plain)
    if data.get("Modality") == "CT":
        return greys.of_ct(levels)
    return greys.of_others(levels, ~_is_padding(data, stored), _window_of(data))


def frame_of(data: pydicom.Dataset, frame: int) -> Float[np.ndarray, "height width channels"]:
    """Grey after its rescale slope and intercept, and with bright for dense; or colours up to 1."""
    stored = _stored(data, frame)
    if data.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, data)[..., :3]
        return colours.astype(np.float32) / np.iinfo(colours.dtype).max
    if not data.PhotometricInterpretation.startswith("MONOCHROME"):
        return stored.astype(np.float32) / (2**data.BitsStored - 1)
    return _levels(data, frame, stored, fills_padding=True)


def _levels(
    data: pydicom.Dataset, frame: int, stored: np.ndarray, fills_padding: bool
) -> Float[np.ndarray, "height width 1"]:
    rescaling = _part(data, frame, "PixelValueTransformationSequence")
    levels = _sign_of(data) * pixels.apply_modality_lut(stored, rescaling).astype(np.float32)
    if fills_padding and (padding := _is_padding(data, stored)).any() and not padding.all():
        is_ct = data.get("Modality") == "CT"  # Whose padding is mostly darker than air, and stays.
        air = np.minimum(levels[padding], intensities.HOUNSFIELD[0])
        levels[padding] = air if is_ct else levels[~padding].min()
    return levels[..., None]


def _stored(data: pydicom.Dataset, frame: int) -> np.ndarray:
    if data.file_meta.TransferSyntaxUID.is_compressed:
        require_extra("scans", "Compressed DICOM files", "imagecodecs")
        from capsjax.data.formats import dicom_codecs

        dicom_codecs.register()
    return pixels.pixel_array(data, index=frame)


def _is_padding(data: pydicom.Dataset, stored: np.ndarray) -> Bool[np.ndarray, "height width"]:
    if not isinstance(value := data.get("PixelPaddingValue"), int):
        return np.zeros(stored.shape, bool)
    # Its type is often given wrongly as signed or unsigned, so the pixels' type reads its bits.
    ends = np.array([value, data.get("PixelPaddingRangeLimit", value)]).astype(stored.dtype)
    return np.asarray((stored >= ends.min()) & (stored <= ends.max()))


def _sign_of(data: pydicom.Dataset) -> int:
    """Hounsfield units mean the same however they are shown."""
    is_inverted = data.get("PhotometricInterpretation") == "MONOCHROME1"
    return -1 if is_inverted and data.get("Modality") != "CT" else 1


def _window_of(data: pydicom.Dataset) -> tuple[float, ...]:
    """The first, if there are several."""
    part = _part(data, 0, "FrameVOILUTSequence")
    if part.get("WindowCenter") is None or not part.get("WindowWidth"):
        return ()
    middle, width = (float(np.ravel(x)[0]) for x in (part.WindowCenter, part.WindowWidth))
    middle *= _sign_of(data)
    return (middle - width / 2, middle + width / 2) if 1 < width < np.inf else ()


def _part(data: pydicom.Dataset, frame: int, sequence: str) -> pydicom.Dataset:
    """Where a frame's facts are: in a group of its own, in that of all frames, or at the top."""
    own = data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    groups = [*own, *data.get("SharedFunctionalGroupsSequence", [])]
    return next((group.get(sequence)[0] for group in groups if group.get(sequence)), data)
