"""Winograd convolution by kernels, which keep its terms in a CPU's cache."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from capsjax.ops.counting import divide_up
from capsjax.ops.native.calls import Shape, call
from capsjax.ops.native.compiler import compiler
from capsjax.ops.native.library import HERE
from capsjax.ops.native.substitution import substitute_one
from capsjax.ops.short_axes import add_up
from capsjax.ops.windows import Slide, Window
from capsjax.ops.winograd import Tables, backward_tables, forward_tables, tile_length

Map = Float[Array, "batch _y _x _z _channels"]
Kernel = Float[Array, "size_y size_x size_z inputs outputs"]

_MOST_PARTS = 16


def fused_conv(x: Array, kernel: Array, window: Window, plain: Callable[..., Array]) -> Array:
    """`plain(x, kernel, window)` for an image, or for a volume whose last axis has no stride."""
    slides = window.slides(x.shape[1:-1])
    tiles = tuple(tile_length(s.stops, divide_up(s.size, s.stride)) for s in slides[:2])

    def fast(x: Array, kernel: Array) -> Array:
        slides = tuple(window.slides(x.shape[1:-1]))
        if window.axes == 3:
            return _convolve(_Tiling(slides, tiles), x, kernel)
        tiling = _Tiling((*slides, Slide(1, 1, 1, 0, 0)), tiles)
        return _convolve(tiling, x[:, :, :, None], kernel[:, :, None]).squeeze(3)

    sides = [min(s.extent, s.size + 5 * s.stride) for s in slides]
    inputs, outputs = (min(count, 2 * compiler().lanes + 3) for count in kernel.shape[-2:])
    small = (2, *sides, inputs), (*window.sizes, inputs, outputs)
    return substitute_one(fast, functools.partial(plain, window=window), [x, kernel], small)


class _Geometry(NamedTuple):
    """As in `winograd.cc`."""

    inputs_y: int
    inputs_x: int
    inputs_z: int
    outputs_y: int = 0
    outputs_x: int = 0
    backward: bool = False


@dataclasses.dataclass(frozen=True)
class _Pass:
    """The kernels for one pair of tables. Sides and channels come with each call."""

    tables: Sequence[Tables]
    size_z: int
    geometry: _Geometry
    outputs: int

    @property
    def group(self) -> int:
        return 1 if self.outputs <= compiler().lanes else 2

    def convolve(self, x: Map, kernel: Kernel, sides: Sequence[int]) -> Map:
        width, terms = self.group * compiler().lanes, math.prod(len(t.kernel) for t in self.tables)
        shape = divide_up(self.outputs, width), terms, self.size_z, x.shape[-1], width
        return self.run("convolve", [x, kernel], (len(x), *sides, self.outputs), shape)

    def run(self, kernel: str, arguments: Sequence[Array], *shapes: Shape) -> Array:
        constants: dict[str, Any] = {"size_z": self.size_z, "group": self.group}
        for axis, tables in zip("yx", self.tables, strict=True):
            (terms, reach), tile = tables.inputs.shape, len(tables.outputs)
            sizes = {"terms": terms, "reach": reach, "tile": tile, "size": tables.kernel.shape[1]}
            constants |= {f"{name}_{axis}": x for name, x in (tables._asdict() | sizes).items()}
        operands = [np.array(self.geometry, np.int32), *arguments]
        return call(HERE / "winograd.cc", kernel, constants, operands, shapes)[0]


class _Tiling(NamedTuple):
    """The slides along y, x and z, and the outputs in a tile along the first two."""

    slides: tuple[Slide, ...]
    tiles: tuple[int, ...]

    def forward(self, outputs: int) -> _Pass:
        y, x, z = self.slides
        tables = list(map(forward_tables, (y, x), self.tiles))
        return _Pass(tables, z.size, _Geometry(y.before, x.before, z.before), outputs)

    def backward(self, inputs: int) -> _Pass:
        y, x, z = self.slides
        tables = list(map(backward_tables, (y, x), self.tiles))
        down, across, deep = ((s.size - 1) // s.stride - s.before // s.stride for s in self.slides)
        geometry = _Geometry(down, across, deep, y.before % y.stride, x.before % x.stride, True)
        return _Pass(tables, z.size, geometry, inputs)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(tiling: _Tiling, x: Map, kernel: Kernel) -> Map:
    return tiling.forward(kernel.shape[-1]).convolve(x, kernel, [s.stops for s in tiling.slides])


def _backward(tiling: _Tiling, saved: tuple[Map, Kernel], d_y: Map) -> tuple[Map, Kernel]:
    x, kernel = saved
    inputs, outputs = kernel.shape[-2:]
    d_x = tiling.backward(inputs).convolve(d_y, kernel, x.shape[1:4])
    # More parts give more threads work, but each must turn its own terms into a kernel.
    parts = min(divide_up(d_y.size // outputs, 128 * max(inputs, outputs)), _MOST_PARTS)
    in_parts = tiling.forward(outputs).run("kernel_backward", [x, d_y], (parts, *kernel.shape))
    return d_x, add_up(in_parts, 0)[0]


_convolve.defvjp(lambda *all: (_convolve(*all), all[1:]), _backward)
