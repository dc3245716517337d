"""What every view does. It alone knows the shape in which a model takes a case."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Int

from capsjax.data.dataset import Dataset, Split
from capsjax.data.read.array_checks import Images
from capsjax.data.read.case import Case, CaseFormat
from capsjax.data.reading import Reading
from capsjax.models.contract import Model
from capsjax.settings.keys import Data
from capsjax.tasks.task import Scores
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.scorer import Scorer

Batch = tuple[np.ndarray, np.ndarray]  # Images and labels.
# Takes the numbers of some examples of an epoch, and the seed of each.
BatchReader = Callable[[Int[np.ndarray, " batch"], Sequence[Sequence[int]]], Batch]


@dataclasses.dataclass(frozen=True, eq=False)
class View(abc.ABC):
    """How a model sees a case. `preprocessing` is that of the whole model, as it is stored."""

    preprocessing: Preprocessing

    # Deciding

    @classmethod
    @abc.abstractmethod
    def choices(cls, dataset: Dataset) -> dict[str, Any]:
        """The values of the keys that a config may leave to the run."""

    @classmethod
    @abc.abstractmethod
    def geometry(cls, data: Data, dataset: Dataset) -> dict[str, Any]:
        """The keys that say at what size the model sees the data."""

    @classmethod
    @abc.abstractmethod
    def fitted(cls, preprocessing: Preprocessing, data: Data) -> Self: ...

    @abc.abstractmethod
    def describe(self, train: Split) -> Iterator[str]: ...

    @abc.abstractmethod
    def smaller(self) -> str:
        """A flag that saves memory."""

    # Reading

    @property
    @abc.abstractmethod
    def case_format(self) -> CaseFormat: ...

    def reading_for(self, reading: Reading) -> Reading:
        """That which brings other data to the format of the training data."""
        channels, sides, scanning, _ = self.case_format
        return reading._replace(
            image_size=sides or None,
            spacing=scanning.spacing,
            channels=channels,
            modality=reading.modality and ",".join(scanning.modalities),
            model=reading.model._replace(scanning=scanning),
            axes=3 if self.preprocessing.axes == 3 else reading.axes,
        )

    def suits(self, dataset: Dataset) -> bool:
        channels, sides, scanning, _ = self.case_format
        shape = (*(sides or [None] * self.preprocessing.axes), channels)
        return (dataset.some_images.common_shape, dataset.scanning[:-1]) == (shape, scanning[:-1])

    @abc.abstractmethod
    def as_split(self, images: Any, labels: Any) -> Split:
        """From arrays, as `predict` takes them, and labels, as `test_split` gives them."""

    @abc.abstractmethod
    def model_inputs(self, images: Any) -> Images:
        """One for each of these arrays, for a look inside the model."""

    def each_input(self, images: Any) -> Sequence[np.ndarray]:
        """The same, without any padding."""
        return list(self.model_inputs(images))

    # Training

    @property
    def taken(self) -> Preprocessing:
        """That of what the trained part of the model takes."""
        return self.preprocessing

    @property
    def parameters(self) -> int:
        """The weights of the model that are not in that part."""
        return 0

    @property
    def digest(self) -> str:
        """That of those weights, which a run stores apart from its checkpoints."""
        return ""

    def trained_part(self, model: Model) -> Model:
        return model

    def epoch_size(self, train: Split) -> int:
        return len(train)

    @abc.abstractmethod
    def validation_interval(self, steps: int, steps_per_epoch: int, fewest: int) -> int: ...

    @abc.abstractmethod
    def example_shapes(self, split: Split) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        """Those of one training example and its label."""

    def held_bytes(self, split: Split) -> float:
        """What all examples would take on a device."""
        return len(split) * sum(x.size * x.dtype.itemsize for x in self.example_shapes(split))

    def held(self, split: Split) -> Split:
        """With what the trained part takes in place of the images."""
        return split

    @abc.abstractmethod
    def batches(self, split: Split) -> BatchReader: ...

    # The way back

    @abc.abstractmethod
    def answers(self, scorer: Scorer, split: Split) -> Iterator[Any]:
        """The model's scores on the cases' own grids, as the task evaluates them."""

    def answer_bytes(self, split: Split, classes: int) -> int:
        """What a device holds of those at once."""
        return 0

    @abc.abstractmethod
    def scores_of_cases(
        self, scorer: Scorer, cases: Iterable[Case]
    ) -> Iterator[tuple[Case, Scores]]:
        """Each with all its scores."""

    @abc.abstractmethod
    def scores_of_arrays(self, scorer: Scorer, images: Any) -> Scores: ...
