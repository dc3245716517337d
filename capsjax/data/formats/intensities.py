"""Bringing scans to one scale. CT has a unit, which is kept. MR has none, and nor has the rest."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from capsjax import names
from capsjax.errors import InputError

Voxels = Float[np.ndarray, "*sides channels"]

CT, MR = "CT", "MR"
_SPELLINGS = {"ct": CT} | dict.fromkeys(("mr", "mri", "pet", "us", "other"), MR)
_HOUNSFIELD = (-1024, 3071)  # Below it lies a scanner's padding, and above it only metal.
_LOWEST_OF_A_CT = (-9000, -200)  # From the lowest padding to less than any soft tissue has.
_MOST_DEVIATIONS = 1000  # Half precision must hold it.
_CLIPPED_PERCENT = 0.5


def parsed(text: str, channels: int) -> tuple[str, ...]:
    """The modality of each channel, from `--modality`."""
    given = [_SPELLINGS.get(names.plain(x), "") for x in text.split(",")]
    if not all(given) or len(given) not in (1, channels):
        raise InputError(
            f"--modality takes CT or MR, once or for each of the {channels} channels, not {text!r}."
        )
    return tuple(given * (channels // len(given)))


def look_like_ct(voxels: Voxels) -> list[bool]:
    """For each channel. Air and lung have Hounsfield units below zero, where MR has no values."""
    low, high = _LOWEST_OF_A_CT
    return [bool(low < x.min() < high) for x in np.moveaxis(voxels, -1, 0)]


def normalised(voxels: Voxels, modalities: Sequence[str]) -> Voxels:
    """In half precision. An MR channel gets mean 0 and deviation 1 above its darkest level, which
    may be a background that was cut away."""
    result = np.empty(voxels.shape, np.float16)
    for number, modality in enumerate(modalities):
        channel = voxels[..., number]
        mean, deviation = (0, 1) if modality == CT else _statistics(channel)
        limits = _HOUNSFIELD if modality == CT else (-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        for ours, plane in zip(result[..., number], channel, strict=True):  # A whole copy is large.
            ours[:] = ((plane - np.float32(mean)) / np.float32(deviation or 1)).clip(*limits)
    return result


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


def window_of(modality: str, everywhere: np.ndarray, in_structures: np.ndarray) -> Sequence[float]:
    """The levels that become 0 and 1, from samples of one channel of the training scans."""
    if modality == CT:
        sample = in_structures if in_structures.size and np.ptp(in_structures) else everywhere
        low, high = np.percentile(sample, (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT)).tolist()
    else:
        low, high = float(everywhere.min()), float(everywhere.max())
    return (low, high) if low < high else (low - 1, high + 1)


def as_picture(levels: Voxels, is_ct: bool) -> Voxels:
    """One grey DICOM image, from 0 to 1."""
    ends = np.percentile(levels, (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT))
    low, high = _HOUNSFIELD if is_ct else ends if np.ptp(ends) else (levels.min(), levels.max())
    return np.asarray(((levels - low) / ((high - low) or 1)).clip(0, 1), np.float32)
