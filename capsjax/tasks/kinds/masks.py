"""Each pixel is foreground or background. An image's label is a boolean for each pixel."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from capsjax.errors import InputError
from capsjax.models.contract import Images, Output
from capsjax.rows import Rows
from capsjax.settings.keys import Loss
from capsjax.tasks.losses import dice_loss, logits_of, presence_loss
from capsjax.tasks.tally import mean_f1
from capsjax.tasks.task import Counts, Encoded, Labels, Scores, Stage, Task

CLASS_NAMES = ("background", "foreground")


class Masks(Task):
    name = "masks"
    label_forms = "an array [count, height, width]"
    recipe = "segcaps"
    merit_name = "dice"
    has_fixed_classes = True
    is_per_pixel = True

    def encode(
        self, arrays: Mapping[str, np.ndarray], images: Mapping[str, Rows]
    ) -> Encoded | None:
        if all(x.ndim <= 2 for x in arrays.values()) or any(x.ndim > 4 for x in images.values()):
            return None
        return Encoded(
            CLASS_NAMES, {split: _stored(x, images[split]) for split, x in arrays.items()}
        )

    def as_table(self, labels: Labels, classes: int) -> Bool[np.ndarray, "pixels 1"]:
        """Only the foreground is measured."""
        return labels.reshape(-1, 1)

    def class_counts(self, labels: Labels, classes: int) -> Int[np.ndarray, "2"]:
        foreground = sum(chunk.sum() for chunk in labels.chunks())
        return np.array([np.prod(labels.shape) - foreground, foreground])

    def scores_shape(self, image_shape: Sequence[int], classes: int) -> tuple[int, ...]:
        return tuple(image_shape[:-1])

    def loss(
        self,
        settings: Loss,
        output: Output,
        labels: Labels,
        stage: Stage,
        class_weights: Float[Array, " classes"],
    ) -> Float[Array, " batch"]:
        """Each pixel is an example with one class, which is present or absent."""
        pixels = Output(output.scores[..., None], logits=logits_of(output)[..., None])
        foreground_weight = class_weights[1:] / class_weights[0]
        losses = presence_loss(settings, pixels, labels[..., None], stage, foreground_weight)
        loss = losses.reshape(len(losses), -1).mean(1)
        if not settings.dice_weight:
            return loss
        scores, present = (x.reshape(len(x), -1, 1) for x in (output.scores, labels))
        return loss + settings.dice_weight * dice_loss(scores, present)

    def to_reconstruct(self, images: Images, labels: Labels) -> Images:
        return images * labels[..., None]

    def decide(self, scores: Scores) -> Labels:
        return scores > 0.5

    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        return (self.decide(scores) != labels).reshape(len(scores), -1).mean(1)

    def merit(self, counts: Counts) -> float:
        return mean_f1(counts)


def _stored(array: np.ndarray, images: Rows) -> Rows:
    """Still with their own values, in grey or colour. The reader finds their foreground."""
    shape = images.shape[:-1]
    if array.shape[:3] != shape or array.shape[3:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"Masks must be numbers of shape {shape}, not {array.shape}.")
    if array.dtype.kind not in "buif":
        raise InputError(f"Masks must be numbers, not {array.dtype}.")
    return Rows.of(array)


TASK = Masks()
