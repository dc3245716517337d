"""Scoring any number of images on any number of devices."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from capsjax import devices
from capsjax.data.dataset import Split
from capsjax.data.preprocessing import Images, Preprocessing
from capsjax.inference.segmenting import tally_of_cases
from capsjax.inference.sliding import Patch, PatchScores, on_all
from capsjax.models.contract import Model
from capsjax.ops import forms
from capsjax.ops.counting import round_up
from capsjax.rows import Rows
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.outcomes import Outcomes
from capsjax.tasks.tally import Tally, tally_of
from capsjax.tasks.task import Task

Scores = Float[np.ndarray, "count ..."]


class Scorer:
    """Runs a model in evaluation mode, in padded batches of which each host reads its share."""

    def __init__(
        self,
        model: Model,
        task: Task,
        preprocessing: Preprocessing,
        batch_size: int,
        routing_form: str = "auto",
    ) -> None:
        def score(variables: PyTree, images: Array) -> Array:
            with forms.as_configured(routing_form, model.dtype):
                output = model.apply(variables, preprocessing(images))
            return devices.gather(output.scores)

        def score_patches(variables: PyTree, patches: list[Patch]) -> list[PatchScores]:
            return list(score(variables, devices.share(jnp.stack(patches))))

        self._score, self._score_patches = devices.OnAll(score), devices.OnAll(score_patches)
        self._task, self._preprocessing, self._batch_size = task, preprocessing, batch_size

    def batches(self, variables: PyTree, images: Rows | Images) -> Iterator[Scores]:
        """The scores, in order. With no images, there is one empty batch of them."""
        count, size = len(images), self._size_for(len(images))
        starts = range(0, max(count, 1), size)
        started = (self._score(variables, own=(_share(images, x, size),)) for x in starts)
        for start, scores in zip(starts, devices.one_behind(started), strict=True):
            yield np.asarray(scores)[: count - start]

    @staticmethod
    def of_patches(
        members: Sequence[tuple["Scorer", PyTree]], patches: Iterator[Patch]
    ) -> Iterator[PatchScores]:
        """For each patch, the mean scores of these models and their variables, on the devices."""

        def started(first: Scorer) -> Iterator[list[PatchScores]]:
            size, most = 0, round_up(first._batch_size, devices.count())
            while batch := list(itertools.islice(patches, most)):
                size = size or first._size_for(len(batch))
                padded = batch + batch[-1:] * (size - len(batch))
                each = [scorer._score_patches(variables, padded) for scorer, variables in members]
                yield (on_all(_means)(each) if len(each) > 1 else each[0])[: len(batch)]

        for scores in devices.one_behind(started(members[0][0])):
            yield from jax.block_until_ready(scores)  # Or batches would pile up in memory.

    def tally(
        self, variables: PyTree, split: Split, class_names: Sequence[str] = (), quick: bool = False
    ) -> Tally:
        """Structures need their `class_names`. If `quick`, they get no distances and no AUC."""
        if self._task.is_patched:
            score = functools.partial(Scorer.of_patches, [(self, variables)])
            return tally_of_cases([(score, split)], self._preprocessing, class_names, quick)
        batches = self.batches(variables, split.images)
        return tally_of(self._task, batches, split.labels, split.copies)

    def _size_for(self, count: int) -> int:
        """Small inputs round up to a power of two, so that few shapes are ever compiled."""
        power_of_two = 2 ** math.ceil(math.log2(max(count, 1)))
        return round_up(min(self._batch_size, power_of_two), devices.count())


def outcomes_from(task: Task, scores: Scores, split: Split, calibration: Calibration) -> Outcomes:
    count = len(split)
    return Outcomes(
        task,
        scores,
        calibration.probabilities(task, scores),
        np.asarray(split.labels),
        split.clusters,
        np.array([split.name_of(n, split.role) for n in range(count)], str),
        np.zeros(count, int) if split.folds is None else split.folds,
        np.zeros(count, bool) if split.copies is None else split.copies,
    )


def _means(members: list[list[PatchScores]]) -> list[PatchScores]:
    return [jnp.stack(scores).mean(0) for scores in zip(*members, strict=True)]


def _share(images: Rows | Images, start: int, size: int) -> Images:
    """This host's part of one batch, with black images in place of any beyond the last."""
    numbers = devices.host_share(np.arange(start, start + size))
    real = images[numbers[numbers < len(images)]]
    padding = np.zeros((len(numbers) - len(real), *real.shape[1:]), real.dtype)
    return np.concatenate([real, padding])
