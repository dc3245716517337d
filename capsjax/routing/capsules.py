"""What capsule layers take and return."""

from typing import NamedTuple

from jaxtyping import Array, Float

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


class Sizes(NamedTuple):
    """A layer as a rule sees it at one position."""

    children: int
    child_dim: int
    parents: int
    dim: int
