"""What a caller may give in place of files: arrays, lists of them, and Pillow's images."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from capsjax.data.formats import pictures
from capsjax.data.read.array_checks import as_array


def listed(given: Any) -> Any:
    """An array as it is, and anything else that holds paths or images as a list."""
    if isinstance(given, str | os.PathLike | Image.Image):
        return [given]
    is_array = len(getattr(given, "shape", ())) > 1
    return list(given) if np.iterable(given) and not is_array else given


def pixels_of(image: Any, shape: Sequence[int]) -> np.ndarray:
    """One of Pillow's images is read as its file would be, if the model takes such files."""
    if not isinstance(image, Image.Image) or shape[2:] not in ((1,), (3,)):
        return as_array(image, "images")
    if image.mode == "I" and image.format != "PPM":  # Whole numbers, on the scale of training.
        return np.asarray(image)
    return pictures.pixels_of(image, shape)


def sides_of(image: Any) -> tuple[int, ...]:
    """The height and width of one image, as it is shown."""
    if isinstance(image, Image.Image):
        return ImageOps.exif_transpose(image).size[::-1]
    shape = as_array(image, "image").shape
    return shape[1:3] if len(shape) == 4 else shape[:2]
