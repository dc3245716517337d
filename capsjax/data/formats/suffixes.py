"""Files that hold data in a format that is not read, and what to do with each."""

from pathlib import PurePath

from PIL import Image

_AS_NPZ = "Save the arrays with numpy.savez(path, x_train=images, y_train=labels)."
_AS_PNG = "Convert them to PNG or JPEG."
_AS_CSV = "Write a CSV list with a line for each image."
_INSTEAD = "To read them instead, pass --axes=3 for series, or --axes=2 for single images."

# What they are, whether they may hold images, and the cure.
_FORMATS = {
    ".nii .nii.gz .nrrd .nhdr .mha .mhd .hdr": (
        "volumes, if they lie beside pictures",
        True,
        "Pass --axes=3 to read them instead.",
    ),
    ".dcm .dicom .ima": ("DICOM files, if they lie beside pictures", True, _INSTEAD),
    ".mgz .mgh .mnc .mrc": ("volumes of another format", True, "Convert them to NIfTI."),
    ".raw .zraw .img": (
        "bare pixels, if no header is read with them",
        True,
        "Give a volume its .mhd or .hdr file, and convert a camera's raw photos to PNG.",
    ),
    ".heic .heif .jxl .psd .svg .pdf .exr": ("images of another format", True, _AS_PNG),
    ".cr2 .cr3 .nef .arw .dng": ("raw photos", True, _AS_PNG),
    ".svs .ndpi .czi .nd2 .lif": ("microscope scans", True, "Cut them into PNG or TIFF tiles."),
    ".mp4 .avi .mov .mkv .webm": ("videos", True, "Save their frames as PNG or JPEG."),
    ".npy": (
        "arrays, unless each is a signal",
        True,
        f"For signals, pass --axes=1. Or else: {_AS_NPZ}",
    ),
    ".wav": ("sound, if it lies beside pictures", True, "Pass --axes=1 to read it instead."),
    ".mp3 .flac .ogg .m4a .aiff": ("sound of another format", True, "Convert it to WAV."),
    ".h5 .hdf5 .mat .fits": ("arrays of another format", True, _AS_NPZ),
    ".pkl .pickle .p .pt .pth": ("pickles, which are never loaded", True, _AS_NPZ),
    ".arrow .tfrecord .tfrec .mdb": ("records", True, "Save their images as files."),
    ".rar .7z .zst": ("archives of another format", True, "Unpack them."),
    ".numbers": ("Apple's spreadsheets", False, "Export them as CSV."),
    ".json .xml .geojson": (
        "JSON or XML files, other than lists and COCO's",
        False,
        f"If they hold labels: {_AS_CSV}",
    ),
}
_BY_SUFFIX = {suffix: facts for suffixes, facts in _FORMATS.items() for suffix in suffixes.split()}
_NO_DICOM = {*_BY_SUFFIX, *Image.registered_extensions(), ".txt", ".csv", ".md"} - {".img", ".raw"}


def is_known(name: str) -> bool:
    """Whether its suffix says what a file is."""
    return suffix_of(name) in _NO_DICOM


def suffix_of(name: str) -> str:
    return ".nii.gz" if name.lower().endswith(".nii.gz") else PurePath(name).suffix.lower()


def stem_of(name: str) -> str:
    """DICOM files and series are often named by numbers between dots, which are no suffix."""
    suffix = suffix_of(name)
    return name[: -len(suffix)] if suffix[1:2].isalpha() else name


def holds_images(name: str) -> bool:
    return (suffix := suffix_of(name)) in _BY_SUFFIX and _BY_SUFFIX[suffix][1]


def advice(name: str) -> str:
    """Two sentences on a file's format, or nothing if that is not known."""
    if (suffix := suffix_of(name)) not in _BY_SUFFIX:
        return ""
    kind, _, cure = _BY_SUFFIX[suffix]
    return f"capsjax does not read {suffix} ({kind}). {cure}"
