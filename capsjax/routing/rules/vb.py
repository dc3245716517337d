"""Routing by variational Bayes. Like a rule of your own, it uses only public names."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from capsjax import Capsules, Gaussians, Sizes, Votes


def vb(votes: Votes, iterations: int, *, beta_u: ArrayLike = 0, beta_a: ArrayLike = 0) -> Capsules:
    """VB routing (Ribeiro et al., 2020). The parents are a Bayesian mixture of Gaussians.

    With the weights ρ[i,j] = c[i,j] · a[i], their sum N[j], and poses of D entries, each pass does

        κ = 1 + N;  ν = D + 1 + N;  m = Σ_i ρ · vote / κ;  S = 1 + m² + Σ_i ρ · (vote − m)²
        ln π[j] = ψ(κ[j]) − ψ(Σ_k κ[k])
        ln λ[j] = Σ_h (ψ((ν − h) / 2) + ln(2 / S[h])),  for h from 0 to D − 1
        c[i] = softmax(ln π + ½ (ln λ − D / κ − ν · Σ_h (vote − m)² / S))

    The poses are m. A parent's entropy is H = ½ (D · ln 2πe − ln λ), and its activation is
    sigmoid(β_a − J · π · (β_u + H / D)), where J counts the parents.
    """
    votes = votes.across_windows()  # Shared among a whole map, a child would be lost in the prior.
    parents, dim = votes.shape[-2:]
    mean, gaussians = votes.centre(), None
    for _ in range(iterations):
        (mass, first, second), couplings = votes.moments(mean, gaussians)
        kappa, nu = 1 + mass, dim + 1 + mass
        shift = (first - mean) / kappa[..., None]
        squares = second - shift * (2 * first - shift * mass[..., None])
        mean += shift
        scatter = 1 + jnp.square(mean) + jax.nn.relu(squares)
        log_share = _digamma(kappa) - _digamma(kappa.sum(-1, keepdims=True))
        digammas = _digammas(1 + mass / 2, (dim + 1) // 2) + _digammas(1.5 + mass / 2, dim // 2)
        log_precision = digammas + dim * jnp.log(2) - jnp.log(scatter).sum(-1)
        peak = log_share + (log_precision - dim / kappa) / 2
        gaussians = Gaussians(mean, scatter / nu[..., None], peak)
    entropy = (jnp.log(2 * jnp.pi * jnp.e) - log_precision / dim) / 2
    logit = beta_a - parents * jnp.exp(log_share) * (beta_u + entropy)
    return Capsules(mean + votes.bias, jax.nn.sigmoid(logit), couplings)


def _digamma(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """ψ(x) for x ≥ 1, to 10⁻⁸, by its series at x + 4. The gradient of JAX's own is far slower."""
    far = x + 4
    small = 1 / jnp.square(far)
    series = jnp.log(far) - 0.5 / far - small * (1 / 12 - small * (1 / 120 - small / 252))
    return series - sum(1 / (x + step) for step in range(4))


def _digammas(x: Float[Array, "..."], count: int) -> Float[Array, "..."]:
    """ψ(x) + ψ(x + 1) + …, with this many terms. It follows from ψ(x + 1) = ψ(x) + 1 / x."""
    last = _digamma(x + count)
    return count * (last - 1) + (x - 1) * (last - _digamma(x))


def learned(sizes: Sizes) -> dict[str, Array]:
    return {"beta_u": jnp.zeros(sizes.parents), "beta_a": jnp.zeros(sizes.parents)}
