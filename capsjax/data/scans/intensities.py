"""Bringing scans to one scale. CT has a unit, which is kept. MR has none, and nor has the rest."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from capsjax.data import names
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
        if modality == CT:
            result[..., number] = channel.clip(*_HOUNSFIELD)
        else:
            result[..., number] = _standardised(channel).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return result


def _standardised(channel: np.ndarray) -> np.ndarray:
    """The sums are in double precision, so that every machine gets the same result."""
    above = channel[channel > channel.min()]
    if not above.size or above.min() == above.max():  # It has one or two levels.
        above = channel
    mean = np.float32(above.mean(dtype=float))
    deviation = np.float32(np.square(above - mean).mean(dtype=float) ** 0.5)
    return np.asarray((channel - mean) / (deviation or 1))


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
