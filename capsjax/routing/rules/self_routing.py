"""Routing in which each child chooses its parents alone."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.errors import InputError
from capsjax.ops.squash import at_least_float32
from capsjax.routing.capsules import Capsules, Couplings, Poses, Sizes
from capsjax.routing.votes import Tile, Votes

_NO_MASS = 1e-9


def self_routing(
    votes: Votes,
    iterations: int = 1,
    *,
    router: Float[Array, "children parents child_dim"] | None = None,
    router_bias: Array | float = 0.0,
) -> Capsules:
    """Self-routing (Hahn et al., 2019), in one pass. For children with poses u and activations a:

        c[i] = softmax(router[i] · u[i] + router_bias[i])
        a[j] = Σ_i c[i,j] · a[i] / Σ_i a[i]

    A parent's pose is the mean of its votes, weighted by c[i,j] · a[i].
    """
    if votes.competition.stop_gradients:
        raise InputError('stop_gradients would leave the router of "self_routing" untrained.')
    poses, activations, _ = votes.children
    logits = router_bias
    if router is not None:
        logits += jnp.einsum("...id,ijd->...ij", poses, router)

    def couple(tile: Tile) -> Couplings:
        return tile.softmax(tile.select(logits))

    def moments(tile: Tile) -> tuple[Float[Array, "... parents"], Poses]:
        weights = couple(tile) * tile.select(activations[..., None])
        return weights.sum(-2), at_least_float32(tile.combine(weights))

    mass, sums = votes.sweep(moments)
    shares = mass / (activations.sum(-1, keepdims=True) + _NO_MASS)
    means = sums / (mass[..., None] + _NO_MASS)
    return Capsules(means + votes.bias, shares, votes.couplings(couple))


def learned(sizes: Sizes) -> dict[str, Array]:
    table = (sizes.children, sizes.parents)
    return {"router": jnp.zeros((*table, sizes.child_dim)), "router_bias": jnp.zeros(table)}
