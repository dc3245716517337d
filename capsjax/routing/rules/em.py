"""Routing by expectation-maximisation."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from capsjax.routing.capsules import Capsules, Sizes
from capsjax.routing.votes import Gaussians, Votes

# A parent with one child would otherwise have no variance, and an infinite density.
VARIANCE_FLOOR = 1e-4
_NO_MASS = 1e-9
_LOG_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2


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
    usual_mass = jnp.maximum(votes.uniform_couplings().sum(-2), _NO_MASS)
    mean, gaussians = votes.centre(), None
    for t in range(1, iterations + 1):
        (mass, first, second), couplings = votes.moments(mean, gaussians)
        shift = first / (mass[..., None] + _NO_MASS)
        variance = second / (mass[..., None] + _NO_MASS) - jnp.square(shift)
        mean, variance = mean + shift, jax.nn.relu(variance) + VARIANCE_FLOOR
        log_deviation = jnp.log(variance).sum(-1) / 2
        cost = mass / usual_mass * (beta_u * votes.shape[-1] + log_deviation)
        logit = jnp.asarray(sharpness) * (1 - 0.95**t) * (beta_a - cost)
        peak = jax.nn.log_sigmoid(logit) - log_deviation - votes.shape[-1] * _LOG_ROOT_OF_TWO_PI
        gaussians = Gaussians(mean, variance, peak)
    return Capsules(mean + votes.bias, jax.nn.sigmoid(logit), couplings)


def learned(sizes: Sizes) -> dict[str, Array]:
    return {"beta_u": jnp.zeros(sizes.parents), "beta_a": jnp.zeros(sizes.parents)}
