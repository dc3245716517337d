"""What all capsule layers share: how they take input, and how their weights start."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.errors import InputError
from capsjax.ops.squash import length
from capsjax.routing.capsules import Capsules


def normal(variance: float) -> nn.initializers.Initializer:
    return nn.initializers.normal(variance**0.5)


def correlated(
    initializer: nn.initializers.Initializer, axis: int, correlation: float
) -> nn.initializers.Initializer:
    """Mixes one shared draw into all the weights along an axis, and keeps their variance."""

    def initialize(key: Array, *shape_and_dtype: Any, **options: Any) -> Array:
        own, shared = (initializer(x, *shape_and_dtype, **options) for x in jax.random.split(key))
        shared = jax.lax.index_in_dim(shared, 0, axis)
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * own

    return initialize if correlation else initializer


def as_capsules(children: Capsules | Array, *ranks: int) -> Capsules:
    """Capsules with poses of one of these ranks. Bare poses are as active as they are long."""
    poses = jnp.asarray(children.poses if isinstance(children, Capsules) else children)
    if poses.ndim not in ranks:
        layouts = {3: "[batch, children, dim]", 5: "[batch, height, width, types, dim]"}
        expected = " or ".join(layouts[rank] for rank in ranks)
        raise InputError(f"This layer takes poses of shape {expected}, not {poses.shape}.")
    return Capsules(
        poses, children.activations if isinstance(children, Capsules) else length(poses)
    )
