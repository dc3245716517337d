"""2D convolution in the form that suits the back end."""

import chex
import jax
import jax.numpy as jnp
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
    form = forms.conv_form(max(x.shape[1:3]), x.shape[-1], window, x.dtype)
    if form == "winograd":
        return winograd_conv(x.transpose(1, 2, 0, 3), kernel, window).transpose(2, 0, 1, 3)
    if form == "windows":
        windows = extract_windows(x, window)
        # With more than two axes, XLA would transpose the large operand of the kernel's gradient.
        y = windows.reshape(-1, kernel[..., 0].size) @ kernel.reshape(-1, kernel.shape[-1])
        return y.reshape(*windows.shape[:3], kernel.shape[-1])
    strides, pads = (window.stride, window.stride), [window.pads(side) for side in x.shape[1:3]]
    return jax.lax.conv_general_dilated(
        x, kernel, strides, pads, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def conv2d_transposed(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "size size inputs outputs"],
    stride: int,
) -> Float[Array, "batch height*stride width*stride outputs"]:
    """`jax.lax.conv_transpose` with SAME padding, without its products with inserted zeros.

    Each phase of the stride is an ordinary convolution, and the phases are then interleaved.
    """
    size, _, inputs, outputs = kernel.shape
    before = size - 1 if stride > size - 1 else -(-(size + stride - 2) // 2)
    taps = -(-size // stride)
    kernel = jnp.pad(kernel, [(taps * stride - size, 0)] * 2 + [(0, 0)] * 2)
    phases = kernel.reshape(taps, stride, taps, stride, inputs, outputs)[:, ::-1, :, ::-1]
    phases = phases.transpose(0, 2, 4, 1, 3, 5).reshape(taps, taps, inputs, -1)
    padded = jnp.pad(x, [(0, 0), (taps - 1, taps - 1), (taps - 1, taps - 1), (0, 0)])
    y = conv2d(padded, phases, Window(taps, padding="VALID"))
    batch, rows, columns, _ = y.shape
    y = y.reshape(batch, rows, columns, stride, stride, outputs).swapaxes(2, 3)
    y = y.reshape(batch, rows * stride, columns * stride, outputs)
    start = size - 1 - before
    return y[:, start : start + x.shape[1] * stride, start : start + x.shape[2] * stride]
