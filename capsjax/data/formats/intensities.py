"""Bringing scans to one scale. CT and RAW keep their units, and MR has none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from capsjax import names
from capsjax.errors import InputError

Voxels = Float[np.ndarray, "*sides channels"]

CT, MR, RAW = "CT", "MR", "RAW"
HOUNSFIELD = (-1024, 3071)  # Below it lies a scanner's padding, and above it only metal.
_SPELLINGS = {"ct": CT, "raw": RAW} | dict.fromkeys(("mr", "mri", "pet", "us", "other"), MR)
_MOST_DEVIATIONS = 1000  # Half precision must hold it.
_CLIPPED_PERCENT = 0.5
_SHARE_OF_THE_WINDOW = 0.75


def parsed(text: str, channels: int) -> tuple[str, ...]:
    """The modality of each channel, from `--modality`."""
    given = [_SPELLINGS.get(names.plain(x), "") for x in text.split(",")]
    if not all(given) or len(given) not in (1, channels):
        raise InputError(
            f"--modality takes CT, MR or RAW, once or for each of the {channels} channels, not "
            f"{text!r}."
        )
    return tuple(given * (channels // len(given)))


def dtype_of(modalities: Sequence[str]) -> np.dtype:
    return np.dtype(np.float32 if RAW in modalities else np.float16)


def normalised(voxels: Voxels, modalities: Sequence[str]) -> Voxels:
    """An MR channel gets mean 0 and deviation 1 above its darkest level, which may be a background
    that was cut away."""
    result = np.empty(voxels.shape, dtype_of(modalities))
    for number, modality in enumerate(modalities):
        channel = voxels[..., number]
        mean, deviation = _statistics(channel) if modality == MR else (0, 1)
        limits = {CT: HOUNSFIELD, MR: (-_MOST_DEVIATIONS, _MOST_DEVIATIONS)}.get(modality)
        for ours, plane in zip(result[..., number], channel, strict=True):  # A whole copy is large.
            scaled = (plane - np.float32(mean)) / np.float32(deviation or 1)
            ours[:] = scaled.clip(*limits) if limits else scaled
    return result


def fill_padding(voxels: Voxels) -> None:
    """The lowest number of 16 bits marks where nothing was measured. It becomes the darkest."""
    for channel in np.moveaxis(voxels, -1, 0):
        if channel.min() == -(2**15) < channel.max():
            padding = channel == -(2**15)
            channel[padding] = channel.min(where=~padding, initial=np.inf)


def _statistics(channel: np.ndarray) -> tuple[float, float]:
    """The sums are in double precision, so that every machine gets the same result."""
    darkest = channel.min()

    def above(floor: float) -> tuple[float, float]:
        planes = (plane[plane > floor].astype(float) - darkest for plane in channel)
        count, total, squares = np.sum([(x.size, x.sum(), np.square(x).sum()) for x in planes], 0)
        mean = total / max(count, 1)
        return darkest + mean, max(squares / max(count, 1) - mean**2, 0) ** 0.5

    mean, deviation = above(darkest)
    has_more_levels = deviation > 1e-6 * (mean - darkest)
    return (mean, deviation) if has_more_levels else above(-np.inf)


def window_of(extremes: Sequence[float], structures: Sequence[np.ndarray]) -> Sequence[float]:
    """The levels that become 0 and 1: those of all `structures`, or else the `extremes`."""
    ends = [np.percentile(x, (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT)) for x in structures]
    low, high = extremes
    if ends and (width := np.ptp(ends)):
        # With no margin, all that is darker would look like a structure's own darkest part.
        low, high = max(np.min(ends) - width / 4, low), min(np.max(ends) + width / 4, high)
    return (float(low), float(high)) if low < high else (float(low) - 1, float(high) + 1)


class Greys(NamedTuple):
    """How one grey DICOM image is brought to 0 to 1.

    Three quarters of that range go to a window, and the rest to all levels, so none is clipped.

    Attributes:
        window: that of all CT images, so that a unit is the same grey in each.
        is_plain: gives the whole range to the middle 99% of the levels, and minds no padding.
    """

    window: tuple[float, ...] = ()
    is_plain: bool = False

    def of_ct(self, levels: Voxels) -> Voxels:
        return _windowed(levels, self.window or HOUNSFIELD, HOUNSFIELD)

    def of_others(
        self, levels: Voxels, is_measured: Bool[np.ndarray, "*sides"], window: Sequence[float]
    ) -> Voxels:
        """A header's `window` is passed over if it misses most of the image."""
        measured = levels[is_measured] if is_measured.any() and not self.is_plain else levels
        extremes = measured.min(), measured.max()
        middle = np.percentile(measured, (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT)).tolist()
        middle = middle if middle[0] < middle[1] else extremes
        if self.is_plain:
            return _ramp(levels, *middle)
        is_shown = window and ((measured >= window[0]) & (measured <= window[1])).mean() > 0.1
        ends = (max(window[0], middle[0]), min(window[1], middle[1])) if is_shown else middle
        return _windowed(levels, ends, extremes)


def _windowed(levels: Voxels, window: Sequence[float], extremes: Sequence[float]) -> Voxels:
    whole = _ramp(levels, *extremes)
    return whole + np.float32(_SHARE_OF_THE_WINDOW) * (_ramp(levels, *window) - whole)


def _ramp(levels: Voxels, low: float, high: float) -> Voxels:
    return np.asarray(((levels - low) / ((high - low) or 1)).clip(0, 1), np.float32)
