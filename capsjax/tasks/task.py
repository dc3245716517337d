"""All that depends on what the labels mean. Code elsewhere asks the task, and never guesses."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from capsjax.errors import InputError
from capsjax.messages import abridged, counted
from capsjax.models.contract import Images, Model, Output
from capsjax.names import plain
from capsjax.settings.keys import Loss
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.evaluation import Evaluation, Result, Roster

Labels = Any  # The labels of some cases, as the task encodes them: in an array, or `Ragged`.
Scores = Any  # A model's scores for them, in an array of NumPy's or JAX's.
PerClass = Float[np.ndarray, " classes"]

SEEN = "known to the model, as copies or by their group"


class Encoded(NamedTuple):
    task: "Task"
    labels: Mapping[str, Labels]  # By split.
    notes: tuple[str, ...] = ()


class Truth(NamedTuple):
    """What a model's answers are held to. `spacings` are those of scans, in millimetres."""

    labels: Labels
    roster: Roster
    spacings: Float[np.ndarray, "count axes"] | None = None


class Counts(NamedTuple):
    """For each class: how often it was rightly predicted, predicted at all, and there."""

    hits: Int[np.ndarray, " classes"]
    predicted: Int[np.ndarray, " classes"]
    actual: Int[np.ndarray, " classes"]

    @property
    def precision(self) -> PerClass:
        """The share of a class's predictions that are right. NaN if it has none."""
        return self.hits / np.where(self.predicted, self.predicted, np.nan)

    @property
    def recall(self) -> PerClass:
        """The share of a class's examples that are found. NaN if it has none."""
        return self.hits / np.where(self.actual, self.actual, np.nan)


class Stage(NamedTuple):
    """Where training stands: whether in the hard phase, and how far on, from 0 to 1."""

    is_hard: ArrayLike
    progress: ArrayLike


def rarest_classes(flags: Bool[np.ndarray, "count classes"]) -> Int[np.ndarray, " count"]:
    """Of those that each case has, or -1 if it has none."""
    rarity = flags / np.maximum(flags.sum(0), 1)
    return np.where(flags.any(1), rarity.argmax(1), -1)


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A kind of labels, with its loss and its way to read scores. A run stores its fields.

    Attributes:
        name: what runs store.
        names_for_models: a model that can learn it lists one of these in its `tasks`.
        label_forms: the arrays that hold such labels, in words.
        recipe: the config that trains such data if the user names none.
        losses: the values of `loss.name` that it takes.
        merit_name: that of the measure that picks a checkpoint.
        step_measure: that of the measure that training logs beside the loss.
        things: what its `class_names` are the names of.
        survives_augmentation: the changes that a recipe makes to images keep its labels true.
        fewest_to_hold_out_from: a smaller stratum is all kept for training.
        evaluation: the kind that `evaluate` gives.
    """

    class_names: tuple[str, ...]

    name: ClassVar[str]
    names_for_models: ClassVar[tuple[str, ...]]
    label_forms: ClassVar[str] = ""
    recipe: ClassVar[str] = "rescaps"
    losses: ClassVar[tuple[str, ...]] = ("margin", "cross_entropy")
    merit_name: ClassVar[str]
    step_measure: ClassVar[str] = "accuracy"
    things: ClassVar[str] = "classes"
    survives_augmentation: ClassVar[bool] = True
    fewest_to_hold_out_from: ClassVar[int] = 10
    evaluation: ClassVar[type[Evaluation]]

    @classmethod
    def suits(cls, tasks_of_a_model: Collection[str]) -> bool:
        return any(name in tasks_of_a_model for name in cls.names_for_models)

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def outputs(self) -> int:
        """A model's `num_classes`."""
        return self.classes

    # Labels

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Encoded | None:
        """A user's arrays, by split, as labels. None says that they are not this task's."""
        return None

    @classmethod
    def of_texts(cls, texts: Sequence[Sequence[str]]) -> tuple[Self, Labels] | None:
        """The same for what a list or a folder's name says of each case."""
        return None

    @abc.abstractmethod
    def class_counts(self, labels: Labels) -> Int[np.ndarray, " classes"]:
        """The cases, or for masks the pixels, of each class."""

    def strata(self, labels: Labels) -> Int[np.ndarray, " count"]:
        """A number for each case. A split takes a like share of the cases with each number."""
        return np.zeros(len(labels), int)

    def differ(self, one: Labels, other: Labels) -> bool:
        """Whether two copies of an image are labelled otherwise."""
        return not np.array_equal(one, other)

    def labels_from(self, theirs: "Task", labels: Labels, source: str) -> Labels:
        """The labels of other data, as those of a model that was trained for this task."""
        self._require_labels_of(theirs, source)
        if theirs == self:
            return labels
        known = self._numbers_for(theirs)
        numbers = np.array([-1 if number is None else number for number in known.values()])
        if (unknown := (numbers < 0) & (theirs.class_counts(labels) > 0)).any():
            raise InputError(
                f"The model has no class {list(known)[unknown.argmax()]!r}, which is in {source}. "
                "Use data with the classes that it was trained on."
            )
        return self._renumbered(labels, theirs, numbers)

    def _require_labels_of(self, theirs: "Task", source: str) -> None:
        if not self._takes_labels_of(theirs):
            raise InputError(
                f"The model was trained for {self.name}, and {source} has {theirs.name}."
            )

    def _takes_labels_of(self, other: "Task") -> bool:
        return type(other) is type(self)

    def _numbers_for(self, theirs: Any) -> dict[str, int | None]:
        """Our number, if any, for each of their classes."""
        known = {plain(name): number for number, name in enumerate(self.class_names)}
        if not any(name.isdecimal() for name in known):
            known |= {str(number): number for number in range(self.classes)}
        exact = {name: number for number, name in enumerate(self.class_names)}
        return {name: exact.get(name, known.get(plain(name))) for name in theirs.class_names}

    def _renumbered(
        self, labels: Labels, theirs: Any, numbers: Int[np.ndarray, " their_classes"]
    ) -> Labels:
        return numbers[labels]

    # Training

    def require_learnable(
        self, labels: Labels, counts: Int[np.ndarray, " classes"], source: str
    ) -> None:
        """For training labels that have these `class_counts`."""
        if np.count_nonzero(counts) < 2:
            raise InputError(f"{source} has one class to train on. Training needs two or more.")

    def fitted(self, labels: Labels) -> Self:
        """With whatever it takes from the training labels."""
        return self

    def scaled(self, labels: Labels) -> Labels:
        """As a step takes them."""
        return labels

    def unscaled(self, scores: Scores) -> Scores:
        """A model's completed scores, as a user gets them."""
        return scores

    def overview(self, labels: Labels, counts: Int[np.ndarray, " classes"]) -> str:
        """Of the training labels, which have these `class_counts`."""
        sizes = zip(self.class_names, counts, strict=True)
        return f"{self.classes} classes: {abridged([f'{x} ({size:,})' for x, size in sizes])}"

    def require_suitable(self, loss: Loss) -> None:
        if loss.name not in self.losses:
            raise InputError(
                f"The {loss.name} loss does not suit {self.name}. "
                f"Try --config.loss.name={self.losses[0]}."
            )

    def scores_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        """That of one image's scores."""
        return (self.classes,)

    def labels_for(self, model: Model, labels: Labels) -> Labels:
        """What a model is given in training, for its decoder."""
        return labels

    def completed(self, output: Output, images: Images) -> Output:
        """With any scores that a model may leave out."""
        return output

    def moved(self, labels: Labels, move: Callable[[Array], Array]) -> Labels:
        """The labels of images that augmentation has moved in this way."""
        return labels

    def balancing_weights(self, counts: Int[np.ndarray, " classes"], examples: int) -> PerClass:
        return counts.mean() / counts

    @abc.abstractmethod
    def loss(
        self,
        settings: Loss,
        output: Output,
        labels: Labels,
        stage: Stage,
        class_weights: Float[Array, " classes"],
    ) -> Float[Array, " batch"]:
        """The loss on the scores."""

    def to_reconstruct(self, images: Images, labels: Labels) -> Images:
        """What a decoder should draw."""
        return images

    # Answers

    @abc.abstractmethod
    def decide(self, scores: Scores) -> Labels:
        """The labels that the scores stand for."""

    def correct(self, scores: Scores, labels: Labels) -> Any:
        """Whether each image, or each pixel, is wholly right."""
        return self.decide(scores) == labels

    def measure_of_a_step(self, scores: Scores, labels: Labels) -> Float[Array, ""]:
        return self.correct(scores, labels).mean()

    def describe_step(self, measure: float) -> str:
        return f"accuracy {measure:.1%}"

    def disagree(self, scores: Scores, others: Scores) -> Any:
        """Where two models' completed scores make other predictions."""
        return self.decide(scores) != self.decide(others)

    def calibrate(self, answers: Iterable[Any], labels: Labels) -> Calibration:
        """From the answers that a view gives, if this task's scores become probabilities."""
        return Calibration()

    @abc.abstractmethod
    def evaluate(
        self, answers: Iterable[Any], truth: Truth, calibration: Calibration, quick: bool = False
    ) -> Evaluation:
        """If `quick`, only its `measures` are needed."""

    # Results, which are described from what a run has stored

    @abc.abstractmethod
    def describe(self, measures: Mapping[str, Any], split: str) -> str:
        """Such as "accuracy 91.20%"."""

    @abc.abstractmethod
    def describe_intervals(self, result: Result) -> str: ...

    def describe_copies(self, result: Result) -> str:
        """A sentence on the cases that are seen, or nothing if there are none."""
        suffix = "_with_copies"
        whole = {key.removesuffix(suffix): x for key, x in result.items() if key.endswith(suffix)}
        if not whole:
            return ""
        if not result["test_count"]:
            count, described = whole["test_count"], self.describe(whole, "test")
            return f"There is no test score: all {count:,} images are {SEEN}. On them: {described}."
        return (
            f"Left out of that: {counted(result['test_copies'], 'image')} {SEEN}. "
            f"With them: {self.describe(whole, 'test')}."
        )

    def listing_name(self, of_folds: bool) -> str | None:
        """The file in which a run lists its test cases, if it does."""
        return "predictions.csv" if of_folds else None
