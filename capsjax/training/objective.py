"""The loss that a config asks for."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from capsjax.models.common import Images, Labels, Output
from capsjax.ops.losses import margin_loss, presence, reconstruction_loss, spread_loss

# Scores lie in [0, 1), too narrow a range for logits.
_LOGITS_PER_SCORE = 10


def objective(
    config: ConfigDict,
    output: Output,
    images: Images,
    labels: Labels,
    hard: ArrayLike,
    progress: ArrayLike,
    class_weights: Float[Array, " classes"],
) -> Float[Array, " batch"]:
    """The class loss plus the decoder's error per pixel.

    `hard` tightens the margin loss. The spread loss's margin rises with `progress`, from 0 to 1.
    """
    scores, one_label = output.scores, labels.ndim == 1
    if labels.ndim == 3:  # Each pixel is an example with one class, present or absent.
        scores, labels = scores[..., None], labels[..., None]
        images *= labels
    logits = _LOGITS_PER_SCORE * (scores - 0.5) if output.logits is None else output.logits
    present = presence(labels, scores.shape)
    if config.name == "spread":
        loss = spread_loss(scores, labels, margin=0.2 + 0.7 * progress)
    elif config.name == "margin":
        loss = margin_loss(
            scores,
            labels,
            upper=jnp.where(hard, 0.95, 0.9),
            lower=jnp.where(hard, 0.05, 0.1),
            present_weight=1 if one_label else class_weights,
            absent_weight=jnp.where(hard, 0.8, 0.5),
        )
    elif one_label:
        targets = optax.smooth_labels(present.astype(float), config.label_smoothing)
        loss = optax.softmax_cross_entropy(logits, targets)
    else:
        targets = present + config.label_smoothing * (0.5 - present)
        losses = optax.sigmoid_binary_cross_entropy(logits, targets)
        loss = (losses * jnp.where(present, class_weights, 1)).sum(-1)
    loss = loss * class_weights[labels] if one_label else loss.reshape(len(loss), -1).mean(1)
    if output.reconstruction is None:
        return loss
    weight = config.reconstruction_weight / images[0].size
    return loss + weight * reconstruction_loss(output.reconstruction, images)
