"""The baseline that does not route."""

import jax.numpy as jnp

from capsjax.ops.squash import length, squash
from capsjax.routing.capsules import Capsules
from capsjax.routing.votes import Votes


def uniform(votes: Votes, iterations: int = 1) -> Capsules:
    """Equal couplings (Paik et al., 2019). Further passes would change nothing."""
    poses = squash(votes.uniform_sum())
    return Capsules(poses, length(poses), jnp.full(votes.shape[:-1], votes.uniform_coupling))
