"""The geometry of a sliding window."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.errors import InputError, require_one_of

Join = Callable[[Array, Array], Array]


class Window(NamedTuple):
    """A square window. `padding` is "SAME" or "VALID", as in `jax.lax`."""

    size: int = 3
    stride: int = 1
    padding: str = "SAME"

    def pads(self, extent: int) -> tuple[int, int]:
        """The zeros before and after an axis of this extent."""
        require_one_of(("SAME", "VALID"), self.padding.upper(), "padding")
        return jax.lax.padtype_to_pads((extent,), (self.size,), (self.stride,), self.padding)[0]

    def count(self, extent: int) -> int:
        """How many windows lie along an axis of this extent."""
        spare = extent + sum(self.pads(extent)) - self.size
        if spare < 0:
            raise InputError(
                f"A map of side {extent} is too small: the smallest side is {self.size}. "
                "Use larger images or SAME padding."
            )
        return spare // self.stride + 1


def extract_windows(
    x: Float[Array, "batch height width *features"], window: Window
) -> Float[Array, "batch rows columns offsets *features"]:
    """Every window of a map, with its offsets in row-major order on a new axis."""
    height, width = x.shape[1:3]
    rows, columns = window.count(height), window.count(width)
    pads = [(0, 0), window.pads(height), window.pads(width)] + [(0, 0)] * (x.ndim - 3)
    padded = jnp.pad(x, pads)

    def take(x: Array, start: int, count: int, axis: int) -> Array:
        stop = start + (count - 1) * window.stride + 1
        return jax.lax.slice_in_dim(x, start, stop, window.stride, axis)

    offsets = range(window.size)
    return jnp.stack(
        [take(take(padded, dy, rows, 1), dx, columns, 2) for dy in offsets for dx in offsets], 3
    )


def fold_windows(
    windows: Float[Array, "batch rows columns offsets features"],
    window: Window,
    join: Join,
    identity: float,
) -> Float[Array, "batch height width features"]:
    """Lays windows back on the padded map that they cover, joining the values that overlap."""
    (batch, rows, columns, _, features), step = windows.shape, window.stride
    pad = functools.partial(jnp.pad, constant_values=identity)

    def place(offset: int) -> Array:
        # ONNX cannot pad between entries, so each gets an axis of its own to pad.
        x = windows[:, :, None, :, None, offset]
        x = pad(x, [(0, step - 1 if axis in (2, 4) else 0) for axis in range(6)])
        x = x.reshape(batch, rows * step, columns * step, features)
        x = x[:, : (rows - 1) * step + 1, : (columns - 1) * step + 1]
        pads = [(start, window.size - 1 - start) for start in divmod(offset, window.size)]
        return pad(x, [(0, 0), *pads, (0, 0)])

    return functools.reduce(join, map(place, range(window.size**2)))
