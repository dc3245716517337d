"""Scaling images as a model expects, and checking that they are on the scale of training."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from capsjax.data.dataset import Dataset, Scanning
from capsjax.data.find.inputs import index_of_inputs
from capsjax.data.index import Index
from capsjax.data.kinds import KINDS
from capsjax.data.read.array_checks import FULL_SCALE, Images
from capsjax.data.read.case import PictureFiles
from capsjax.errors import InputError
from capsjax.files import PathLike
from capsjax.messages import log
from capsjax.ops.counting import divide_up
from capsjax.ragged import Ragged
from capsjax.rows import LazyArrays
from capsjax.settings.keys import Data

VALUES_FOR_STATISTICS = 2**22
_FAR_DARKER = 8


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How pixels become a model's input: scaled to [0, 1], then standardised by channel.

    Attributes:
        shape: the sides and the channels of what the model takes, which may be a patch.
        value_range: the values that become 0 and 1.
        conventional: the training images had the range that their type implies: 0 to 255 for
            uint8, 0 to 65535 for uint16, 0 to 1 for floats. All three types are then understood.
        resizes: the training images were brought to this shape, and so others are too.
        spacing: the size of a pixel of that shape along each axis, for scans and for patches.
        modalities, contrasts, window, is_plain: as in `Scanning`.
        lows, highs: for scans, each channel's values that become 0 and 1. Others are clipped.
        centre_crop: the side of the middle that the module gets, if it does not get all.
    """

    shape: tuple[int, ...]
    value_range: tuple[float, ...]
    conventional: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resizes: bool = False
    spacing: tuple[float, ...] = ()
    modalities: tuple[str, ...] = ()
    contrasts: tuple[str, ...] = ()
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()
    window: tuple[float, ...] = ()
    is_plain: bool = False
    centre_crop: int | None = None

    files: ClassVar[Any] = PictureFiles  # What opens a case of such data.

    @classmethod
    def fit(cls, images: LazyArrays, standardize: bool, resizes: bool = False) -> Self:
        extremes = np.array([(chunk.min(), chunk.max()) for chunk in images.chunks()], float)
        low, high = extremes.min().item(), extremes.max().item()
        peak = FULL_SCALE.get(images.dtype, 1 if images.dtype.kind == "f" else 255)
        conventional = low >= 0 and high <= peak
        low, high = (0, peak) if conventional else (low, high if high > low else low + 1)
        sample = (sample_of(images) - low) / (high - low) if standardize else None
        statistics = statistics_of(sample, images.usual_shape[-1])
        return cls(images.usual_shape, (low, high), conventional, *statistics, resizes)

    @classmethod
    def fit_to(cls, dataset: Dataset, standardize: bool) -> Self:
        """To the training images. The others must be on the same scale."""
        fitted = cls.fit(dataset.splits["train"].images, standardize, dataset.resizes)
        fitted = dataclasses.replace(fitted, **dataset.scanning._asdict())
        for name in ("validation", "test"):
            fitted.check_all(dataset.splits[name].images, f"The {name} split")
        return fitted

    @property
    def axes(self) -> int:
        return len(self.shape) - 1

    @property
    def model_shape(self) -> tuple[int, ...]:
        """That of what the module gets."""
        *sides, channels = self.shape
        return (*(min(side, self.centre_crop or side) for side in sides), channels)

    @property
    def range_of_floats(self) -> tuple[Any, ...]:
        """The floats that become 0 and 1, for all channels or for each."""
        return self._range(np.dtype(np.float32))

    @property
    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the deviation of each channel in training."""
        return self.mean, self.std

    @property
    def scanning(self) -> Scanning:
        return Scanning(self.modalities, self.contrasts, self.spacing, self.window, self.is_plain)

    def is_usable(self) -> bool:
        """Whether the fields fit together, as those read from a file may not."""
        (low, high), (*_, channels) = self.value_range, self.shape
        sizes_fit = self.axes in KINDS and len(self.mean) == len(self.std) == channels
        finite = np.isfinite([low, high, *self.mean, *self.std]).all()
        return bool(sizes_fit and finite and low < high and min(self.std) > 0)

    def find_inputs(self, paths: Iterable[PathLike], data: Data, sifts_files: bool) -> Index:
        """The cases to predict, for a model that was trained with these keys."""
        if self.axes == 3 and not self.modalities:
            raise InputError(
                "This model was trained on arrays, whose orientation and scale it does not know. "
                "Give it arrays like those, in Python."
            )
        are_volumes, masks = bool(self.modalities), (data.masks, data.within)
        return index_of_inputs(paths, are_volumes, self.contrasts, masks, sifts_files, data.images)

    def check(self, images: Images, name: str, any_size: bool = False) -> None:
        """Refuses images that are not like those of training, and names a doubtful scale."""
        sides = KINDS[self.axes].sides if any_size else self.shape[:-1]
        has_the_channels = images.shape[self.axes + 1 :] == (self.shape[-1],)
        if not (has_the_channels and (any_size or images.shape[1:-1] == sides)):
            raise InputError(
                f"{name} must be [count, {', '.join(map(str, sides))}, {self.shape[-1]}], like the "
                f"training images, not {list(images.shape)}. Channels come last."
            )
        self._check_levels(images, name)

    def _check_levels(self, images: Images, name: str) -> None:
        low, high = self._range(images.dtype)
        # Values a little outside come from resampling or noise; far outside, from another scale.
        slack = (high - low) * (0.5 if self.conventional else 10)
        if images.size and (images.min() < low - slack or images.max() > high + slack):
            raise InputError(
                f"{name} runs from {images.min():g} to {images.max():g}, but {images.dtype} images "
                f"are read on a scale of {low:g} to {high:g}. Rescale them."
            )
        self._check_for_a_smaller_scale(images, name)

    def check_all(self, images: LazyArrays, name: str) -> None:
        for chunk in images.chunks():
            self.check(chunk, name, any_size=None in images.common_shape)

    def as_floats(self, images: Images) -> Images:
        """The same images in float32, on the scale that floats are read on."""
        return images.astype(np.float32) / (
            self._range(images.dtype)[1] if self.conventional else 1
        )

    @property
    def spacing_of_arrays(self) -> tuple[float, ...]:
        return (1,) * self.axes

    def of_arrays(self, images: Images) -> Images:
        """As the files of these images would be read."""
        return images

    def warn_of_arrays(self) -> None:
        """Says what must be assumed of them."""

    def describe(self) -> Iterator[str]:
        return iter(())

    def __call__(self, images: Shaped[Array, "... channels"]) -> Float[Array, "... channels"]:
        return self.standardize(self.cropped(self.to_unit_range(images)))

    def cropped(self, images: Shaped[Array, "... channels"]) -> Shaped[Array, "... channels"]:
        if not self.centre_crop:
            return images
        sides = zip(self.shape[:-1], self.model_shape[:-1], strict=True)
        return images[..., *(slice((x - kept) // 2, (x + kept) // 2) for x, kept in sides), :]

    def to_unit_range(self, images: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
        low, high = self._range(images.dtype)
        return (images.astype(jnp.float32) - low) / (high - low)

    def standardize(self, images: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        return (images - jnp.array(self.mean)) / jnp.array(self.std)

    def _check_for_a_smaller_scale(self, images: Images, name: str) -> None:
        """An image that fits a much smaller usual scale is either on that one, or nearly black."""
        low, high = self._range(images.dtype)
        typical = (high - low) * np.hypot(self.mean, self.std).max()
        peak = max((x for x in (1, 255) if _FAR_DARKER * x < typical), default=0)
        if not peak or not images.size:
            return
        of_each = tuple(range(1, images.ndim))
        lows, highs = images.min(of_each), images.max(of_each)
        doubtful = (lows >= 0) & (highs > 0) & (highs <= peak)
        scales = (
            f"a scale of 0 to {peak}, but {images.dtype} images are read on {low:g} to {high:g}"
        )
        if doubtful.all() and images.dtype.kind == "f" and peak == 1:
            raise InputError(f"{name} seems to be on {scales}. Rescale them.")
        if doubtful.any():
            log.warning(f"{name}: {doubtful.sum():,} of {len(images):,} may be on {scales}.")

    def _range(self, dtype: np.dtype) -> tuple[float, ...]:
        if not self.conventional:
            return self.value_range
        if dtype.kind == "f":
            return (0, 1)
        return (0, FULL_SCALE.get(dtype, max(self.value_range[1], 255)))


def sample_of(images: LazyArrays, whole: bool = False) -> Float[np.ndarray, "... channels"]:
    """Some whole images or, of large ones, some pixels of each. If `whole`, few cases give all."""
    step = divide_up(images.nbytes // images.dtype.itemsize, VALUES_FOR_STATISTICS)
    if not isinstance(images, Ragged):
        return images[::step].astype(np.float64)
    if whole and step == 1:
        return np.concatenate(list(images.each()), dtype=np.float64)
    random = np.random.RandomState(0)
    pixels = (x.reshape(-1, x.shape[-1]) for x in images.chunks())
    some = [x[random.randint(len(x), size=divide_up(len(x), step))] for x in pixels]
    return np.concatenate(some, dtype=np.float64)


def statistics_of(
    sample: Float[np.ndarray, "... channels"] | None, channels: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation. Without a sample, they change nothing."""
    if sample is None:
        return (0.0,) * channels, (1.0,) * channels
    places = tuple(range(sample.ndim - 1))
    mean, std = sample.mean(places), sample.std(places)
    return tuple(mean.tolist()), tuple(np.where(std < 1e-6, 1, std).tolist())
