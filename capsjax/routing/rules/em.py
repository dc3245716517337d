"""Routing by expectation-maximisation."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from capsjax.ops.squash import at_least_float32
from capsjax.routing.capsules import Capsules, Couplings, Poses, Sizes
from capsjax.routing.stored import squared_about
from capsjax.routing.votes import Tile, Votes

# A parent with one child would otherwise have no variance, and an infinite density.
VARIANCE_FLOOR = 1e-4
_NO_MASS = 1e-9

PerParent = Float[Array, "... parents"]


def em(
    votes: Votes,
    iterations: int,
    *,
    beta_u: ArrayLike = 0,
    beta_a: ArrayLike = 0,
    sharpness: ArrayLike = 1,
) -> Capsules:
    """EM routing (Hinton et al., 2018). Each parent is a Gaussian, and pass t does

        μ[j], σ²[j], N[j] = the mean, variance and mass of the votes, weighted by c[i,j] · a[i]
        cost[j] = N[j] / N₀[j] · Σ_h (β_u + ½ log σ²[j,h])
        a[j] = sigmoid(sharpness · (1 − 0.95^t) · (β_a − cost[j]))
        c[i] = softmax(log a[j] + log Normal(vote[i,j]; μ[j], σ²[j]))

    The softmax covers all positions that a child reaches. N₀ is the mass under equal couplings
    with every child active, which keeps layers of any size out of saturation (Gritzman, 2019).
    """
    votes = votes.across_positions()
    uniform = votes.uniform_couplings()

    def start(tile: Tile) -> Couplings:
        return tile.select(uniform)

    def assign(mean: Poses, variance: Poses, logit: PerParent, tile: Tile) -> Couplings:
        distances = squared_about(tile, mean).agreement(1 / variance)
        offsets = jax.nn.log_sigmoid(logit) - jnp.log(2 * jnp.pi * variance).sum(-1) / 2
        return tile.softmax(offsets[..., None, :] - distances / 2)

    couple: Callable[[Tile], Couplings] = start
    mean = jax.lax.stop_gradient(at_least_float32(votes.total()) / votes.shape[-3])
    for t in range(1, iterations + 1):
        mass, mean, variance = fit_gaussians(votes, couple, mean)
        cost = mass / uniform.sum(-2) * (beta_u * votes.shape[-1] + jnp.log(variance).sum(-1) / 2)
        logit = jnp.asarray(sharpness) * (1 - 0.95**t) * (beta_a - cost)
        if t < iterations:
            couple = functools.partial(assign, mean, variance, logit)
    return Capsules(mean + votes.bias, jax.nn.sigmoid(logit), votes.couplings(couple))


def fit_gaussians(
    votes: Votes, couple: Callable[[Tile], Couplings], centre: Poses
) -> tuple[PerParent, Poses, Poses]:
    """The M step in one sweep. Squares about a `centre` near the mean do not cancel."""

    def moments(tile: Tile) -> tuple[PerParent, Poses, Poses]:
        weights = couple(tile) * tile.select(votes.children.activations[..., None])
        first = at_least_float32(tile.combine(weights))
        return weights.sum(-2), first, squared_about(tile, centre).combine(weights)

    mass, first, second = votes.sweep(moments)
    shift = (first - mass[..., None] * centre) / (mass[..., None] + _NO_MASS)
    variance = second / (mass[..., None] + _NO_MASS) - jnp.square(shift)
    return mass, centre + shift, jax.nn.relu(variance) + VARIANCE_FLOOR


def learned(sizes: Sizes) -> dict[str, Array]:
    return {"beta_u": jnp.zeros(sizes.parents), "beta_a": jnp.zeros(sizes.parents)}
