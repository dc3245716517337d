"""Routing by agreement, with logits that are large enough to matter."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from capsjax.ops.squash import length, normalize, squash
from capsjax.routing.capsules import Capsules, Sizes
from capsjax.routing.votes import Votes


def sharp(votes: Votes, iterations: int, *, log_sharpness: ArrayLike = 0.0) -> Capsules:
    """Dynamic routing with I children and J parents, in which each pass does

        c[i] = softmax(b[i]);  s[j] = Σ_i c[i,j] · vote[i,j]
        b[i,j] += exp(log_sharpness) · I / J · ⟨vote[i,j], s[j] / ‖s[j]‖⟩

    The poses are squash(s). A parent's I votes add up to about J · s[j], so the more children there
    are, the shorter each vote is. The factor I / J undoes that: at a sharpness of 1, the first
    pass adds ‖s[j]‖ to a parent's mean logit, in a layer of any size.
    """
    scale = jnp.exp(log_sharpness) * votes.count / votes.shape[-2]
    sums, couplings = votes.uniform_sum(), votes.uniform_couplings()
    history = jnp.zeros_like(sums)
    for _ in range(iterations - 1):
        history += scale * normalize(sums)
        sums, couplings = votes.agreeing_sum(history)
    poses = squash(sums)
    return Capsules(poses, length(poses), couplings)


def learned(sizes: Sizes) -> dict[str, Array]:
    return {"log_sharpness": jnp.zeros(())}
