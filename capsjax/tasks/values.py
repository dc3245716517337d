"""Each case has one number or several. Its label is a row of those, with NaN for a missing one.

A model gives two scores for each target, "higher" and "lower", which compete as classes do. Half
the difference of their logits is the scaled value. So any classifier can learn values, and a
routed head has two parents to route between.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.models.contract import Images, Model, Output
from capsjax.names import letters
from capsjax.settings.keys import Loss
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.evaluation import Result
from capsjax.tasks.labelling import Labelling
from capsjax.tasks.losses import logits_of
from capsjax.tasks.scales import ERROR
from capsjax.tasks.task import Labels, PerClass, Scores, Stage, Task, Truth
from capsjax.tasks.value_evaluation import ValueEvaluation

_FARTHEST = 4  # Scaled targets lie within this, since two capsules' lengths reach only to 5.
_BEND = 0.25  # The scaled error beyond which Huber's loss is a line.
_EVIDENT_CHANGE = 0.1


@dataclasses.dataclass(frozen=True)
class Values(Labelling):
    """Its `class_names` are those of the targets.

    Attributes:
        means, spreads: a target is learned as (value − mean) / spread. They are fitted to the
            training split, so each fold has its own.
    """

    means: tuple[float, ...] = dataclasses.field(default=(), compare=False)
    spreads: tuple[float, ...] = dataclasses.field(default=(), compare=False)

    name = "values"
    names_for_models = (name,)
    losses = ("huber", "squared_error")
    merit_name = step_measure = "mae"
    things = "targets"
    survives_augmentation = False
    evaluation = ValueEvaluation

    @property
    def outputs(self) -> int:
        return 2 * self.classes

    def class_counts(self, labels: Labels) -> Int[np.ndarray, " classes"]:
        return np.asarray(np.isfinite(labels).sum(0))

    def differ(self, one: Labels, other: Labels) -> bool:
        return not np.array_equal(one, other, equal_nan=True)

    def labels_from(self, theirs: Task, labels: Labels, source: str) -> Labels:
        """By the targets' names or, if no name is shared, in their order."""
        self._require_labels_of(theirs, source)
        ours, given = ([*map(letters, x.class_names)] for x in (self, theirs))
        if len(ours) == len(given) and (ours == given or set(ours).isdisjoint(given)):
            return labels
        if not set(ours) <= set(given):
            raise InputError(
                f"The model predicts {abridged(self.class_names)}, and {source} has "
                f"{abridged(theirs.class_names)}. Name its own with --target."
            )
        return labels[:, list(map(given.index, ours))]

    def require_learnable(
        self, labels: Labels, counts: Int[np.ndarray, " classes"], source: str
    ) -> None:
        for name, column in zip(self.class_names, labels.T, strict=True):
            if len(np.unique(column[np.isfinite(column)])) < 2:
                raise InputError(
                    f"The target {name!r} does not vary among the training cases of {source}."
                )

    def fitted(self, labels: Labels) -> Self:
        means = np.nanmean(labels, 0)
        spreads = np.maximum(np.nanstd(labels, 0), np.nanmax(abs(labels - means), 0) / _FARTHEST)
        spreads = np.where(spreads > 0, spreads, 1)  # All that varied may have been held out.
        return dataclasses.replace(self, means=(*means.tolist(),), spreads=(*spreads.tolist(),))

    def scaled(self, labels: Labels) -> Labels:
        return ((labels - self.means) / self.spreads).astype(np.float32)

    def unscaled(self, scores: Scores) -> Scores:
        """NumPy's become float64, which holds a large mean. An export stays in float32."""
        as_array = scores.__array_namespace__().asarray
        return scores * as_array(self.spreads) + as_array(self.means)

    def overview(self, labels: Labels, counts: Int[np.ndarray, " classes"]) -> str:
        each = zip(self.class_names, np.nanmin(labels, 0), np.nanmax(labels, 0), strict=True)
        ranges = [f"{name} from {low:g} to {high:g}" for name, low, high in each]
        return f"A regression of {abridged(ranges)}"

    def labels_for(self, model: Model, labels: Labels) -> Labels:
        """Which of the first target's two capsules should win."""
        return (labels[:, 0] < 0).astype(jnp.int32)

    def completed(self, output: Output, images: Images) -> Output:
        if output.scores.shape[1:] != (self.outputs,):
            raise InputError(f"The model must give num_classes scores, here {self.outputs}.")
        logits = logits_of(output).astype(jnp.float32)
        return output._replace(scores=(logits[:, ::2] - logits[:, 1::2]) / 2, logits=None)

    def balancing_weights(self, counts: Int[np.ndarray, " classes"], examples: int) -> PerClass:
        return np.ones(self.classes)

    def loss(
        self,
        settings: Loss,
        output: Output,
        labels: Labels,
        stage: Stage,
        class_weights: Float[Array, " classes"],
    ) -> Float[Array, " batch"]:
        errors = _errors(output.scores, labels)
        is_huber = settings.name == "huber"
        losses = optax.huber_loss(errors, delta=_BEND) / _BEND if is_huber else errors**2
        return (losses * class_weights).mean(-1)

    def measure_of_a_step(self, scores: Scores, labels: Labels) -> Float[Array, ""]:
        errors = abs(_errors(scores, labels)) * jnp.array(self.spreads)
        return errors.sum() / jnp.isfinite(labels).sum()

    def describe_step(self, measure: float) -> str:
        return f"MAE {ERROR.text(measure)}"

    def decide(self, scores: Scores) -> Labels:
        return scores

    def disagree(self, scores: Scores, others: Scores) -> Any:
        return abs(scores - others) > _EVIDENT_CHANGE

    def evaluate(
        self, answers: Iterable[Scores], truth: Truth, calibration: Calibration, quick: bool = False
    ) -> ValueEvaluation:
        predicted, labels = np.concatenate(list(answers)), np.asarray(truth.labels, float)
        if labels.size != predicted.size:
            raise InputError(f"labels must be {list(predicted.shape)}, not {list(labels.shape)}.")
        means = np.tile(self.means, (len(predicted), 1))
        return ValueEvaluation(self, truth.roster, predicted, labels.reshape(means.shape), means)

    def describe(self, measures: Mapping[str, Any], split: str) -> str:
        mae, r2 = (measures.get(f"{split}_{name}") for name in ("mae", "r2"))
        if mae is None:
            return "MAE has no value"
        return self.describe_step(mae) + ("" if r2 is None else f", R² {r2:.3f}")

    def describe_intervals(self, result: Result) -> str:
        sentences = []
        if (interval := result["test_mae_interval"])[0] is not None:
            sentences.append(
                "Its MAE's 95% interval is {} to {}.".format(*map(ERROR.text, interval))
            )
        if (baseline := result["test_baseline_mae"]) is not None:
            sentences.append(f"Predicting the mean has an MAE of {ERROR.text(baseline)}.")
        if self.classes > 1:
            each = {name: x["mae"]["value"] for name, x in result["test_targets"].items()}
            known = [f"{ERROR.text(x)} for {name}" for name, x in each.items() if x is not None]
            sentences.append(f"The model's is {abridged(known)}.")
        return " ".join(sentences)

    def listing_name(self, of_folds: bool) -> str:
        return "predictions.csv"

    def in_words(self, label: Labels) -> list[str]:
        spreads = self.spreads or (0,) * self.classes
        each = zip(np.ravel(label), spreads, strict=True)
        return [format(x, ERROR.style(spread) if spread else ".4g") for x, spread in each]

    def wrongness(self, scores: Scores, labels: Labels) -> Float[np.ndarray, " count"]:
        return np.asarray(np.nanmax(abs(scores - labels) / self.spreads, 1))

    def leading(self, scores: Scores) -> int:
        return 0

    def evidence(
        self, scores: Scores, number: int, calibration: Calibration
    ) -> Float[np.ndarray, " count"]:
        return np.asarray(scores[:, number])

    def answer_for(self, scores: Scores, number: int) -> str:
        return self.in_words(scores)[number]

    def red_means(self, name: str) -> str:
        return f"raises {name}, and blue lowers it"

    @property
    def headings(self) -> list[str]:
        """They differ from those of a list of true values, which is never overwritten."""
        return [f"predicted {name}" for name in self.class_names]

    def cells(self, scores: Scores) -> list[str | float]:
        return scores.tolist()

    def in_brief(self, scores: Scores) -> dict[str, str]:
        return dict(zip(self.class_names, self.in_words(scores), strict=True))

    def is_a_prediction(self, headings: Sequence[str], cells: Sequence[Any]) -> bool:
        are_ours = all(str(x).startswith("predicted ") for x in headings)
        return are_ours and [*map(type, cells)] == [float] * len(headings)


def _errors(scores: Scores, labels: Labels) -> Float[Array, "batch targets"]:
    """Zero where a target is missing."""
    return jnp.where(jnp.isfinite(labels), scores - jnp.nan_to_num(labels), 0)
