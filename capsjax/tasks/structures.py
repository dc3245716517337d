"""Each pixel of an image or a volume has one class, of which the first is the background.

A label is a mask of class numbers, at the case's own size. A binary mask is one structure.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.models.contract import Images, Model, Output
from capsjax.ragged import Ragged
from capsjax.settings.keys import Loss
from capsjax.tasks import overlap
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.evaluation import Result
from capsjax.tasks.losses import dice_loss, logits_of, staged_margin_loss
from capsjax.tasks.overlap import OUTSIDE, VOID
from capsjax.tasks.structure_evaluation import StructureEvaluation
from capsjax.tasks.tables import heading_of
from capsjax.tasks.task import Labels, Scores, Stage, Task, Truth, rarest_classes

BACKGROUND, FOREGROUND = "background", "foreground"

_MOST_PIXELS_APART = 0.02  # The masks of two copies differ a little if one was resized.
_OF_ONE_STRUCTURE = "masks"  # In a model's `tasks`, it asks for boolean labels.


@dataclasses.dataclass(frozen=True)
class Structures(Task):
    """Its answers are the `overlap.Piece`s of each case.

    Attributes:
        mask_values: the value that marks each class in the user's masks. There are none if
            each structure had its own files.
        regions: if the data declares any, these are measured in place of the classes. Each has a
            name and the numbers of the classes that it is made of.
    """

    mask_values: tuple[int, ...] = ()
    regions: tuple[tuple[str, tuple[int, ...]], ...] = ()

    name = "structures"
    names_for_models = (name, _OF_ONE_STRUCTURE)
    label_forms = "masks [count, height, width] or [count, depth, height, width]"
    recipe = "ucaps"
    losses = ("cross_entropy", "margin")
    merit_name = "dice"
    fewest_to_hold_out_from = 3
    evaluation = StructureEvaluation

    @property
    def measured(self) -> dict[str, tuple[int, ...]]:
        return dict(self.regions) or {x: (n,) for n, x in enumerate(self.class_names[1:], 1)}

    @property
    def parts(self) -> overlap.Parts:
        filled = itertools.zip_longest(*self.measured.values(), fillvalue=-1)
        return np.array(list(filled), np.int32).T

    def class_counts(self, labels: Ragged) -> Int[np.ndarray, " classes"]:
        return np.asarray(self._counts_by_case(labels).sum(0))

    def strata(self, labels: Ragged) -> Int[np.ndarray, " count"]:
        """A case counts under its rarest structure. Strata that are too small to share out are
        joined, apart from those of a structure that training could not spare."""
        has = self._counts_by_case(labels)[:, 1:] > 0
        cases, fewest = has.sum(0), self.fewest_to_hold_out_from
        strata = rarest_classes(has) + 1
        is_small = np.bincount(strata)[strata] < fewest
        is_needed = (has & (cases < fewest)).any(1)
        return np.where(is_small & ~is_needed, -1, strata)

    def _counts_by_case(self, labels: Ragged) -> Int[np.ndarray, "count classes"]:
        counts = np.zeros((len(labels), VOID + 1), int)
        for row, mask in zip(counts, labels.each(), strict=True):
            for plane in mask if mask.ndim > 2 else [mask]:  # NumPy counts on a 64-bit copy.
                row += np.bincount(plane.ravel(), minlength=VOID + 1)
        return counts[:, : self.classes]

    def differ(self, one: Labels, other: Labels) -> bool:
        return one.shape == other.shape and bool(np.mean(one != other) > _MOST_PIXELS_APART)

    def _numbers_for(self, theirs: "Structures") -> dict[str, int | None]:
        """A structure is known by its name if all of theirs are ours, and else by its value."""
        if (
            self.classes == theirs.classes == 2
            and FOREGROUND in self.class_names + theirs.class_names
        ):
            return {name: number for number, name in enumerate(theirs.class_names)}
        has_values = self.mask_values and theirs.mask_values
        if not has_values or set(theirs.class_names) <= set(self.class_names):
            return super()._numbers_for(theirs)
        known = {value: number for number, value in enumerate(self.mask_values[1:], 1)}
        each = zip(theirs.class_names[1:], theirs.mask_values[1:], strict=True)
        return {BACKGROUND: 0} | {name: known.get(value) for name, value in each}

    def _renumbered(
        self, labels: Ragged, theirs: Task, numbers: Int[np.ndarray, " their_classes"]
    ) -> Ragged:
        table = np.arange(VOID + 1, dtype=np.uint8)
        table[: len(numbers)] = np.where(numbers < 0, VOID, numbers)
        return labels.map(table.__getitem__)

    def scores_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        return (*image_shape[:-1], self.classes)

    def labels_for(self, model: Model, labels: Labels) -> Labels:
        return labels == 1 if _OF_ONE_STRUCTURE in model.tasks else labels

    def completed(self, output: Output, images: Images) -> Output:
        """A model that gives one score for each pixel gives that of one structure."""
        if output.scores.ndim >= images.ndim:
            return output
        if self.classes > 2:
            raise InputError(
                f"The model gives one score for each pixel, and the masks have {self.classes - 1} "
                "structures. Merge them with --foreground=all, or try --model=ucaps."
            )
        scores, logits = output.scores, logits_of(output)
        return output._replace(
            scores=jnp.stack([1 - scores, scores], -1),
            logits=jnp.stack([jnp.zeros_like(logits), logits], -1),
        )

    def moved(self, labels: Labels, move: Callable[[Array], Array]) -> Labels:
        """Each class is moved as a plane of its own, and so is what is void."""
        numbers = move(jax.nn.one_hot(jnp.minimum(labels, self.classes), self.classes + 1)).argmax(
            -1
        )
        return jnp.where(numbers == self.classes, VOID, numbers).astype(np.uint8)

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

    def evaluate(
        self,
        answers: Iterable[overlap.Piece],
        truth: Truth,
        calibration: Calibration,
        quick: bool = False,
    ) -> StructureEvaluation:
        masks, roster, spacings = truth
        units = np.full(len(masks), "px" if spacings is None else "mm")
        spacings = np.ones_like(masks.shapes) if spacings is None else spacings
        confusions, distances = [], []
        histograms: Any = 0  # Of the unseen cases, and of the copies.
        each = overlap.agreements(answers, masks, spacings, self.parts, quick)
        for case, is_a_copy in zip(each, roster.copies, strict=True):
            confusions.append(case.confusion)
            distances.append(case.distances)
            histograms = histograms + np.multiply.outer([~is_a_copy, is_a_copy], case.histograms)
        largest, at_95 = np.stack(distances, 1)
        return StructureEvaluation(
            self, roster, np.stack(confusions), largest, at_95, units, *histograms[:, None]
        )

    def describe(self, measures: Mapping[str, Any], split: str) -> str:
        known = (x for x in ("dice", "iou") if measures.get(f"{split}_{x}") is not None)
        return (
            ", ".join(f"{heading_of(x)} {measures[f'{split}_{x}']:.3f}" for x in known)
            or "Dice has no value"
        )

    def describe_intervals(self, result: Result) -> str:
        if result.get("test_dice") is None:
            return "Their masks hold no structure."
        low, high = result.get("test_dice_interval") or (None, None)
        dice = {name: x["dice"] for name, x in result.get("test_structures", {}).items()}
        each = [f"{x:.3f} for {name}" for name, x in dice.items() if x is not None]
        absent = [name for name, x in dice.items() if x is None]
        auc = f", and the AUC is {result['test_auc']:.4f}" if result.get("test_auc") else ""
        sentences = [] if low is None else [f"Dice's 95% interval is {low:.3f} to {high:.3f}{auc}."]
        sentences += [f"Dice is {abridged(each)}."] if len(dice) > 1 else []
        return " ".join(sentences + ([f"No test case has {abridged(absent)}."] if absent else []))

    def listing_name(self, of_folds: bool) -> str:
        return "cases.csv"
