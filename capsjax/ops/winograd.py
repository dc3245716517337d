"""Winograd convolution for any stride, as matrix products (Lavin and Gray, 2016).

Along one axis, a tile of outputs is  y = A · ((G · kernel) ⊙ (B · x)).  The elementwise product
has fewer terms than the convolution, and across channels it is a batched matrix product.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops.counting import divide_up
from capsjax.ops.windows import Slide

# Interpolation points near one in size keep the rounding error low. Infinity is one more.
_POINTS = (0, 1, -1, 2, -0.5)
MAX_TAPS = len(_POINTS)  # A tile then has two outputs.


class Tables(NamedTuple):
    """B, G and A of one tile along one axis, and how many inputs further on the next starts."""

    inputs: Float[np.ndarray, "terms reach"]
    kernel: Float[np.ndarray, "terms size"]
    outputs: Float[np.ndarray, "tile terms"]
    step: int

    @classmethod
    def of(cls, phases: Sequence[tuple[np.ndarray, ...]], step: int) -> "Tables":
        inputs, kernels, outputs = zip(*phases, strict=True)
        return cls(np.vstack(inputs), np.vstack(kernels), np.hstack(outputs), step)


class _Transforms(NamedTuple):
    inputs: Float[np.ndarray, "terms tiles extent"]  # B of every tile, with the zero padding.
    kernel: Float[np.ndarray, "terms size"]  # G
    outputs: Float[np.ndarray, "tile terms"]  # A


def toom_cook(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """B, G and A at stride 1: the transpose of multiplying polynomials by interpolation."""
    if taps == 1:
        return np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs)
    terms = outputs + taps - 1

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(_POINTS[: terms - 1], coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    return np.linalg.inv(evaluation(terms)).T, evaluation(taps), evaluation(outputs).T


def tile_length(outputs: int, taps: int) -> int:
    """Of the fewest equal tiles that cover an axis, with no more terms than there are points."""
    longest = len(_POINTS) + 2 - max(taps, 3)
    return divide_up(outputs, divide_up(outputs, longest))


def forward_tables(slide: Slide, tile: int) -> Tables:
    """A strided convolution is a sum of unstrided ones, one for each phase of the stride."""
    places, phases = np.eye((tile - 1) * slide.stride + slide.size), []
    for phase in range(min(slide.stride, slide.size)):
        taps = np.eye(slide.size)[phase :: slide.stride]
        b, g, a = toom_cook(tile, len(taps))
        phases.append((b @ places[phase :: slide.stride], g @ taps, a))
    return Tables.of(phases, tile * slide.stride)


def backward_tables(slide: Slide, tile: int) -> Tables:
    """From the outputs' gradient to the inputs', for the mirrored kernel.

    Each phase of the inputs is an unstrided convolution of its own.
    """
    places, phases = np.eye(tile + (slide.size - 1) // slide.stride), []
    for phase in range(min(slide.stride, slide.size)):
        taps = np.eye(slide.size)[::-1][phase :: slide.stride][::-1]
        b, g, a = toom_cook(tile, len(taps))
        interleaved = np.eye(tile * slide.stride)[:, phase :: slide.stride]
        phases.append((b @ places[-b.shape[1] :], g @ taps, interleaved @ a))
    return Tables.of(phases, tile)


@functools.cache
def _transforms(slide: Slide) -> _Transforms:
    tile = tile_length(slide.stops, divide_up(slide.size, slide.stride))
    inputs, kernel, outputs, step = forward_tables(slide, tile)
    starts = np.arange(divide_up(slide.stops, tile)) * step - slide.before
    places = starts[:, None, None] + np.arange(inputs.shape[1])[:, None] == np.arange(slide.extent)
    return _Transforms(np.einsum("kp,tpx->ktx", inputs, places), kernel, outputs)


def winograd_conv(
    x: Float[Array, "height width batch inputs"],
    kernel: Float[Array, "size_y size_x inputs outputs"],
    rows: Slide,
    columns: Slide,
) -> Float[Array, "rows columns batch outputs"]:
    """Convolves with positions first, so that each transform is one long matrix product."""
    height, width, batch, inputs = x.shape
    outputs = kernel.shape[-1]
    down, across = _transforms(rows), _transforms(columns)
    row_terms, row_tiles, _ = down.inputs.shape
    column_terms, column_tiles, _ = across.inputs.shape
    terms = row_terms * column_terms

    def apply(matrix: np.ndarray, operand: Array) -> Array:
        # Left to broadcast for itself, `@` would transpose the large operand.
        matrices = jnp.broadcast_to(matrix.astype(x.dtype), operand.shape[:-2] + matrix.shape)
        return matrices @ operand

    y = apply(down.inputs.reshape(-1, height), x.reshape(height, -1))
    y = apply(across.inputs.reshape(-1, width), y.reshape(-1, width, batch * inputs))
    y = y.reshape(row_terms, row_tiles, column_terms, -1).swapaxes(1, 2)
    kernel = apply(np.kron(down.kernel, across.kernel), kernel.reshape(-1, inputs * outputs))
    y = y.reshape(terms, -1, inputs) @ kernel.reshape(terms, inputs, outputs)
    y = apply(np.kron(down.outputs, across.outputs), y.reshape(terms, -1))
    y = y.reshape(len(down.outputs), len(across.outputs), row_tiles, column_tiles, batch, outputs)
    y = rearrange(y, "y x tile_y tile_x b outputs -> (tile_y y) (tile_x x) b outputs")
    return y[: rows.stops, : columns.stops]
