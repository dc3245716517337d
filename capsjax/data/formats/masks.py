"""The value of each pixel of a mask, however it was painted and saved."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import ndimage

from capsjax.data.formats import pictures, scan_files
from capsjax.errors import InputError, Unreadable
from capsjax.messages import abridged

Values = Int[np.ndarray, "*sides"]

_COLOUR = 2**32  # A colour that is no grey has this value, plus 0xRRGGBB.
WHITE, LARGEST_CLASS_NUMBER = 255, 63
_FEWEST_SOFT_LEVELS = 3  # Between black and the peak.


class Marks(NamedTuple):
    """A whole number for each pixel or, if the mask `is_soft`, its brightness.

    Attributes:
        lossy: the pixels of a JPEG, with any colours last.
    """

    values: Values
    is_soft: bool = False
    is_alpha: bool = False
    lossy: np.ndarray | None = None

    def cut(self) -> Values:
        """At half of its peak."""
        peak = self.values.max()
        full, half = (1, 0.5) if peak <= 1 else (WHITE, peak / 2)
        return (self.values > half) * np.uint8(full)


def of_file(path: Path) -> Marks:
    stored, is_lossy = pictures.read_stored(path)
    try:
        return of_array(stored, is_lossy)
    except InputError as error:
        raise Unreadable(f"{path}: {error}") from None


def of_array(stored: np.ndarray, is_lossy: bool = False) -> Marks:
    """From `[height, width]`, or with grey or colour and perhaps alpha on a last axis."""
    if not np.isfinite(stored).all():
        raise InputError("A mask holds NaN or infinite values. Replace or remove them.")
    colours, is_alpha = _painted(
        np.atleast_3d(stored.view(np.uint8) if stored.dtype == bool else stored)
    )
    levels = colours.max(-1) if colours.shape[2] > 1 else colours[..., 0]
    if is_lossy or (colours.dtype.kind == "f" and (colours % 1).any()) or _has_slopes(levels):
        return Marks(levels, True, is_alpha, colours if is_lossy else None)
    if (colours == colours[..., :1]).all():
        return Marks(
            levels.astype(np.int64) if levels.dtype.kind == "f" else levels, False, is_alpha
        )
    packed = _COLOUR + colours.astype(np.int64) @ (2**16, 2**8, 1)
    return Marks(np.where((colours == colours[..., :1]).all(-1), levels, packed).astype(np.int64))


def look_like_masks(paths: Sequence[Path]) -> bool:
    """By a few of these files."""
    return all(map(looks_like_a_mask, paths[:: max(len(paths) // 5, 1)][:5]))


def looks_like_a_mask(path: Path) -> bool:
    """Whether most of its pixels lie in flat areas. A damaged file may be one."""
    if path.is_dir() or scan_files.is_dicom(path):
        return False
    try:
        if scan_files.is_volume(path):
            voxels = scan_files.open_scan(path).read()
            is_flat = (voxels[1:] == voxels[:-1]).sum() > 0.7 * voxels[1:].size
            return bool(is_flat and len(np.unique(voxels[::2, ::2])) <= WHITE // 2)
        stored, is_lossy = pictures.read_stored(path)
    except Unreadable:
        return True
    levels = np.atleast_3d(stored)[..., :3].max(-1).astype(float)
    if is_lossy:
        return bool((np.minimum(levels, levels.max() - levels) < 16).mean() > 0.95)
    return bool((levels == np.roll(levels, 1, 1)).mean() > 0.7 and not _has_slopes(levels))


def contrast_of(mask: np.ndarray, levels: np.ndarray) -> float:
    """How much an image changes across a mask's outline, which is most where the mask belongs."""
    inside, steps = mask > 0, []
    for axis in range(mask.ndim):
        ours, theirs = inside.swapaxes(0, axis), levels.swapaxes(0, axis)
        crosses = ours[1:] != ours[:-1]
        steps.append(abs(theirs[1:][crosses] - theirs[:-1][crosses]))
    return float(np.concatenate(steps).mean()) if sum(map(len, steps)) else 0.0


def _painted(stored: np.ndarray) -> tuple[np.ndarray, bool]:
    """The colours; or the alpha, if the mask is a stroke on a clear layer."""
    if stored.shape[2] not in (2, 4):
        return stored, False
    colours, alpha = stored[..., :-1], stored[..., -1:]
    if alpha.min() == alpha.max() and (alpha.any() or colours.min() < colours.max()):
        return colours, False
    is_black = ~colours[alpha[..., 0] > 0].any(-1)
    if is_black.size and 0.05 < is_black.mean() < 1:  # It has a background of its own.
        return colours * (alpha > 0), False
    return alpha, True


def _has_slopes(levels: np.ndarray) -> bool:
    """On a soft edge nearly every pixel has a brighter neighbour. Numbered objects are flat."""
    peak = levels.max()
    between = (levels > 0) & (levels < peak)
    if peak <= LARGEST_CLASS_NUMBER or len(np.unique(levels[between])) < _FEWEST_SOFT_LEVELS:
        return False
    return bool((ndimage.maximum_filter(levels, 3) > levels)[between].mean() > 2 / 3)


def value_of(text: str) -> int:
    """A whole number, or a colour such as #ff0000. Anything else raises a `ValueError`."""
    if not text.startswith("#"):
        return int(text)
    red, green, blue = bytes.fromhex(text[1:])
    return red if red == green == blue else _COLOUR + int(text[1:], 16)


def palette(values: Sequence[int]) -> np.ndarray:
    """The pixel of each value: a number in the smallest type that holds all, or else a colour."""
    if max(values) < _COLOUR:
        return np.array(values, np.result_type(*map(np.min_scalar_type, values)))
    colours = [[*(x - _COLOUR).to_bytes(3)] if x >= _COLOUR else [x] * 3 for x in values]
    return np.array(colours, np.uint8)


def text_of(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def listed(values: Sequence[int]) -> str:
    if len(values) > 10:
        return f"{len(values):,} values from {text_of(values[0])} to {text_of(values[-1])}"
    return abridged([text_of(value) for value in values]) or "no value"
