"""TIFF files whose bands or depth Pillow would lose, such as a satellite's or a microscope's."""

import logging
import math
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import Shaped
from PIL import Image

_MOST_BANDS_UNNAMED = 16
FAULTS = (
    tifffile.TiffFileError,
    ArithmeticError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # Its errors are reported as ours.


def read(path: Path, most_pixels: int, wanted: bool) -> Shaped[np.ndarray, "h w bands"] | None:
    """None for a file that Pillow reads whole. With `wanted`, transparency counts as a band too."""
    try:
        with tifffile.TiffFile(path) as file:
            series, page = file.series[0], file.series[0].keyframe
            if (axis := band_axis(series.axes, series.shape)) is None:
                return None
            is_plain = page.bitspersample <= 8 and series.axes in ("YXS", "SYX")
            count, colours = series.shape[axis], tifffile.PHOTOMETRIC(page.photometric).name
            if is_plain and (
                colours in ("YCBCR", "SEPARATED", "CIELAB") or (colours, count) == ("RGB", 3)
            ):
                return None
            if math.prod(series.shape) > 4 * most_pixels:
                raise Image.DecompressionBombError
            has_alpha = (
                is_plain and count == (4 if colours == "RGB" else 2) and any(page.extrasamples)
            )
            try:
                stack = np.moveaxis(series.asarray(), axis, -1)
            except (ValueError, KeyError):  # It needs imagecodecs for LZW, and says so.
                if not (is_plain or colours == "RGB") or count > 4:
                    raise
                return _by_pillow(path, has_alpha, wanted)
    except FAULTS:
        return None  # Pillow has the last word on a damaged file.
    return None if has_alpha and not wanted and _is_transparency(stack) else _in_a_known_type(stack)


def band_axis(axes: str, shape: tuple[int, ...]) -> int | None:
    """Unnamed planes may be a volume, unless they were saved from [height, width, bands]."""
    if axes in ("YXS", "SYX", "CYX"):
        return 2 if axes == "YXS" else 0
    is_narrow = len(shape) == 3 and shape[2] <= _MOST_BANDS_UNNAMED and shape[2] < min(shape[:2])
    return 2 if axes == "QYX" and is_narrow else None


def _by_pillow(path: Path, has_alpha: bool, wanted: bool) -> np.ndarray | None:
    with Image.open(path, formats=["TIFF"]) as image:
        stack = np.asarray(image)
    return stack if has_alpha and (wanted or not _is_transparency(stack)) else None


def _is_transparency(stack: np.ndarray) -> bool:
    """Infrared is often tagged as alpha. True alpha is mostly clear or opaque."""
    return bool(np.isin(stack[..., -1], (0, 255)).mean() >= 0.5)


def _in_a_known_type(stack: np.ndarray) -> np.ndarray:
    if stack.dtype in (np.uint8, np.uint16):
        return stack
    if stack.dtype.kind not in "buif" or not np.isfinite(stack := stack.astype(np.float32)).all():
        raise ValueError("it holds NaN, infinite or complex values")
    return stack
