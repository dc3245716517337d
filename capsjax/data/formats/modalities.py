"""What the values of a scan say of its modality, where its header is silent or may be wrong."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from capsjax.data.formats.intensities import CT, HOUNSFIELD, MR, RAW

_MOST_SAMPLED = 2**18
_DARKEST_TISSUE, _BRIGHTEST_SOFT_TISSUE, _BRIGHTEST_BONE = -200, 400, 4500
_LARGEST_STANDARDISED = 20


class Levels(NamedTuple):
    """Of one channel of one scan.

    Attributes:
        dark, bright: the levels with 1% of the voxels beyond them.
        median: that of all voxels above the darkest level, which may be padding.
    """

    low: float
    dark: float
    median: float
    bright: float
    high: float
    are_whole: bool

    @classmethod
    def of(cls, channel: np.ndarray) -> Self:
        step = max(round((channel.size / _MOST_SAMPLED) ** (1 / 3)), 1)
        sample, low = channel[::step, ::step, ::step], channel.min().item()
        dark, bright = np.percentile(sample, (1, 99)).tolist()
        above = sample[sample > low]
        median = np.median(above).item() if above.size else low
        return cls(low, dark, median, bright, channel.max().item(), not (sample % 1).any())

    @property
    def are_beyond_bone(self) -> bool:
        return self.bright > _BRIGHTEST_BONE

    @property
    def has_air(self) -> bool:
        """MR may ring below zero too, but then it reaches far higher than bone does."""
        return self.low < _DARKEST_TISSUE and not self.are_beyond_bone

    @property
    def may_be_a_crop_of_ct(self) -> bool:
        """MR has a background at zero, and nothing below it."""
        has_fat = self.dark < -_LARGEST_STANDARDISED and self.bright < HOUNSFIELD[1]
        is_soft = self.low != 0 and self.high < _BRIGHTEST_SOFT_TISSUE
        return self.has_air or has_fat or is_soft

    @property
    def are_no_hounsfield_units(self) -> bool:
        """They were scaled to 0 to 1, to bytes or to a deviation of 1, or lack their intercept."""
        is_standardised = -self.low < _LARGEST_STANDARDISED > self.high and not self.are_whole
        is_scaled = (is_standardised and abs(self.median) < 1) or 0 <= self.low < self.high <= 1
        lacks_its_intercept = self.low > _DARKEST_TISSUE and self.dark < 100 and self.bright > 900
        is_shifted = lacks_its_intercept and self.median > 700
        return is_scaled or (self.low, self.high) == (0, 255) or is_shifted


def modality_of(scans: Sequence[Levels], declared: str) -> str:
    """For nnU-Net, "CT" means only that all scans share a scale, so PET is often declared so."""
    if declared == CT:
        others = sum(x.are_no_hounsfield_units or x.are_beyond_bone for x in scans)
        return RAW if 2 * others > len(scans) else CT
    have_units = any(x.high > _LARGEST_STANDARDISED for x in scans)
    are_crops = have_units and all(x.may_be_a_crop_of_ct for x in scans)
    is_ct = are_crops or 2 * sum(x.has_air for x in scans) >= len(scans)
    return declared or (CT if scans and is_ct else MR)
