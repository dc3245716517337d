"""Routing by how well a vote agrees with all the other votes."""

import jax.numpy as jnp
from jaxtyping import Array

from capsjax.ops.squash import at_least_float32, exponential_squash, length
from capsjax.routing.capsules import Capsules, Couplings, Sizes
from capsjax.routing.votes import Tile, Votes


def self_attention(votes: Votes, iterations: int = 1, *, prior: Array | float = 0.0) -> Capsules:
    """The routing of Efficient-CapsNet (Mazzia et al., 2021), in one pass:

    c[i] = softmax(⟨vote[i,j], Σ_k vote[k,j]⟩ / √dim) + prior[i]
    v[j] = (1 − exp(−‖s‖)) · s / ‖s‖,  where s = Σ_i c[i,j] · vote[i,j]
    """
    consensus = at_least_float32(votes.total()) * votes.shape[-1] ** -0.5

    def couple(tile: Tile) -> Couplings:
        return tile.softmax(tile.agreement(consensus)) + tile.select(prior)

    poses = exponential_squash(votes.weighted_sum(couple))
    return Capsules(poses, length(poses), votes.couplings(couple))


def learned(sizes: Sizes) -> dict[str, Array]:
    return {"prior": jnp.zeros((sizes.children, sizes.parents))}
