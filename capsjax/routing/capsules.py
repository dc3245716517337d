"""What capsule layers take and return."""

from typing import NamedTuple

from jaxtyping import Array, Float

Poses = Float[Array, "... parents dim"]
Couplings = Float[Array, "... children parents"]


class Capsules(NamedTuple):
    """Capsules, and the couplings of the last routing pass if they were routed.

    Under `jax.jit` the couplings cost nothing unless they are used.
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
