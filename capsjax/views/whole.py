"""A model that sees each case at once, brought to one shape."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from capsjax.data import boxes
from capsjax.data.dataset import Dataset, Split
from capsjax.data.read.array_checks import Images, as_array, as_images
from capsjax.data.read.case import Case, CaseFormat
from capsjax.errors import InputError, require_examples
from capsjax.messages import times
from capsjax.ops.counting import round_up
from capsjax.rows import Rows
from capsjax.settings.keys import Data
from capsjax.tasks.task import Scores
from capsjax.views import arrays
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.scorer import Scorer
from capsjax.views.view import BatchReader, View

_SMALLEST_SIDE_TO_CROP = 64  # A smaller image, such as a digit, has little around its subject.
_MOST_CHANNELS_OF_A_PICTURE = 4


class Whole(View):
    @classmethod
    def choices(cls, dataset: Dataset) -> dict[str, Any]:
        count, sides = len(train := dataset.splits["train"]), train.images.usual_shape[:-1]
        is_a_large_picture = len(sides) == 2 and min(sides) >= _SMALLEST_SIDE_TO_CROP
        return {
            "batch_size": 16 if count < 500 else 32 if count < 20_000 else 64,
            "augment.crop": 0.5 if is_a_large_picture else 0.0,
        }

    @classmethod
    def geometry(cls, data: Data, dataset: Dataset) -> dict[str, Any]:
        if data.patch:
            raise InputError("data.patch is for a model that segments structures, such as ucaps.")
        if (data.centre_crop or 0) > max(sides := dataset.splits["train"].images.usual_shape[:-1]):
            raise InputError(f"data.centre_crop is larger than the images, of {times(sides)}.")
        return {}

    @classmethod
    def fitted(cls, preprocessing: Preprocessing, data: Data) -> Self:
        return cls(dataclasses.replace(preprocessing, centre_crop=data.centre_crop))

    def describe(self, train: Split) -> Iterator[str]:
        return iter(())

    def smaller(self) -> str:
        return f"--config.data.image_size={max(self.preprocessing.shape[:-1]) // 2}"

    @property
    def case_format(self) -> CaseFormat:
        *sides, channels = self.preprocessing.shape
        return CaseFormat(channels, tuple(sides), self.preprocessing.scanning)

    def as_split(self, images: Any, labels: Any) -> Split:
        return Split(Rows.of(self.model_inputs(images)), np.asarray(labels))

    def model_inputs(self, images: Any) -> Images:
        require_examples((batch := self._as_batch(images)).shape)
        return batch

    def validation_interval(self, steps: int, steps_per_epoch: int, fewest: int) -> int:
        """It ends an epoch, but not every one when epochs are only a few steps long."""
        return round_up(fewest, steps_per_epoch)

    def example_shapes(self, split: Split) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        image = jax.ShapeDtypeStruct(split.images.usual_shape, split.images.dtype)
        return image, jax.ShapeDtypeStruct(split.labels.shape[1:], split.labels.dtype)

    def batches(self, split: Split) -> BatchReader:
        images = self.held(split).images
        return lambda numbers, _: (images[numbers], split.labels[numbers])

    def answers(self, scorer: Scorer, split: Split) -> Iterator[Scores]:
        yield from scorer.batches(self.held(split).images)

    def scores_of_cases(
        self, scorer: Scorer, cases: Iterable[Case]
    ) -> Iterator[tuple[Case, Scores]]:
        cases = iter(cases)
        while batch := list(itertools.islice(cases, scorer.batch_size)):
            scores = self._scores_of_each(scorer, [case.pixels for case in batch])
            yield from zip(batch, scores, strict=True)

    def scores_of_arrays(self, scorer: Scorer, images: Any) -> Scores:
        if len(batch := self._as_batch(images)):
            self.preprocessing.warn_of_arrays()
        return scorer.scores(batch)

    def _scores_of_each(self, scorer: Scorer, pixels: Sequence[np.ndarray]) -> Scores:
        return scorer.scores(self._stacked(pixels))

    def _as_batch(self, given: Any) -> Images:
        """Checked, and resized if the training images were. Each image keeps its own scale."""
        shape = self.preprocessing.shape
        if isinstance(given := arrays.listed(given), list):
            if not given:
                return np.zeros((0, *shape), np.uint8)
            given = [arrays.pixels_of(image, shape) for image in given]
            if len({(x.shape, x.dtype) for x in given}) > 1 and all(x.ndim > 1 for x in given):
                each = (self._conformed(x[None], f"images[{n}]") for n, x in enumerate(given))
                return self._stacked([image for [image] in each])
        array = as_array(given, "images")
        return self._conformed(
            array[None] if _is_one_image(array.shape, shape) else array, "images"
        )

    def _stacked(self, images: Sequence[np.ndarray]) -> Images:
        """NumPy would give images of several types one type, and so one scale."""
        if len({image.dtype for image in images}) > 1:
            images = [self.preprocessing.as_floats(image) for image in images]
        return np.stack(images)

    def _conformed(self, images: np.ndarray, name: str) -> Images:
        preprocessing = self.preprocessing
        batch, shape = as_images(images, name, preprocessing.axes), preprocessing.shape
        channels = {batch.shape[-1], shape[-1]}
        channels_fit = len(channels) == 1 or (channels == {1, 3} and preprocessing.axes == 2)
        if preprocessing.resizes and channels_fit:
            resized = [boxes.conform(image, shape) for image in batch]
            batch = np.array(resized, batch.dtype).reshape(-1, *shape)
        preprocessing.check(batch, name)
        return preprocessing.of_arrays(batch)


def _is_one_image(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Three axes are either one image with its channels, or several grey images."""
    if len(shape) == 4:
        return len(given) == 3 or (len(given) == 4 and given[-1] == shape[-1])
    if len(given) != 3:
        return len(given) == 2
    if given[1:] == shape[:2] and shape[2] == 1:
        return False
    if given == shape or given[2] <= _MOST_CHANNELS_OF_A_PICTURE:
        return True
    if given[0] == shape[2] == 3:
        raise InputError(
            f"An array of shape {list(given)} may be one image with its channels first, or three "
            "grey ones. Pass images.transpose(1, 2, 0), or else images[..., None]."
        )
    return False
