"""Muon (Jordan et al., 2024), which here treats the kernels of like shape as one batch."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

from capsjax.ops import forms

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_EPSILON = 1e-8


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
    matrices = [_upright(kernel) for kernel in kernels]
    batches = collections.defaultdict(list)
    for number, matrix in enumerate(matrices):
        # Rows of zeros change no value. A CPU would pay for them, and an accelerator for launches.
        batches[matrix.shape if forms.on_cpu() else matrix.shape[1], matrix.dtype].append(number)
    done: dict[int, Array] = {}
    for numbers in batches.values():
        rows = max(len(matrices[n]) for n in numbers)
        batch = [jnp.pad(matrices[n], [(0, rows - len(matrices[n])), (0, 0)]) for n in numbers]
        done |= dict(zip(numbers, _newton_schulz(jnp.stack(batch), steps), strict=True))
    return [_as_kernel(done[n][: len(matrices[n])], x.shape) for n, x in enumerate(kernels)]


def _upright(kernel: Float[Array, "*inputs outputs"]) -> Float[Array, "long short"]:
    matrix = jax.lax.collapse(kernel, 0, -1)
    return matrix if len(matrix) >= kernel.shape[-1] else matrix.T


def _as_kernel(matrix: Float[Array, "long short"], shape: tuple[int, ...]) -> Array:
    return (matrix if matrix.shape[1] == shape[-1] else matrix.T).reshape(shape)


def _newton_schulz(
    x: Float[Array, "batch long short"], steps: int
) -> Float[Array, "batch long short"]:
    """X ← X (a + b A + c A²), with A = XᵀX, moves each singular value below 1 towards 1."""
    a, b, c = _COEFFICIENTS
    x /= jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + _EPSILON
    for _ in range(steps):
        gram = x.mT @ x
        x @= a * jnp.eye(x.shape[2], dtype=x.dtype) + b * gram + c * (gram @ gram)
    return x
