"""The loss that a config asks for."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int
from ml_collections import ConfigDict

from capsjax.models.output import Output
from capsjax.ops.losses import margin_loss, reconstruction_loss

# Lengths lie in [0, 1), too narrow a range for logits.
_LOGITS_PER_LENGTH = 10


def objective(
    config: ConfigDict,
    output: Output,
    images: Float[Array, "batch height width channels"],
    labels: Int[Array, " batch"],
    hard: ArrayLike,
) -> Float[Array, " batch"]:
    """The class loss plus the decoder's error per pixel. `hard` tightens the margins."""
    if config.name == "margin":
        loss = margin_loss(
            output.scores,
            labels,
            upper=jnp.where(hard, 0.95, 0.9),
            lower=jnp.where(hard, 0.05, 0.1),
            absent_weight=jnp.where(hard, 0.8, 0.5),
        )
    else:
        targets = jax.nn.one_hot(labels, output.scores.shape[-1])
        targets = optax.smooth_labels(targets, config.label_smoothing)
        loss = optax.softmax_cross_entropy(_LOGITS_PER_LENGTH * output.scores, targets)
    if output.reconstruction is None:
        return loss
    weight = config.reconstruction_weight / images[0].size
    return loss + weight * reconstruction_loss(output.reconstruction, images)
