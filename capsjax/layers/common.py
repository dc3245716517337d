"""What all capsule layers share: how they take input, and how their weights start."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike

from capsjax.errors import InputError
from capsjax.ops.squash import length
from capsjax.routing.capsules import Capsules, Children

MAP_RANKS = (4, 5, 6)
_LAYOUTS = {
    3: "[batch, children, dim]",
    4: "[batch, length, types, dim]",
    5: "[batch, height, width, types, dim]",
    6: "[batch, depth, height, width, types, dim]",
}


def normal(variance: float) -> nn.initializers.Initializer:
    return nn.initializers.normal(variance**0.5)


def identity(key: Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> Array:
    """For a convolution whose first outputs start as copies of its inputs, and the rest small."""
    *sizes, inputs, outputs = shape
    kernel = normal(1 / (3 * math.prod(sizes) * inputs))(key, shape, dtype)
    centre = tuple((size - 1) // 2 for size in sizes)
    copies = jnp.zeros(shape, dtype).at[centre].set(jnp.eye(inputs, outputs, dtype=dtype))
    return jnp.where(jnp.arange(outputs) < inputs, copies, kernel)


def correlated(
    initializer: nn.initializers.Initializer, axis: int, correlation: float
) -> nn.initializers.Initializer:
    """Mixes one shared draw into all the weights along an axis, and keeps their variance."""

    def initialize(key: Array, *shape_and_dtype: Any, **options: Any) -> Array:
        own, shared = (initializer(x, *shape_and_dtype, **options) for x in jax.random.split(key))
        shared = jax.lax.index_in_dim(shared, 0, axis)
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * own

    return initialize if correlation else initializer


def as_children(given: Capsules | Array, mask: ArrayLike | None, *ranks: int) -> Children:
    """Capsules with poses of one of these ranks. Bare poses are as active as they are long."""
    poses = jnp.asarray(given.poses if isinstance(given, Capsules) else given)
    if poses.ndim not in ranks:
        expected = " or ".join(_LAYOUTS[rank] for rank in ranks)
        raise InputError(f"This layer takes poses of shape {expected}, not {poses.shape}.")
    if 0 in poses.shape[1:]:
        raise InputError(
            f"This layer needs children, and the poses have the shape {poses.shape}. For an empty "
            "set, pad it, and pass a mask."
        )
    if isinstance(given, Capsules):
        return Children.of(poses, jnp.asarray(given.activations), mask)
    # The lengths are taken last, or a NaN in the padding would reach the gradient.
    children = Children.of(poses, poses[..., 0], mask)
    return children._replace(activations=length(children.poses))


def for_any_batch(route: Callable[[Children], Capsules], children: Children) -> Capsules:
    """Routes a batch, also an empty one, whose other sizes a reshape could not work out."""
    if children.poses.shape[0] != 0:
        return route(children)
    one = jax.tree.map(lambda x: jnp.zeros((1, *x.shape[1:]), x.dtype), children)
    return jax.tree.map(lambda x: x[:0], route(one))
