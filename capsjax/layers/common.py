"""What all capsule layers share: how they take input, and how their weights start."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.errors import InputError
from capsjax.ops.squash import length
from capsjax.routing.capsules import Capsules


def normal(variance: float) -> nn.initializers.Initializer:
    return nn.initializers.normal(variance**0.5)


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
