"""The geometry of a sliding window, over any number of axes."""

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from capsjax.errors import InputError, require_count, require_one_of

Join = Callable[[Array, Array], Array]
PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | tuple[int, int]]


class Slide(NamedTuple):
    """A window's way along one axis of a map, which has zeros `before` and `after` it."""

    extent: int
    size: int
    stride: int
    before: int
    after: int

    @property
    def stops(self) -> int:
        """How many windows lie along the axis."""
        return (self.before + self.extent + self.after - self.size) // self.stride + 1


class Window(NamedTuple):
    """A box that slides over the axes that follow the batch.

    Attributes:
        size, stride: one number for all axes, or one for each.
        padding: as in `flax.linen.Conv`: "SAME" or "VALID"; or how many zeros to add on every
            side; or, for each axis, a number or a pair (before, after).
        axes: 1 for signals, 2 for images, and 3 for volumes.
    """

    size: PerAxis = 3
    stride: PerAxis = 1
    padding: Padding = "SAME"
    axes: int = 2

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._for_each_axis("kernel_size", self.size)

    @property
    def strides(self) -> tuple[int, ...]:
        return self._for_each_axis("stride", self.stride)

    @property
    def offsets(self) -> int:
        """How many positions one window covers."""
        return math.prod(self.sizes)

    def slides(self, extents: Sequence[int]) -> list[Slide]:
        """One for each axis of a map with these sides. A map that is too small is refused."""
        axes = zip(extents, self.sizes, self.strides, self._pads(extents), strict=True)
        slides = [Slide(extent, size, stride, *pads) for extent, size, stride, pads in axes]
        for slide in slides:
            if slide.stops < 1:
                raise InputError(
                    f"A map of side {slide.extent} is too small: the smallest side is "
                    f"{slide.size - slide.before - slide.after}. Use larger images or SAME padding."
                )
        return slides

    def positions(self, extents: Sequence[int]) -> int:
        """How many windows lie on a map with these sides."""
        return math.prod(slide.stops for slide in self.slides(extents))

    def _for_each_axis(self, name: str, given: PerAxis) -> tuple[int, ...]:
        values = tuple(given) if isinstance(given, Sequence) else (given,) * self.axes
        if len(values) != self.axes:
            raise InputError(f"{name} must be one number, or {self.axes} of them, not {given!r}.")
        for value in values:
            require_count(**{name: value})
        return values

    def _pads(self, extents: Sequence[int]) -> Sequence[Sequence[int]]:
        if isinstance(self.padding, str):
            require_one_of(("SAME", "VALID"), self.padding.upper(), "padding")
            return jax.lax.padtype_to_pads(extents, self.sizes, self.strides, self.padding)
        each: Any = (
            self.padding if isinstance(self.padding, Sequence) else [self.padding] * self.axes
        )
        pads = [pad if isinstance(pad, Sequence) else (pad, pad) for pad in each]
        if len(pads) != self.axes or not all(map(_is_a_pair_of_widths, pads)):
            raise InputError(
                f"padding must be SAME, VALID, a whole number from 0, or {self.axes} such numbers "
                f"or pairs of them, not {self.padding!r}."
            )
        return pads


def extract_windows(x: Float[Array, "batch ..."], window: Window) -> Float[Array, "batch ..."]:
    """From `[batch, *sides, *features]` to `[batch, *positions, offsets, *features]`.

    The offsets within a window lie in row-major order.
    """
    return jnp.stack(shifted_maps(x, window), 1 + window.axes)


def shifted_maps(x: Float[Array, "batch ..."], window: Window) -> list[Float[Array, "batch ..."]]:
    """For each offset within a window, what every window has there."""
    slides = window.slides(x.shape[1 : 1 + window.axes])
    features = x.ndim - 1 - window.axes
    padded = jnp.pad(x, [(0, 0), *((s.before, s.after) for s in slides), *[(0, 0)] * features])

    def at(offset: tuple[int, ...]) -> Array:
        part = padded
        for axis, (start, slide) in enumerate(zip(offset, slides, strict=True), 1):
            stop = start + (slide.stops - 1) * slide.stride + 1
            part = jax.lax.slice_in_dim(part, start, stop, slide.stride, axis)
        return part

    return [at(offset) for offset in np.ndindex(window.sizes)]


def fold_windows(
    windows: Float[Array, "batch *positions offsets features"],
    window: Window,
    join: Join,
    identity: float,
) -> Float[Array, "batch *sides features"]:
    """Lays windows back on the padded map that they cover, joining the values that overlap."""
    batch, *counts, _, features = windows.shape
    axes = list(zip(counts, window.strides, strict=True))
    pad = functools.partial(jnp.pad, constant_values=identity)

    def spread_out(x: Array) -> Array:
        """Puts the entries a stride apart. ONNX cannot pad between them, so each gets an axis."""
        x = x.reshape(batch, *itertools.chain(*((count, 1) for count in counts)), features)
        gaps = itertools.chain(*(((0, 0), (0, stride - 1)) for stride in window.strides))
        x = pad(x, [(0, 0), *gaps, (0, 0)])
        x = x.reshape(batch, *(count * stride for count, stride in axes), features)
        return x[:, *(slice((count - 1) * stride + 1) for count, stride in axes)]

    def place(number: int, offset: tuple[int, ...]) -> Array:
        around = [(x, size - 1 - x) for x, size in zip(offset, window.sizes, strict=True)]
        return pad(spread_out(windows[..., number, :]), [(0, 0), *around, (0, 0)])

    return functools.reduce(join, itertools.starmap(place, enumerate(np.ndindex(window.sizes))))


def _is_a_pair_of_widths(pad: Sequence[int]) -> bool:
    return len(pad) == 2 and all(isinstance(x, numbers.Integral) and x >= 0 for x in pad)
