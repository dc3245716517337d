"""Sums, maxima and repeats along a short axis that is not the last.

XLA reduces such an axis slowly on a CPU, but fuses a chain of additions into one vectorised loop.
`add_up` and `repeat` are each other's transpose, so a backward pass has no reduction either.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.ops import forms


def add_up(x: Array, axis: int) -> Array:
    """`x.sum(axis, keepdims=True)`"""
    if not forms.unrolls(x.shape, axis):
        return x.sum(axis, keepdims=True)
    return functools.reduce(jnp.add, _terms(x, axis))


def largest(x: Array, axis: int) -> Array:
    """`x.max(axis, keepdims=True)`"""
    if not forms.unrolls(x.shape, axis):
        return x.max(axis, keepdims=True)
    return _computed_once(functools.reduce(jnp.maximum, _terms(x, axis)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def inner(x: Array, y: Array, axis: int) -> Array:
    """`(x * y).sum(axis, keepdims=True)`, where the first axis of `y` has size one."""
    if not forms.unrolls(x.shape, axis):
        return (x * y).sum(axis, keepdims=True)
    products = map(jnp.multiply, _terms(x, axis), _terms(y, axis))
    return _computed_once(functools.reduce(jnp.add, products))


@inner.defjvp
def _inner_jvp(axis: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Multiplies before it slices, or the backward pass would have to join the slices."""
    (x, y), (dx, dy) = primals, tangents
    return inner(x, y, axis), add_up(dx * y + x * repeat(dy, len(x), 0), axis)


def repeat(x: Array, count: int, axis: int) -> Array:
    """Broadcasts an axis of size one to `count`."""
    shape = list(x.shape)
    shape[axis] = count
    if forms.unrolls(shape, axis):
        return jax.lax.concatenate([x] * count, axis % x.ndim)
    return jnp.broadcast_to(x, shape)


def _terms(x: Array, axis: int) -> Sequence[Array]:
    return jax.lax.split(x, [1] * x.shape[axis], axis % x.ndim)


def _computed_once(x: Array) -> Array:
    """Divides by one. XLA stores a quotient, but would redo a chain of sums for each use."""
    return x / (1 + 0 * jax.lax.stop_gradient(x))
