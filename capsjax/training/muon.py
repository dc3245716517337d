"""Muon (Jordan et al., 2024), which here treats the kernels of like shape as one batch."""

import collections
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from capsjax.ops import forms

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_EPSILON = 1e-8
_SMALL_LONG, _SMALL_SHORT, _MOST_PADDING = 2048, 128, 4


class MuonState(NamedTuple):
    """Checkpoints know these by the names that Optax's Muon gives them."""

    count: Int[Array, ""]  # type: ignore[assignment]
    mu: PyTree
    ns_coeffs: Float[Array, " 3"]


def scale_by_muon(steps: int, momentum: float) -> optax.GradientTransformation:
    """Nesterov momentum, made nearly orthogonal as a matrix of a kernel's inputs by its outputs.

    It gives the values of `optax.contrib.scale_by_muon`, which runs a loop for each kernel.
    """

    def start(kernels: PyTree) -> MuonState:
        return MuonState(jnp.int32(0), optax.tree.zeros_like(kernels), jnp.array(_COEFFICIENTS))

    def update(gradients: PyTree, state: MuonState, _: PyTree = None) -> tuple[PyTree, MuonState]:
        count = optax.safe_increment(state.count)
        mean = optax.tree.update_moment(gradients, state.mu, momentum, 1)
        # Both terms are corrected for the mean's start at zero.
        of_mean = momentum / (1 - momentum ** (count + 1.0))
        of_gradient = (1 - momentum) / (1 - momentum**count)
        ahead = jax.tree.map(
            lambda m, g: (of_mean * m + of_gradient * g).astype(g.dtype), mean, gradients
        )
        kernels, structure = jax.tree.flatten(ahead)
        directions = jax.tree.unflatten(structure, _orthogonalized(kernels, steps))
        return directions, state._replace(count=count, mu=mean)

    return optax.GradientTransformation(start, update)  # type: ignore[arg-type]


def _orthogonalized(kernels: Sequence[Array], steps: int) -> list[Array]:
    matrices = [_as_matrix(kernel) for kernel in kernels]
    batches = collections.defaultdict(list)
    for number, matrix in enumerate(matrices):
        batches[_size_class(*matrix.shape), matrix.dtype].append(number)
    for numbers in batches.values():
        batch = _newton_schulz(_padded_alike([matrices[n] for n in numbers]), steps)
        for number, padded in zip(numbers, batch, strict=True):
            matrices[number] = padded[*map(slice, matrices[number].shape)]
    return [_as_kernel(x, kernel.shape) for x, kernel in zip(matrices, kernels, strict=True)]


def _size_class(short: int, long: int) -> Hashable:
    """Matrices of one class are padded with zeros, which change no value, to make one batch.

    A CPU pays for every product, and an accelerator for every launch.
    """
    if forms.on_cpu():
        return short, long
    if long <= _SMALL_LONG and short <= _SMALL_SHORT:
        return "small"
    return math.ceil(math.log(long / short, _MOST_PADDING)), short


def _padded_alike(matrices: Sequence[Array]) -> Float[Array, "batch short long"]:
    shape = np.max([x.shape for x in matrices], 0)
    return jnp.stack([jnp.pad(x, [(0, n) for n in shape - x.shape]) for x in matrices])


def _as_matrix(kernel: Float[Array, "*inputs outputs"]) -> Float[Array, "short long"]:
    """Mostly the outputs come first, as they do in the memory of a GPU's convolutions."""
    matrix = jax.lax.collapse(kernel, 0, -1)
    return matrix.T if len(matrix) >= kernel.shape[-1] else matrix


def _as_kernel(matrix: Float[Array, "short long"], shape: tuple[int, ...]) -> Array:
    return (matrix.T if len(matrix) == shape[-1] else matrix).reshape(shape)


def _newton_schulz(
    x: Float[Array, "batch short long"], steps: int
) -> Float[Array, "batch short long"]:
    """X ← (a + b A + c A²) X, with A = X Xᵀ, moves each singular value below 1 towards 1."""
    a, b, c = _COEFFICIENTS
    x /= jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + _EPSILON
    for _ in range(steps):
        gram = x @ x.mT
        x = (a * jnp.eye(x.shape[1], dtype=x.dtype) + b * gram + c * (gram @ gram)) @ x
    return x
