"""Convolution in the form that suits the back end."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.counting import divide_up
from capsjax.ops.fused_conv import fused_conv
from capsjax.ops.windows import Window, extract_windows, shifted_maps
from capsjax.ops.winograd import winograd_conv


def convolve(
    x: Float[Array, "batch *sides inputs"],
    kernel: Float[Array, "*sizes inputs outputs"],
    window: Window,
) -> Float[Array, "batch *positions outputs"]:
    """Cross-correlates a map with a kernel, as `jax.lax.conv_general_dilated` does."""
    _, *sides, inputs = x.shape
    chex.assert_shape(kernel, (*window.sizes, inputs, None))
    if forms.fuses_conv(window, window.positions(sides), x, kernel):
        return fused_conv(x, kernel, window, _without_kernels)
    if forms.convolves_in_planes(window):
        return _in_planes(x, kernel, window, convolve)
    return _by_arrays(x, kernel, window)


def _without_kernels(x: Array, kernel: Array, window: Window) -> Array:
    if forms.convolves_in_planes(window):
        return _in_planes(x, kernel, window, _by_arrays)
    return _by_arrays(x, kernel, window)


def _in_planes(
    x: Float[Array, "batch depth height width inputs"],
    kernel: Array,
    window: Window,
    in_2d: Callable[..., Array],
) -> Float[Array, "batch planes rows columns outputs"]:
    """A 3D convolution as a 2D one, whose channels are those of all the planes in a window."""
    deep, *flat = window.slides(x.shape[1:4])
    along_depth = Window(deep.size, deep.stride, [(deep.before, deep.after)], axes=1)
    x = jnp.concatenate(shifted_maps(x, along_depth), -1)
    kernel = rearrange(kernel, "z y x inputs outputs -> y x (z inputs) outputs")
    in_a_plane = Window(window.sizes[1:], window.strides[1:], [(s.before, s.after) for s in flat])
    y = in_2d(jax.lax.collapse(x, 0, 2), kernel, in_a_plane)
    return y.reshape(*x.shape[:2], *y.shape[1:])


def _by_arrays(x: Array, kernel: Array, window: Window) -> Array:
    _, *sides, inputs = x.shape
    slides, outputs = window.slides(sides), kernel.shape[-1]
    form = forms.conv_form(max(sides), inputs, window, x.dtype)
    if form == "winograd":
        y = winograd_conv(rearrange(x, "b h w inputs -> h w b inputs"), kernel, *slides)
        return rearrange(y, "h w b outputs -> b h w outputs")
    if form == "windows":
        windows = extract_windows(x, window)
        # With more than two axes, XLA would transpose the large operand of the kernel's gradient.
        y = windows.reshape(-1, window.offsets * inputs) @ kernel.reshape(-1, outputs)
        return y.reshape(*windows.shape[:-2], outputs)
    last = x.ndim - 1
    channels_last = (0, last, *range(1, last))
    layout = jax.lax.ConvDimensionNumbers(
        channels_last, (last, last - 1, *range(last - 1)), channels_last
    )
    pads = [(slide.before, slide.after) for slide in slides]
    return jax.lax.conv_general_dilated(x, kernel, window.strides, pads, dimension_numbers=layout)


def convolve_transposed(
    x: Float[Array, "batch *sides inputs"],
    kernel: Float[Array, "*sizes inputs outputs"],
    window: Window,
) -> Float[Array, "batch *positions outputs"]:
    """`jax.lax.conv_transpose` with SAME padding, without its products with inserted zeros.

    Each phase of the stride is an ordinary convolution, and the phases are then interleaved.
    """
    axes = list(zip(window.sizes, window.strides, strict=True))
    taps = [divide_up(size, stride) for size, stride in axes]
    strides = {f"phase{axis}": stride for axis, stride in enumerate(window.strides)}
    numbers = range(window.axes)
    place, phase = " ".join(f"place{n}" for n in numbers), " ".join(strides)
    both = " ".join(f"(place{n} phase{n})" for n in numbers)

    to_whole_taps = [(-size % stride, 0) for size, stride in axes]
    kernel = jnp.pad(kernel, [*to_whole_taps, (0, 0), (0, 0)])
    phases = rearrange(
        kernel, f"{both} inputs outputs -> {place} inputs {phase} outputs", **strides
    )
    phases = jnp.flip(phases, range(window.axes + 1, 2 * window.axes + 1))
    phases = jax.lax.collapse(phases, window.axes + 1)

    padded = jnp.pad(x, [(0, 0), *((count - 1, count - 1) for count in taps), (0, 0)])
    y = convolve(padded, phases, Window(taps, padding="VALID", axes=window.axes))
    y = rearrange(y, f"b {place} ({phase} outputs) -> b {both} outputs", **strides)

    for axis, (size, stride) in enumerate(axes, 1):
        start = _cut_off(size, stride)
        y = jax.lax.slice_in_dim(y, start, start + x.shape[axis] * stride, axis=axis)
    return y


def _cut_off(size: int, stride: int) -> int:
    """How many of a full transposed convolution's first outputs SAME padding leaves out."""
    return max(size - stride, 0) // 2


def zeros_before_transposed(size: int, stride: int) -> int:
    """The padding, if a transposed convolution is written as a plain one on a spread-out map."""
    return size - 1 - _cut_off(size, stride)
