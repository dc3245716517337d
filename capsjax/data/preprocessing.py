"""Checking arrays of images, and scaling them as a model expects."""

import dataclasses
import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from numpy.typing import ArrayLike

from capsjax.errors import InputError
from capsjax.messages import log
from capsjax.ops.counting import divide_up
from capsjax.rows import Rows

Images = Shaped[np.ndarray, "count height width channels"]

_FULL_SCALE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}
_VALUES_FOR_STATISTICS = 2**22
_FAR_DARKER = 8


def as_array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asanyarray(values)
    except ValueError:
        raise InputError(f"{name} holds arrays of different sizes. Resize them to one.") from None


def as_images(images: ArrayLike, name: str) -> Images:
    """A batch with a channel axis, in a type that a device can hold."""
    array = np.asarray(as_array(images, name))
    if array.dtype.kind not in "buif" and array.dtype != jnp.bfloat16:
        raise InputError(f"{name} must hold numbers, not {array.dtype}.")
    if array.ndim not in (3, 4) or 0 in array.shape[1:]:
        raise InputError(f"{name} must be [count, height, width, channels], not {array.shape}.")
    if array.dtype.kind in "ui":
        native = array.dtype.newbyteorder("=")
        array = array.astype(native if native in _FULL_SCALE else np.int32, copy=False)
    else:
        array = array.astype(np.float32, copy=False)
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinite values. Replace or remove them.")
    return array if array.ndim == 4 else array[..., None]


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How pixels become a model's input: scaled to [0, 1], then standardised by channel.

    Attributes:
        shape: height, width and channels.
        value_range: the values that become 0 and 1.
        conventional: the training images had the range that their type implies: 0 to 255 for
            uint8, 0 to 65535 for uint16, 0 to 1 for floats. All three types are then understood.
        resizes: the training images were brought to this shape, and so others are too.
    """

    shape: tuple[int, ...]
    value_range: tuple[float, ...]
    conventional: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resizes: bool = False

    @classmethod
    def fit(cls, images: Rows, standardize: bool, resizes: bool = False) -> Self:
        extremes = np.array([(chunk.min(), chunk.max()) for chunk in images.chunks()], float)
        low, high = extremes.min().item(), extremes.max().item()
        peak = _FULL_SCALE.get(images.dtype, 1 if images.dtype.kind == "f" else 255)
        conventional = low >= 0 and high <= peak
        low, high = (0, peak) if conventional else (low, high if high > low else low + 1)
        mean, std = np.zeros(images.shape[-1]), np.ones(images.shape[-1])
        if standardize:
            sample = images[:: divide_up(math.prod(images.shape), _VALUES_FOR_STATISTICS)]
            sample = (sample.astype(np.float64) - low) / (high - low)
            mean, std = sample.mean((0, 1, 2)), sample.std((0, 1, 2))
            std[std < 1e-6] = 1
        statistics = tuple(mean.tolist()), tuple(std.tolist())
        return cls(images.shape[1:], (low, high), conventional, *statistics, resizes)

    def is_usable(self) -> bool:
        """Whether the fields fit together, as those read from a file may not."""
        (low, high), (*_, channels) = self.value_range, self.shape
        sizes_fit = len(self.shape) == 3 and len(self.mean) == len(self.std) == channels
        finite = np.isfinite([low, high, *self.mean, *self.std]).all()
        return bool(sizes_fit and finite and low < high and min(self.std) > 0)

    def check(self, images: Images, name: str) -> None:
        """Refuses images that are not like those of training, and names a doubtful scale."""
        if images.shape[1:] != tuple(self.shape):
            raise InputError(
                f"{name} must be [count, {', '.join(map(str, self.shape))}], like the training "
                f"images, not {list(images.shape)}. Channels come last."
            )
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
        lows, highs = images.min((1, 2, 3)), images.max((1, 2, 3))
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
