"""The scaling of scans, which are brought to their modality's scale as they are read."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from capsjax.data.dataset import Dataset
from capsjax.data.formats import intensities
from capsjax.data.read.array_checks import Images
from capsjax.data.read.case import ScanFiles
from capsjax.messages import log, times
from capsjax.ops.counting import divide_up
from capsjax.ragged import Ragged
from capsjax.rows import LazyArrays
from capsjax.tasks.overlap import OUTSIDE
from capsjax.tasks.task import Labels
from capsjax.views.preprocessing import (
    VALUES_FOR_STATISTICS,
    Preprocessing,
    sample_of,
    statistics_of,
)


class ScanPreprocessing(Preprocessing):
    files = ScanFiles

    @classmethod
    def fit_to(cls, dataset: Dataset, standardize: bool) -> Self:
        """CT is clipped around the levels of its structures, as in nnU-Net (Isensee et al., 2021).

        Without masks nothing is clipped, since a finding may be a few voxels of the brightest."""
        train, modalities = dataset.splits["train"], dataset.scanning.modalities
        structures: list[np.ndarray] = []
        if isinstance(train.labels, Ragged) and intensities.CT in modalities:
            structures = _samples_of_structures(train.images, train.labels)
        windows = [
            intensities.window_of(ends, [x[:, n] for x in structures if modality == intensities.CT])
            for n, (modality, ends) in enumerate(
                zip(modalities, _extremes(train.images), strict=True)
            )
        ]
        lows, highs = zip(*windows, strict=True)
        everywhere = sample_of(train.images).reshape(-1, len(modalities))
        sample = ((everywhere - lows) / np.subtract(highs, lows)).clip(0, 1)
        statistics = statistics_of(sample if standardize else None, len(modalities))
        fitted = cls(train.images.usual_shape, (0, 1), False, *statistics)
        return dataclasses.replace(fitted, lows=lows, highs=highs, **dataset.scanning._asdict())

    @property
    def spacing_of_arrays(self) -> tuple[float, ...]:
        return self.spacing

    @property
    def range_of_floats(self) -> tuple[Any, ...]:
        return self.lows, self.highs

    def of_arrays(self, images: Images) -> Images:
        """One that is on the scale of scans already stays as it is."""
        scaled = [intensities.normalised(volume, self.modalities) for volume in images]
        return np.array(scaled, np.float32).reshape(images.shape)

    def warn_of_arrays(self) -> None:
        log.warning(
            "An array has no geometry, so it is taken to be upright, with voxels of "
            f"{times(self.spacing)} mm. Give the path of a scan to have it read rightly."
        )

    def describe(self) -> Iterator[str]:
        for modality, low, high in zip(self.modalities, self.lows, self.highs, strict=True):
            if modality == intensities.CT:
                yield f"CT is clipped to {low:.0f} to {high:.0f} Hounsfield units."

    def to_unit_range(self, images: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
        lows, highs = jnp.array(self.lows), jnp.array(self.highs)
        return jnp.clip((images.astype(jnp.float32) - lows) / (highs - lows), 0, 1)

    def _check_levels(self, images: Images, name: str) -> None:
        """Any are clipped."""


def _extremes(images: LazyArrays) -> list[list[float]]:
    """The lowest and the highest level of each channel."""
    channels = (np.moveaxis(chunk, -1, 0) for chunk in images.chunks())
    each = np.array([[(x.min(), x.max()) for x in chunk] for chunk in channels], float)
    return np.column_stack([each[..., 0].min(0), each[..., 1].max(0)]).tolist()


def _samples_of_structures(
    images: LazyArrays, masks: Labels
) -> list[Float[np.ndarray, "n channels"]]:
    """One for each, so that a small structure counts as much as a large one."""
    most, samples = divide_up(VALUES_FOR_STATISTICS, len(images)), collections.defaultdict(list)
    for image, mask in zip(images.chunks(), masks.chunks(), strict=True):
        inside = (mask > 0) & (mask < OUTSIDE)
        levels, classes = image[inside], mask[inside]
        for number in (present := np.flatnonzero(np.bincount(classes))):
            own = levels[classes == number]
            samples[number].append(own[:: max(len(own) * len(present) // most, 1)].astype(float))
    return list(map(np.concatenate, samples.values()))
