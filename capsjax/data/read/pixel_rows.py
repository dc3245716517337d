"""Lists that hold the images themselves: a label and all the pixels on each line."""

import io
import math
import re
from pathlib import Path

import numpy as np

from capsjax import names
from capsjax.data.find.list_text import decoded
from capsjax.errors import InputError

_PIXEL = re.compile(r"(pixel|pix|px|p)\d+|\d+x\d+")
_FEWEST_PIXELS = 16


def read_pixel_rows(path: Path, label: str) -> tuple[dict[str, np.ndarray], str] | None:
    """The arrays and a line on how they were read, or None unless the header names pixels."""
    header, _, body = decoded(path).lstrip().partition("\n")
    separator = max(",;\t", key=header.count)
    headings = [names.letters(heading) for heading in header.split(separator)]
    pixels = [column for column, heading in enumerate(headings) if _PIXEL.fullmatch(heading)]
    if len(pixels) < max(_FEWEST_PIXELS, len(headings) - 3):
        return None
    side, wanted = math.isqrt(len(pixels)), names.letters(label or "label")
    if side**2 != len(pixels):
        raise InputError(
            f"{path} has {len(pixels):,} pixels to a line, which make no grey square. Save the "
            "images with numpy.savez(path, x_train=images, y_train=labels)."
        )
    if wanted not in headings:
        raise InputError(f"{path} has pixels, and no column {wanted!r}. Pass --label=COLUMN.")
    if not body.strip():
        raise InputError(f"{path} has a header and no images.")

    def read(columns: list[int], dtype: type) -> np.ndarray:
        lines = (line for line in io.StringIO(body) if line.strip(f" \r\n{separator}"))
        return np.loadtxt(lines, dtype, None, separator, usecols=columns, ndmin=2, quotechar='"')

    try:
        images, labels = read(pixels, np.float32), read([headings.index(wanted)], str)[:, 0]
    except ValueError as error:
        raise InputError(f"{path} has a line that is not a label and pixels: {error}") from None
    if np.array_equal(images, np.clip(images, 0, 255).round()) and images.max() > 1:
        images = images.astype(np.uint8)
    if np.char.isdecimal(labels).all() and np.char.str_len(labels).max() < 10:
        labels = labels.astype(int)
    arrays = {"x_train": images.reshape(-1, side, side), "y_train": labels}
    return arrays, f"Each line is an image of {side}×{side}, row by row, with its {wanted!r}."
