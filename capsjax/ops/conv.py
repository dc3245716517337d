"""2D convolution in the form that suits the back end."""

import chex
import jax
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.windows import Window, extract_windows
from capsjax.ops.winograd import winograd_conv


def conv2d(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "size size inputs outputs"],
    window: Window,
) -> Float[Array, "batch rows columns outputs"]:
    """Cross-correlates a map with a kernel, as `jax.lax.conv_general_dilated` does."""
    chex.assert_shape(kernel, (window.size, window.size, x.shape[-1], None))
    window.count(min(x.shape[1:3]))  # Refuses a map that is too small, in every form.
    form = forms.conv_form(x.shape, kernel.shape[-1], window, x.dtype)
    if form == "winograd":
        return winograd_conv(x.transpose(1, 2, 0, 3), kernel, window).transpose(2, 0, 1, 3)
    if form == "windows":
        windows = extract_windows(x, window)
        return windows.reshape(*windows.shape[:3], -1) @ kernel.reshape(-1, kernel.shape[-1])
    strides, pads = (window.stride, window.stride), [window.pads(side) for side in x.shape[1:3]]
    return jax.lax.conv_general_dilated(
        x, kernel, strides, pads, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
