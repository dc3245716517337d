"""The kinds of transform that turn a pose into a vote, each expanded to a full matrix."""

import math

import jax.numpy as jnp
from jaxtyping import Array

from capsjax.errors import InputError


def stored_shape(kind: str, child_dim: int, dim: int) -> tuple[int, int]:
    """The shape of the weights of one "vector", "matrix" or "rotation" transform."""
    if kind == "rotation":
        if (child_dim, dim) != (2, 2):
            raise InputError(
                "This rule routes rotations, so children and parents need dimension 2, not "
                f"{child_dim} and {dim}. Choose another rule, or the model group_caps."
            )
        return 1, 1
    if kind == "matrix":
        if child_dim != dim or math.isqrt(dim) ** 2 != dim:
            raise InputError(
                "Matrix poses need one square dimension, such as 16, for children and parents, "
                f"not {child_dim} and {dim}."
            )
        return math.isqrt(dim), math.isqrt(dim)
    return child_dim, dim


def expand(kind: str, weights: Array, axes: tuple[int, int]) -> Array:
    """`axes` are those of the child's pose and of the vote."""
    weights = jnp.moveaxis(weights, axes, (-2, -1))
    if kind == "rotation":
        cos, sin = jnp.cos(weights), jnp.sin(weights)
        weights = jnp.block([[cos, sin], [-sin, cos]])
    elif kind == "matrix":  # M · W transforms each row of M alike.
        weights = jnp.kron(jnp.eye(weights.shape[-1], dtype=weights.dtype), weights)
    return jnp.moveaxis(weights, (-2, -1), axes)
