"""Checking what a user gives as an array of images."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped
from numpy.typing import ArrayLike

from capsjax.data.kinds import KINDS
from capsjax.errors import InputError

Images = Shaped[np.ndarray, "count *sides channels"]


FULL_SCALE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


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
        sides = ", ".join(KINDS[axes].sides)
        raise InputError(f"{name} must be [count, {sides}, channels], not {array.shape}.")
    if array.dtype.kind in "ui":
        native = array.dtype.newbyteorder("=")
        array = array.astype(native if native in FULL_SCALE else np.int32, copy=False)
    else:
        array = array.astype(np.float32, copy=False)
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinite values. Replace or remove them.")
    return array if array.ndim == axes + 2 else array[..., None]
