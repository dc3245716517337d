"""The scaling of signals, which have no usual range."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from capsjax.data.dataset import Dataset
from capsjax.data.find.signal_rows import index_to_predict
from capsjax.data.index import Index
from capsjax.data.read.array_checks import Images
from capsjax.data.read.signals import SignalFiles
from capsjax.errors import InputError
from capsjax.files import PathLike, local_path
from capsjax.ragged import Ragged
from capsjax.settings.keys import Data
from capsjax.views.preprocessing import Preprocessing, sample_of

_LONGEST_OVER_THE_MEDIAN = 4  # One long recording must not make every batch as long.
_FAR_OUTSIDE = 10


@dataclasses.dataclass(frozen=True)
class SignalPreprocessing(Preprocessing):
    """A channel's mean is in `lows`, and that plus its deviation in `highs`. Nothing is clipped.

    Its `shape` has the length of a training batch.

    Attributes:
        lengths: the shortest and the longest in training.
    """

    lengths: tuple[int, ...] = ()

    files = SignalFiles

    @classmethod
    def fit_to(cls, dataset: Dataset, standardize: bool) -> Self:
        signals = dataset.splits["train"].images
        assert isinstance(signals, Ragged)
        (usual, channels), lengths = signals.usual_shape, signals.shapes[:, 0]
        ends = np.array([(x.min(), x.max()) for x in signals.each()], float)
        low, high, sample = ends.min().item(), ends.max().item(), sample_of(signals, whole=True)
        mean, std = (sample.mean(0), sample.std(0)) if standardize else np.zeros((2, channels))
        fitted = cls(
            (min(int(lengths.max()), _LONGEST_OVER_THE_MEDIAN * usual), channels),
            (low, high if high > low else low + 1),
            False,
            (0.0,) * channels,
            (1.0,) * channels,
            spacing=dataset.scanning.spacing,
            lows=tuple(mean.tolist()),
            highs=tuple((mean + np.where(std > 1e-7 * abs(mean), std, 1 + abs(mean))).tolist()),
            lengths=(int(lengths.min()), int(lengths.max())),
        )
        for name in ("validation", "test"):
            fitted.check_all(dataset.splits[name].images, f"A signal of the {name} split")
        return fitted

    @property
    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return self.lows, tuple(np.subtract(self.highs, self.lows).tolist())

    @property
    def range_of_floats(self) -> tuple[Any, ...]:
        return self.lows, self.highs

    def find_inputs(self, paths: Iterable[PathLike], data: Data, sifts_files: bool) -> Index:
        length = self.lengths[0] if len(set(self.lengths)) == 1 else 0
        named, asked = list(map(local_path, paths)), data.label or data.target
        return index_to_predict(named, asked, length, self.shape[-1])

    def describe(self) -> Iterator[str]:
        (shortest, longest), length = self.lengths, self.shape[0]
        if shortest < longest:
            yield f"The signals have {shortest:,} to {longest:,} samples. Padding is masked."
        if longest > length:
            yield f"A step takes {length:,} samples of a longer one, at random. Scoring takes all."

    def to_unit_range(self, images: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
        mean, deviation = map(jnp.array, self.statistics)
        return (images.astype(jnp.float32) - mean) / deviation

    def _check_levels(self, images: Images, name: str) -> None:
        """A spike may be what is to be found, so most of a signal must be far outside."""
        low, high = self.value_range
        distances = abs(images - (low + high) / 2)
        if 2 * (distances > _FAR_OUTSIDE * (high - low)).sum() > np.isfinite(images).sum():
            raise InputError(
                f"{name} runs from {np.nanmin(images):g} to {np.nanmax(images):g}, and the "
                f"training signals from {low:g} to {high:g}. Give it in the same units."
            )
