"""Sums, maxima and repeats along a short axis that is not the last.

XLA reduces such an axis slowly on a CPU, but fuses a chain of additions into one vectorised loop.
`add_up` and `repeat` are each other's transpose, so a backward pass has no reduction either.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.ops import forms


def add_up(x: Array, axis: int) -> Array:
    """`x.sum(axis, keepdims=True)`"""
    return _fold(jnp.add, x, axis) if forms.unrolls(x.shape, axis) else x.sum(axis, keepdims=True)


def largest(x: Array, axis: int) -> Array:
    """`x.max(axis, keepdims=True)`"""
    unrolls = forms.unrolls(x.shape, axis)
    return _fold(jnp.maximum, x, axis) if unrolls else x.max(axis, keepdims=True)


def repeat(x: Array, count: int, axis: int) -> Array:
    """Broadcasts an axis of size one to `count`."""
    shape = list(x.shape)
    shape[axis] = count
    if forms.unrolls(shape, axis):
        return jax.lax.concatenate([x] * count, axis % x.ndim)
    return jnp.broadcast_to(x, shape)


def _fold(operation: Callable[[Array, Array], Array], x: Array, axis: int) -> Array:
    return functools.reduce(operation, jax.lax.split(x, [1] * x.shape[axis], axis % x.ndim))
