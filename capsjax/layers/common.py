"""What all capsule layers share: how they take input, and how their weights start."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.errors import InputError
from capsjax.routing.capsules import Capsules

# Squash is quadratic near zero, so a layer maps a length ℓ to g²ℓ² / (1 + g²ℓ²). Below g² = 4,
# where the usual initialisers lie, lengths collapse to zero within a few layers.
SQUARED_GAIN = 7.0


def gain_variance(terms: int, dim: int) -> float:
    """The weight variance that gives the gain, when a parent sums this many transformed poses."""
    return SQUARED_GAIN / (terms * dim)


def normal(variance: float) -> nn.initializers.Initializer:
    return nn.initializers.normal(variance**0.5)


def poses_of(children: Capsules | Array, *ranks: int) -> Array:
    """The poses of capsules or a bare array, which must have one of these ranks."""
    poses = jnp.asarray(children.poses if isinstance(children, Capsules) else children)
    if poses.ndim not in ranks:
        layouts = {3: "[batch, children, dim]", 5: "[batch, height, width, types, dim]"}
        expected = " or ".join(layouts[rank] for rank in ranks)
        raise InputError(f"This layer takes poses of shape {expected}, not {poses.shape}.")
    return poses
