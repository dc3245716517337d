"""Each pixel of an image or a volume has one class, of which the first is the background.

A label is a mask of class numbers, in which `VOID` marks what is neither learned nor measured.
What is `OUTSIDE` a field of view is learned as background, and is not measured either.
Each case keeps its own size, and a model sees it in patches.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from capsjax.errors import InputError
from capsjax.models.contract import Images, Output
from capsjax.rows import Rows
from capsjax.settings.keys import Loss
from capsjax.tasks.losses import dice_loss, logits_of, staged_margin_loss
from capsjax.tasks.tally import mean_f1
from capsjax.tasks.task import Counts, Encoded, Labels, Scores, Stage, Task

OUTSIDE, VOID = 254, 255  # Class numbers lie below both.


class Structures(Task):
    name = "structures"
    label_forms = "an array [count, depth, height, width]"
    recipe = "ucaps"
    losses = ("cross_entropy", "margin")
    merit_name = "dice"
    is_per_pixel = True
    is_patched = True

    def encode(
        self, arrays: Mapping[str, np.ndarray], images: Mapping[str, Rows]
    ) -> Encoded | None:
        """Still with their own values. The reader finds their classes."""
        if all(x.ndim <= 2 for x in arrays.values()) or all(x.ndim == 4 for x in images.values()):
            return None
        masks = {}
        for split, array in arrays.items():
            shape = images[split].shape[:-1]
            if array.shape not in (shape, (*shape, 1)) or array.dtype.kind not in "buif":
                raise InputError(
                    f"Masks must be numbers of shape {shape}, not {array.dtype} of {array.shape}."
                )
            masks[split] = Rows.of(array.reshape(shape))
        return Encoded((), masks)

    def as_table(self, labels: Labels, classes: int) -> Bool[np.ndarray, "pixels classes"]:
        return labels.reshape(-1, 1) == np.arange(classes)

    def class_counts(self, labels: Labels, classes: int) -> Int[np.ndarray, " classes"]:
        planes = (plane for [mask] in labels.chunks() for plane in mask)
        counts = (np.bincount(x.ravel(), minlength=VOID + 1)[:classes] for x in planes)
        return sum(counts, np.zeros(classes, int))

    def renumbered(
        self, labels: Labels, theirs: Task, numbers: Int[np.ndarray, " their_classes"], classes: int
    ) -> Labels:
        table = np.full(VOID + 1, VOID, np.uint8)
        table[: len(numbers)] = np.where(numbers < 0, VOID, numbers)
        return labels.map(table.__getitem__)

    def scores_shape(self, image_shape: Sequence[int], classes: int) -> tuple[int, ...]:
        return (*image_shape[:-1], classes)

    def as_planes(self, labels: Labels, classes: int) -> Float[Array, "... planes"]:
        return jax.nn.one_hot(jnp.minimum(labels, classes), classes + 1)

    def from_planes(self, planes: Scores) -> Labels:
        numbers = planes.argmax(-1)
        return jnp.where(numbers == planes.shape[-1] - 1, VOID, numbers).astype(np.uint8)

    def loss(
        self,
        settings: Loss,
        output: Output,
        labels: Labels,
        stage: Stage,
        class_weights: Float[Array, " classes"],
    ) -> Float[Array, " batch"]:
        """The mean over the pixels that are not void, and Dice's loss on the structures."""
        batch, *_, classes = output.scores.shape
        scores = output.scores.reshape(batch, -1, classes)
        present = jax.nn.one_hot(labels.reshape(batch, -1), classes)  # It is all zeros if void.
        counted = present.sum(-1)
        if settings.name == "margin":
            losses = staged_margin_loss(scores, present > 0, stage, present_weight=1)
        else:
            targets = optax.smooth_labels(present, settings.label_smoothing)
            losses = optax.softmax_cross_entropy(logits_of(output).reshape(scores.shape), targets)
        weights = (present * class_weights).sum(-1)
        loss = (losses * weights).sum(1) / jnp.maximum(counted.sum(1), 1)
        overlap = dice_loss(scores[..., 1:] * counted[..., None], present[..., 1:])
        return loss + settings.dice_weight * overlap

    def to_reconstruct(self, images: Images, labels: Labels) -> Images:
        return images * ((labels > 0) & (labels != VOID))[..., None]

    def decide(self, scores: Scores) -> Labels:
        return scores.argmax(-1).astype(np.uint8)

    def correct(self, scores: Scores, labels: Labels) -> Labels:
        """No answer is wrong for a pixel that is not measured."""
        return (self.decide(scores) == labels) | (labels >= OUTSIDE)

    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        return 1 - self.correct(scores, labels).reshape(len(scores), -1).mean(1)

    def merit(self, counts: Counts) -> float:
        return mean_f1(counts)


TASK = Structures()
