"""The parts of which the tasks make their losses."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from capsjax.models.contract import LOGITS_PER_SCORE, Images, Labels, Output
from capsjax.ops.losses import margin_loss, reconstruction_loss
from capsjax.settings.keys import Loss
from capsjax.tasks.task import Stage, Task


def objective(
    task: Task,
    settings: Loss,
    output: Output,
    images: Images,
    labels: Labels,
    stage: Stage,
    class_weights: Float[Array, " classes"],
) -> Float[Array, " batch"]:
    """The task's loss, plus the decoder's error per pixel."""
    loss = task.loss(settings, output, labels, stage, class_weights)
    if output.reconstruction is None:
        return loss
    error = reconstruction_loss(output.reconstruction, task.to_reconstruct(images, labels))
    return loss + settings.reconstruction_weight / images[0].size * error


def logits_of(output: Output) -> Array:
    return LOGITS_PER_SCORE * (output.scores - 0.5) if output.logits is None else output.logits


def dice_loss(
    scores: Float[Array, "batch pixels classes"], present: Float[Array, "batch pixels classes"]
) -> Float[Array, " batch"]:
    """The mean over the classes of  1 − (2 Σ score · present + 1) / (Σ score + Σ present + 1).

    The ones make it 0 for a class that is neither there nor predicted (Milletari et al., 2016).
    """
    overlap, sizes = (scores * present).sum(1), (scores + present).sum(1)
    return 1 - ((2 * overlap + 1) / (sizes + 1)).mean(-1)


def staged_margin_loss(
    scores: Float[Array, "*batch classes"], labels: Labels, stage: Stage, present_weight: ArrayLike
) -> Float[Array, "*batch"]:
    """The margin loss, which DeepCaps tightens in its hard phase."""
    return margin_loss(
        scores,
        labels,
        upper=jnp.where(stage.is_hard, 0.95, 0.9),
        lower=jnp.where(stage.is_hard, 0.05, 0.1),
        present_weight=present_weight,
        absent_weight=jnp.where(stage.is_hard, 0.8, 0.5),
    )


def presence_loss(
    settings: Loss,
    output: Output,
    present: Bool[Array, "*batch classes"],
    stage: Stage,
    present_weights: Float[Array, " classes"],
) -> Float[Array, "*batch"]:
    """The loss for classes that are each present or absent, whatever the others are."""
    if settings.name == "margin":
        return staged_margin_loss(output.scores, present, stage, present_weights)
    targets = present + settings.label_smoothing * (0.5 - present)
    losses = optax.sigmoid_binary_cross_entropy(logits_of(output), targets)
    return (losses * jnp.where(present, present_weights, 1)).sum(-1)
