"""Image files: finding them, and reading them with Pillow. Training and prediction share this."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped
from PIL import ExifTags, Image, ImageOps

from capsjax.errors import InputError

Picture = Shaped[np.ndarray, "height width channels"]

MAX_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
SUFFIXES = {suffix: x for suffix, x in Image.registered_extensions().items() if x in _FORMATS}
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "icon\r", "lost+found")
_BACKDROP = (128, 128, 128)  # Behind transparency, it hides neither black nor white drawings.


class Unreadable(InputError):
    """Says why one file cannot be read."""


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    dtype: np.dtype


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def is_picture(name: str | Path) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All files but the litter of operating systems, in order. A circle of links is cut."""
    if (real := folder.resolve()) not in above:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if not is_litter(entry.name):
                path = Path(entry.path)
                yield from files_under(path, above | {real}) if entry.is_dir() else [path]


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        # For a PNG, Pillow's own method would decode the pixels to look for tags behind them.
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow gives the size of a TIFF as it is shown, and of other formats as it is stored.
        height, width = image.size if turned and image.format != "TIFF" else image.size[::-1]
        channels = 1 if Image.getmodebase(image.mode) == "L" else 3
        return Header(height, width, channels, _dtype(image.mode))


def read_picture(path: Path, shape: Sequence[int]) -> Picture:
    """Upright and in this shape: uint8, uint16, or float32 for files of still more depth."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        dtype = _dtype(image.mode)
        if dtype == np.uint8:
            if image.has_transparency_data:
                backdrop = Image.new("RGBA", image.size, _BACKDROP)
                image = Image.alpha_composite(backdrop, image.convert("RGBA"))
            grey = shape[2] == 1 or Image.getmodebase(image.mode) == "L"
            image = image.convert("L" if grey else "RGB")
        pixels = np.atleast_3d(np.asarray(image).astype(dtype))
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinite values")
    return conform(pixels, shape)


def read_mask(path: Path, size: Sequence[int]) -> Bool[np.ndarray, "height width"]:
    """True where the file is not zero; or, if its edges are soft, over half of its peak."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        soft = stored.format == "JPEG"
        colours = image.mode in ("RGBA", "LA", "CMYK")
        levels = np.atleast_3d(np.asarray(image.convert("RGB") if colours else image)).max(-1)
    soft = soft or len(np.unique(levels)) > 32
    return conform_mask(levels > (levels.max() / 2 if soft else 0), size)


def conform(pixels: Picture, shape: Sequence[int]) -> Picture:
    """Stretches an image to this height and width, and between one channel and three."""
    height, width, channels = shape
    result = pixels
    if (pixels.shape[2], channels) == (3, 1):
        result = pixels @ np.array([[0.299], [0.587], [0.114]], np.float32)
    if pixels.shape[:2] != (height, width):
        planes = (Image.fromarray(x.astype(np.float32)) for x in np.moveaxis(result, -1, 0))
        result = np.dstack(
            [np.asarray(x.resize((width, height), Image.Resampling.BILINEAR)) for x in planes]
        )
    if result is not pixels and pixels.dtype.kind != "f":
        result = result.round().astype(pixels.dtype)
    return result.repeat(3, -1) if (result.shape[2], channels) == (1, 3) else result


def conform_mask(mask: Bool[np.ndarray, "h w"], size: Sequence[int]) -> Bool[np.ndarray, "y x"]:
    return conform(mask[..., None].astype(np.float32), (*size, 1))[..., 0] > 0.5


def deepen(pixels: Picture, dtype: np.dtype) -> Picture:
    """The same levels in a type that is at least as deep."""
    if pixels.dtype == dtype:
        return pixels
    if dtype == np.uint16:
        return pixels.astype(dtype) * 257
    return pixels.astype(dtype) / np.iinfo(pixels.dtype).max


def unreadable_error(reasons: Sequence[str]) -> InputError:
    return InputError(
        f"{len(reasons):,} of the images cannot be read. Fix them, or pass --skip-unreadable.\n"
        + "\n".join(f"  {reason}" for reason in reasons)
    )


def _dtype(mode: str) -> np.dtype:
    deep = np.float32 if mode in ("I", "F") else np.uint8
    return np.dtype(np.uint16 if mode.startswith("I;16") else deep)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=sorted(set(SUFFIXES.values()))) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise Unreadable(f"{path}: it is over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise Unreadable(f"{path}: it is not an image in a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise Unreadable(f"{path}: {getattr(error, 'strerror', None) or error}") from None
