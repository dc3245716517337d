"""What capsule layers take and return."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from capsjax.errors import InputError

Poses = Float[Array, "... parents dim"]
Couplings = Float[Array, "... children parents"]


class Capsules(NamedTuple):
    """Capsules, and the couplings of the last routing pass if they were routed.

    Attributes:
        poses: one vector for each capsule.
        activations: how present each is, from 0 to 1. Under most rules, this is its length.
        couplings: the share that each child gave to each of them. Under `jax.jit` these cost
            nothing unless they are used.

    Example:
        >>> import capsjax
        >>> poses = capsjax.squash([[0.0, 1.0]])
        >>> print(capsjax.Capsules(poses, capsjax.length(poses)).activations)
        [0.5]
    """

    poses: Poses
    activations: Float[Array, "... parents"]
    couplings: Couplings | None = None


class Children(NamedTuple):
    """The capsules that vote. Any `mask` has 1 for those that exist, and the others are zeros."""

    poses: Float[Array, "... children child_dim"]
    activations: Float[Array, "... children"]
    mask: Float[Array, "... children"] | None = None

    @classmethod
    def of(cls, poses: Array, activations: Array, mask: ArrayLike | None) -> "Children":
        """Whatever stands in place of a missing child is dropped, even NaN."""
        if mask is None:
            return cls(poses, activations)
        if (mask := jnp.asarray(mask)).shape != activations.shape:
            raise InputError(
                f"mask must have the shape of the children's activations, {activations.shape}, "
                f"not {mask.shape}."
            )
        exists = mask != 0
        poses, activations = (
            jnp.where(exists[..., None], poses, 0),
            jnp.where(exists, activations, 0),
        )
        return cls(poses, activations, exists.astype(jnp.float32))


class Sizes(NamedTuple):
    """A layer as a rule sees it at one position, for the first values of the rule's own weights.

    Example:
        >>> import jax
        >>> def learned(sizes, key):
        ...     return {"prior": 0.1 * jax.random.normal(key, (sizes.parents, sizes.dim))}
    """

    children: int
    child_dim: int
    parents: int
    dim: int
