"""Reading image files with Pillow."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped
from PIL import ExifTags, Image, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from capsjax.data.formats import scan_files
from capsjax.data.formats.intensities import Greys
from capsjax.errors import InputError, Unreadable
from capsjax.files import is_io_failure, replacing

Picture = Shaped[np.ndarray, "height width channels"]

MAX_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
SUFFIXES = {suffix: x for suffix, x in Image.registered_extensions().items() if x in _FORMATS}
# The bytes of a pixel that Pillow drops, and the way of unpacking that gives them instead.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
_AS_A_VOLUME = "Without --axes=2, a folder of such files is read as volumes"
_BACKDROP = (128, 128, 128)  # Behind transparency, it hides neither black nor white drawings.


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    dtype: np.dtype
    frames: int = 1
    window: tuple[float, ...] = ()  # Of a CT image.


def is_picture(name: str | Path) -> bool:
    return (name if isinstance(name, Path) else Path(name)).suffix.lower() in SUFFIXES


def read_header(path: Path) -> Header:
    if scan_files.is_dicom(path):
        return _dicom_header(path)
    if (stack := _stack(path)) is not None:
        height, width, channels = stack.shape
        return Header(height, width, channels, stack.dtype)
    with opened(path) as image:
        # Pillow gives the size of a TIFF as it is shown, and of other formats as it is stored.
        turned = _is_turned(image) and image.format != "TIFF"
        height, width = image.size if turned else image.size[::-1]
        channels = 1 if Image.getmodebase(image.mode) == "L" else 3
        dtype = np.dtype(np.uint16) if _has_deep_colours(image) else _dtype(image)
        frames = getattr(image, "n_frames", 1) if image.format == "GIF" else 1
        return Header(height, width, channels, dtype, frames)


def read_picture(path: Path, shape: Sequence[int], greys: Greys = Greys()) -> Picture:
    """Upright and in this shape: uint8, uint16, or float32 for files of still more depth."""
    channels = shape[2]
    if (stack := _stack(path, channels not in (1, 3), greys)) is not None:
        if stack.shape[2] != channels and not (channels in (1, 3) and stack.shape[2] in (1, 3, 4)):
            raise Unreadable(f"{path}: it has {stack.shape[2]} channels, and {channels} are needed")
        return conform(stack if stack.shape[2] == channels else stack[..., :3], shape)
    if channels not in (1, 3):
        raise Unreadable(f"{path}: it is grey or in colour, and {channels} channels are needed")
    with opened(path) as stored:
        if isinstance(stored, JpegImageFile):
            return pixels_of(_shrunk(stored, shape), shape)
        if _has_deep_colours(stored):
            return conform(_deep_colours(path), shape)
        return pixels_of(stored, shape)


def pixels_of(stored: Image.Image, shape: Sequence[int]) -> Picture:
    """The same for an image that is open."""
    image, dtype = ImageOps.exif_transpose(stored), _dtype(stored)
    if dtype == np.uint8:
        if image.has_transparency_data:
            backdrop = Image.new("RGBA", image.size, _BACKDROP)
            image = Image.alpha_composite(backdrop, image.convert("RGBA"))
        image = _grey_or_rgb(image, shape[2])
    pixels = np.atleast_3d(np.asarray(image, dtype))
    if dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError("it holds NaN or infinite values")
    return conform(pixels, shape)


def read_stored(path: Path) -> tuple[np.ndarray, bool]:
    """A mask's numbers, upright, with any colours and alpha last; and whether it is a JPEG."""
    with opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode in ("CMYK", "YCbCr", "PA") or (image.mode == "P" and _is_for_show(image)):
            image = image.convert("RGBA")
        return np.asarray(image), isinstance(stored, JpegImageFile)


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


def deepen(pixels: Picture, dtype: np.dtype) -> Picture:
    """The same levels in a type that is at least as deep."""
    if pixels.dtype == dtype:
        return pixels
    if dtype == np.uint16:
        return pixels.astype(dtype) * 257
    return pixels.astype(dtype) / np.iinfo(pixels.dtype).max


def unreadable_error(
    reasons: Sequence[str], are_all: bool = False, cases: str = "images"
) -> InputError:
    some = f"{len(reasons):,} of the {cases} cannot be read. Fix them, or pass --skip-unreadable."
    return InputError(
        "\n  ".join([f"None of the {cases} can be read." if are_all else some, *reasons])
    )


def write_png(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        Image.fromarray(pixels).save(file, "PNG")


def _stack(path: Path, wanted: bool = False, greys: Greys = Greys()) -> Picture | None:
    """The pixels of a file that is not for Pillow: a DICOM image, or a TIFF of many bands."""
    if scan_files.is_dicom(path):
        _dicom_header(path)
        from capsjax.data.formats import dicom

        with scan_files.explained(path):
            return dicom.read_image(path, greys)
    if not scan_files.is_tiff(path):
        return None
    from capsjax.data.formats import bands

    if scan_files.is_volume(path):
        raise Unreadable(f"{path}: it is a stack of several pages. {_AS_A_VOLUME}")
    with _explained(path):
        return bands.read(path, MAX_PIXELS, wanted)


def _dicom_header(path: Path) -> Header:
    scan_files.require_libraries()
    from capsjax.data.formats import dicom

    with scan_files.explained(path):
        if not (slices := dicom.slices_of(path)):
            raise ValueError("it is a DICOM file without an image")
        (height, width, channels), header = slices[0].header.shape, slices[0].header
        if header.is_mosaic:
            raise ValueError(
                "it is a mosaic of a volume's slices. Convert it to NIfTI with dcm2niix"
            )
        if header.frames > 1:
            raise ValueError(f"it has {header.frames:,} frames. {_AS_A_VOLUME}")
        if height * width > MAX_PIXELS:
            raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels")
    return Header(height, width, channels, np.dtype(np.float32), 1, header.window * header.is_ct)


def _has_deep_colours(image: Any) -> bool:
    return image.format == "PNG" and bool(image.tile) and image.tile[0].args in _LOW_BYTES


def _deep_colours(path: Path) -> Picture:
    """Pillow keeps one byte of a PNG's 16 bits, so it decodes the file once for each."""
    with opened(path) as high, opened(path) as low:
        [tile] = low.tile
        low.tile = [tile._replace(args=_LOW_BYTES[str(tile.args)])]
        upper, lower = (np.asarray(ImageOps.exif_transpose(x), np.uint16) for x in (high, low))
    pixels = upper << 8 | (lower[..., [1, 1, 1, 3]] if tile.args == "LA;16B" else lower)
    if pixels.shape[2] == 3:
        return pixels
    colours, alpha = pixels[..., :3], pixels[..., 3:] / np.float32(65535)
    return (alpha * colours + (1 - alpha) * 257 * _BACKDROP[0]).round().astype(np.uint16)


def _is_for_show(image: Image.Image) -> bool:
    """Whether a palette's entry 0 is evidently not the background, so that its colours count."""
    indices = np.asarray(image)
    first = np.unique(indices, return_index=True)[1]
    used = np.asarray(image.convert("RGBA")).reshape(-1, 4)[first]
    is_zero = indices.ravel()[first] == 0
    is_blank = (used[:, :3] == 0).all(1) | (used[:, 3] == 0)
    is_grey = (used[:, :3] == used[:, :1]).all()
    if (used[~is_zero, 3] == 0).any():
        return True
    return bool(is_zero.any() and not is_blank[is_zero].any() and (is_grey or is_blank.any()))


def _shrunk(jpeg: JpegImageFile, shape: Sequence[int]) -> Image.Image:
    """At the size of `shape`, before it is turned upright, so that no full-size copy is made."""
    size = (shape[0], shape[1]) if _is_turned(jpeg) else (shape[1], shape[0])
    # Twice the size leaves the resizing enough to average over.
    _, box = jpeg.draft(None, (2 * size[0], 2 * size[1])) or (None, None)
    return _grey_or_rgb(jpeg, shape[2]).resize(size, Image.Resampling.BILINEAR, box)


def _grey_or_rgb(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 or Image.getmodebase(image.mode) == "L" else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _is_turned(image: Image.Image) -> bool:
    # For a PNG, Pillow's own method would decode the pixels to look for tags behind them.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _dtype(image: Image.Image) -> np.dtype:
    # Pillow opens a PGM of over 8 bits as 32-bit integers, which it scales to 16 bits.
    deep_pgm = (image.format, image.mode) == ("PPM", "I")
    if deep_pgm or image.mode.startswith("I;16"):
        return np.dtype(np.uint16)
    return np.dtype(np.float32 if image.mode in ("I", "F") else np.uint8)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    with _explained(path), Image.open(path, formats=sorted(set(SUFFIXES.values()))) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise Unreadable(f"{path}: it is over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise Unreadable(f"{path}: it is not an image in a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        if is_io_failure(error):  # The file may be healthy, so it must not be skipped.
            raise OSError(f"Cannot read {path}: {error}") from None
        raise Unreadable(f"{path}: {getattr(error, 'strerror', None) or error}") from None
