"""Checking arrays of images, and scaling them as a model expects."""

import dataclasses
from collections.abc import Iterator
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from numpy.typing import ArrayLike

from capsjax.cases import Cases
from capsjax.data.dataset import Dataset, Scanning
from capsjax.data.scans import intensities
from capsjax.errors import InputError
from capsjax.messages import log
from capsjax.ops.counting import divide_up
from capsjax.rows import Rows
from capsjax.tasks.kinds.structures import OUTSIDE
from capsjax.tasks.task import Labels

Images = Shaped[np.ndarray, "count *sides channels"]

_FULL_SCALE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}
_VALUES_FOR_STATISTICS = 2**22
_FAR_DARKER = 8


def as_array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asanyarray(values)
    except ValueError:
        raise InputError(f"{name} holds arrays of different sizes. Resize them to one.") from None


def as_images(images: ArrayLike, name: str, axes: int = 2) -> Images:
    """A batch with a channel axis, in a type that a device can hold."""
    array = np.asarray(as_array(images, name))
    if array.dtype.kind not in "buif" and array.dtype != jnp.bfloat16:
        raise InputError(f"{name} must hold numbers, not {array.dtype}.")
    if array.ndim - axes not in (1, 2) or 0 in array.shape[1:]:
        sides = ", ".join(("depth", "height", "width")[-axes:])
        raise InputError(f"{name} must be [count, {sides}, channels], not {array.shape}.")
    if array.dtype.kind in "ui":
        native = array.dtype.newbyteorder("=")
        array = array.astype(native if native in _FULL_SCALE else np.int32, copy=False)
    else:
        array = array.astype(np.float32, copy=False)
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinite values. Replace or remove them.")
    return array if array.ndim == axes + 2 else array[..., None]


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
        modalities, contrasts: as in `Scanning`.
        lows, highs: for scans, each channel's values that become 0 and 1. Others are clipped.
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

    @classmethod
    def fit(cls, images: Rows, standardize: bool, resizes: bool = False) -> Self:
        extremes = np.array([(chunk.min(), chunk.max()) for chunk in images.chunks()], float)
        low, high = extremes.min().item(), extremes.max().item()
        peak = _FULL_SCALE.get(images.dtype, 1 if images.dtype.kind == "f" else 255)
        conventional = low >= 0 and high <= peak
        low, high = (0, peak) if conventional else (low, high if high > low else low + 1)
        sample = (_sample_of(images) - low) / (high - low) if standardize else None
        statistics = _statistics(sample, images.shape[-1])
        return cls(images.shape[1:], (low, high), conventional, *statistics, resizes)

    @classmethod
    def fit_to_scans(cls, dataset: Dataset, standardize: bool) -> Self:
        """CT is clipped to the levels of the structures, as nnU-Net does (Isensee et al., 2021)."""
        train, modalities = dataset.splits["train"], dataset.scanning.modalities
        everywhere = marked = _sample_of(train.images).reshape(-1, len(modalities))
        if dataset.task.is_patched and intensities.CT in modalities:
            marked = np.concatenate(list(_samples_of_structures(train.images, train.labels)))
        windows = map(intensities.window_of, modalities, everywhere.T, marked.T)
        lows, highs = zip(*windows, strict=True)
        sample = ((everywhere - lows) / np.subtract(highs, lows)).clip(0, 1)
        statistics = _statistics(sample if standardize else None, len(modalities))
        fitted = cls(train.images.shape[1:], (0, 1), False, *statistics)
        return dataclasses.replace(fitted, lows=lows, highs=highs, **dataset.scanning._asdict())

    @property
    def axes(self) -> int:
        return len(self.shape) - 1

    @property
    def scanning(self) -> Scanning:
        return Scanning(self.modalities, self.contrasts, self.spacing)

    def is_usable(self) -> bool:
        """Whether the fields fit together, as those read from a file may not."""
        (low, high), (*_, channels) = self.value_range, self.shape
        sizes_fit = self.axes in (2, 3) and len(self.mean) == len(self.std) == channels
        finite = np.isfinite([low, high, *self.mean, *self.std]).all()
        return bool(sizes_fit and finite and low < high and min(self.std) > 0)

    def check(self, images: Images, name: str, any_size: bool = False) -> None:
        """Refuses images that are not like those of training, and names a doubtful scale."""
        sides = ("depth", "height", "width")[-self.axes :] if any_size else self.shape[:-1]
        has_the_channels = images.shape[self.axes + 1 :] == (self.shape[-1],)
        if not (has_the_channels and (any_size or images.shape[1:-1] == sides)):
            raise InputError(
                f"{name} must be [count, {', '.join(map(str, sides))}, {self.shape[-1]}], like the "
                f"training images, not {list(images.shape)}. Channels come last."
            )
        if self.modalities:  # Scans are brought to their scale as they are read.
            return
        low, high = self._range(images.dtype)
        # Values a little outside come from resampling or noise; far outside, from another scale.
        slack = (high - low) * (0.5 if self.conventional else 10)
        if images.size and (images.min() < low - slack or images.max() > high + slack):
            raise InputError(
                f"{name} runs from {images.min():g} to {images.max():g}, but {images.dtype} images "
                f"are read on a scale of {low:g} to {high:g}. Rescale them."
            )
        self._check_for_a_smaller_scale(images, name)

    def as_floats(self, images: Images) -> Images:
        """The same images in float32, on the scale that floats are read on."""
        return images.astype(np.float32) / (
            self._range(images.dtype)[1] if self.conventional else 1
        )

    def __call__(self, images: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.standardize(self.to_unit_range(images))

    def to_unit_range(self, images: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.lows:
            lows, highs = jnp.array(self.lows), jnp.array(self.highs)
            return jnp.clip((images.astype(jnp.float32) - lows) / (highs - lows), 0, 1)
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
        return (0, _FULL_SCALE.get(dtype, max(self.value_range[1], 255)))


def _sample_of(images: Rows) -> Float[np.ndarray, "... channels"]:
    """Some whole images or, of large ones, some pixels of each."""
    step = divide_up(images.nbytes // images.dtype.itemsize, _VALUES_FOR_STATISTICS)
    if not isinstance(images, Cases):
        return images[::step].astype(np.float64)
    random = np.random.RandomState(0)
    pixels = (x.reshape(-1, x.shape[-1]) for x in images.chunks())
    some = [x[random.randint(len(x), size=divide_up(len(x), step))] for x in pixels]
    return np.concatenate(some, dtype=np.float64)


def _samples_of_structures(
    images: Rows, masks: Labels
) -> Iterator[Float[np.ndarray, "n channels"]]:
    most = divide_up(_VALUES_FOR_STATISTICS, len(images))
    for image, mask in zip(images.chunks(), masks.chunks(), strict=True):
        inside = image[(mask > 0) & (mask < OUTSIDE)]
        yield inside[:: max(len(inside) // most, 1)].astype(np.float64)


def _statistics(
    sample: Float[np.ndarray, "... channels"] | None, channels: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation. Without a sample, they change nothing."""
    if sample is None:
        return (0.0,) * channels, (1.0,) * channels
    places = tuple(range(sample.ndim - 1))
    mean, std = sample.mean(places), sample.std(places)
    return tuple(mean.tolist()), tuple(np.where(std < 1e-6, 1, std).tolist())
