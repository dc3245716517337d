"""Routing by attention, with the parents competing for the children."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from capsjax.routing.capsules import Capsules, Poses, Sizes
from capsjax.routing.votes import Votes


def inverted(
    votes: Votes,
    iterations: int,
    *,
    scale: ArrayLike = 1,
    shift: ArrayLike = 0,
    readout: Float[Array, " dim"] | None = None,
) -> Capsules:
    """Inverted dot-product attention (Tsai et al., 2020). The couplings start equal, and each pass

        p[j] = LayerNorm(Σ_i c[i,j] · vote[i,j]);  c[i] = softmax(⟨vote[i,j], p[j]⟩ / √dim)

    Lengths then mean nothing, so the activation is sigmoid(⟨readout, p[j]⟩). The default readout
    takes the first entry.
    """

    def layer_norm(sums: Poses) -> Poses:
        centred = sums - sums.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(centred.var(-1, keepdims=True) + 1e-5) * scale + shift

    poses, couplings = layer_norm(votes.uniform_sum()), votes.uniform_couplings()
    for _ in range(iterations - 1):
        sums, couplings = votes.agreeing_sum(poses * votes.shape[-1] ** -0.5)
        poses = layer_norm(sums)
    logits = poses[..., 0] if readout is None else (poses * readout).sum(-1)
    return Capsules(poses, jax.nn.sigmoid(logits), couplings)


def learned(sizes: Sizes) -> dict[str, Array]:
    ones = jnp.ones(sizes.dim)
    return {"scale": ones, "shift": 0 * ones, "readout": jnp.eye(sizes.dim)[0]}
