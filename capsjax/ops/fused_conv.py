"""Winograd convolution by kernels, which keep its terms in a CPU's cache."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops.counting import divide_up, round_up
from capsjax.ops.native import compiler
from capsjax.ops.native.calls import Shape, call, swap_axes
from capsjax.ops.windows import Slide
from capsjax.ops.winograd import tile_length, toom_cook

Map = Float[Array, "batch _height _width _channels"]
Kernel = Float[Array, "size_y size_x inputs outputs"]
Pair = tuple[int, int]

_SOURCE = compiler.HERE / "winograd.cc"
_PAIR = 2  # As in that file.
_MOST_PARTS = 4


def fused_conv(x: Map, kernel: Kernel, rows: Slide, columns: Slide) -> Map:
    """A stride becomes more channels: each block of stride × stride pixels is one new pixel."""
    before = rows.before, columns.before
    if (rows.stride, columns.stride) != (1, 1):
        strides, before = {"py": rows.stride, "px": columns.stride}, (0, 0)
        pads = [(s.before, -(s.before + s.extent) % s.stride) for s in (rows, columns)]
        x = rearrange(
            jnp.pad(x, [(0, 0), *pads, (0, 0)]), "b (h py) (w px) c -> b h w (py px c)", **strides
        )
        kernel = jnp.pad(
            kernel, [*((0, -s.size % s.stride) for s in (rows, columns)), (0, 0), (0, 0)]
        )
        kernel = rearrange(kernel, "(y py) (x px) c outputs -> y x (py px c) outputs", **strides)
    return _unstrided(before, (rows.stops, columns.stops), x, kernel)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _unstrided(before: Pair, sides: Pair, x: Map, kernel: Kernel) -> Map:
    """`before` counts the zeros above and left of the map. The output's `sides` imply the rest."""
    lanes, tiling = compiler.compiler().lanes, _Tiling(sides, kernel.shape[:2])
    x, wide = _widened(x, lanes), _widened(_widened(kernel, lanes, axis=2), _PAIR * lanes)
    inputs, outputs = wide.shape[2:]
    terms = tiling.run("spread_kernel", [wide], (tiling.terms, inputs, outputs))
    shape, scratch = (len(x), *sides, outputs), _PAIR + inputs // lanes
    y = tiling.run("convolve", [x, terms, np.array(before, np.int32)], shape, scratch)
    return y[..., : kernel.shape[-1]]


def _backward(before: Pair, sides: Pair, saved: tuple[Map, Kernel], d_y: Map) -> tuple[Map, Kernel]:
    x, kernel = saved
    size_y, size_x, inputs, outputs = kernel.shape
    turned = swap_axes(kernel[::-1, ::-1].reshape(-1, inputs, outputs))
    other_side = size_y - 1 - before[0], size_x - 1 - before[1]
    d_x = _unstrided(other_side, x.shape[1:3], d_y, turned.reshape(size_y, size_x, outputs, inputs))

    lanes, tiling = compiler.compiler().lanes, _Tiling(sides, (size_y, size_x))
    x, d_y = _widened(x, lanes), _widened(d_y, _PAIR * lanes)
    channels = x.shape[-1], d_y.shape[-1]
    # More parts give more threads work, but each is as large as all the kernel's terms.
    parts = min(divide_up(len(x) * sides[0] * sides[1], 64 * max(channels)), _MOST_PARTS)
    shape, scratch = (parts, tiling.terms, *channels), _PAIR + channels[0] // lanes
    d_terms = tiling.run("terms_backward", [x, d_y, np.array(before, np.int32)], shape, scratch)
    d_kernel = tiling.run("gather_kernel", [d_terms], (size_y, size_x, *channels))
    return d_x, d_kernel[:, :, :inputs, :outputs]


_unstrided.defvjp(lambda *all: (_unstrided(*all), all[2:]), _backward)


class _Tiling:
    """The kernels for one size of tile and of window. The other sizes come with each call."""

    def __init__(self, sides: Sequence[int], sizes: Sequence[int]) -> None:
        self.terms, self._constants = 1, dict[str, Any]()
        for axis, side, size in zip("yx", sides, sizes, strict=True):
            tile = tile_length(side, size)
            self.terms *= tile + size - 1
            names = ("tile", "size", "inputs", "kernel", "outputs")
            values = (tile, size, *toom_cook(tile, size))
            self._constants |= {f"{n}_{axis}": x for n, x in zip(names, values, strict=True)}

    def run(self, kernel: str, arguments: Sequence[Any], shape: Shape, scratches: int = 1) -> Array:
        return call(_SOURCE, kernel, self._constants, arguments, [shape], scratches)[0]


def _widened(x: Array, multiple: int, axis: int = 3) -> Array:
    """With channels of zeros, up to whole vectors."""
    widths = [(0, 0)] * 4
    widths[axis] = (0, round_up(x.shape[axis], multiple) - x.shape[axis])
    return jnp.pad(x, widths)
