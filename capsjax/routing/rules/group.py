"""Routing of rotations, which turns with its input."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from capsjax.errors import InputError
from capsjax.ops.squash import normalize
from capsjax.routing.capsules import Capsules, Couplings, Poses, Sizes
from capsjax.routing.competition import Competition
from capsjax.routing.votes import Tile, Votes


def group(votes: Votes, iterations: int, *, alpha: ArrayLike = 1, beta: ArrayLike = 1) -> Capsules:
    """Group-equivariant routing (Lenssen et al., 2018), for votes of unit length.

    The weights w[i,j] start as the children's activations a[i], and each pass does

        w[i,j] = a[i] · near[i,j],  where near[i,j] = (1 + ⟨vote[i,j], p[j]⟩) / 2

    with p[j] the direction of Σ_i w[i,j] · vote[i,j]. Parents do not compete. Their activation is
    sigmoid(alpha · A + beta − 1), where A is the mean of near · w over the active children.
    """
    if votes.competition != Competition() or not isinstance(votes.bias, float):
        raise InputError(
            'The rule "group" takes no leaky, stop_gradients or bias: it has no softmax, and a '
            "bias would not turn with the input."
        )
    activations = votes.children.activations

    def nearness(tile: Tile, poses: Poses) -> Couplings:
        return (1 + tile.agreement(poses)) / 2

    def weigh(tile: Tile, poses: Poses | None = None) -> Couplings:
        return tile.select(activations[..., None]) * (1 if poses is None else nearness(tile, poses))

    poses = normalize(votes.weighted_sum(weigh))
    for _ in range(iterations):
        before, poses = poses, normalize(votes.weighted_sum(weigh, poses))
    support = votes.sweep(lambda tile: (weigh(tile, before) * nearness(tile, poses)).sum(-2))
    active = (activations > 0).sum(-1, keepdims=True)
    present = jax.nn.sigmoid(alpha * support / jnp.maximum(active, 1) + beta - 1)
    return Capsules(poses, present * (active > 0), votes.couplings(weigh, before))


def learned(sizes: Sizes) -> dict[str, Array]:
    return {"alpha": jnp.ones(()), "beta": jnp.ones(())}
