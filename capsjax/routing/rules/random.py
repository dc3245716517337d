"""The baseline that routes without looking at the votes."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from capsjax.ops.squash import length, squash
from capsjax.routing.capsules import Capsules, Couplings
from capsjax.routing.votes import Tile, Votes


def random(votes: Votes, iterations: int = 1, *, key: PRNGKeyArray | None = None) -> Capsules:
    """Couplings drawn from U(0.8, 1.2) and normalised over parents (after Paik et al., 2019).

    All examples share one draw, so a result depends on neither batch-mates nor the device count.
    Without a key the draw is always the same, which makes predictions repeatable.
    """
    shape = votes.shape[-3:-1]
    draw = np.random.RandomState(0).random(shape) if key is None else jax.random.uniform(key, shape)
    logits = jnp.log(0.8 + 0.4 * draw)

    def couple(tile: Tile) -> Couplings:
        return tile.softmax(tile.select(logits))

    poses = squash(votes.weighted_sum(couple))
    return Capsules(poses, length(poses), votes.couplings(couple))
