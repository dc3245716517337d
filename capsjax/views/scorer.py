"""Scoring any number of images or patches on any number of devices."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from capsjax import devices
from capsjax.data.read.array_checks import Images
from capsjax.models.contract import Model
from capsjax.ops import forms
from capsjax.ops.counting import round_up
from capsjax.rows import LazyArrays
from capsjax.tasks.task import Scores, Task
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.sliding import Patch, PatchScores


class Network:
    """A model in evaluation mode, for padded batches of which each host reads its share."""

    def __init__(
        self,
        model: Model,
        task: Task,
        preprocessing: Preprocessing,
        batch_size: int,
        routing_form: str,
    ) -> None:
        def score(variables: PyTree, images: Array) -> Array:
            with forms.as_configured(routing_form, model.dtype):
                output = model.apply(variables, preprocessing(images))
            return devices.gather(task.completed(output, images).scores)

        def score_patches(variables: PyTree, patches: list[Patch]) -> list[PatchScores]:
            return list(score(variables, devices.share(jnp.stack(patches))))

        self.score, self.score_patches = devices.OnAll(score), devices.OnAll(score_patches)
        self.batch_size, self.unscaled = batch_size, task.unscaled


class Scorer(NamedTuple):
    """Gives the mean scores of some networks, each with its variables."""

    members: Sequence[tuple[Network, PyTree]]

    @property
    def batch_size(self) -> int:
        return self.members[0][0].batch_size

    def scores(self, images: LazyArrays | Images) -> Scores:
        return np.concatenate(list(self.batches(images)))

    def batches(self, images: LazyArrays | Images) -> Iterator[Scores]:
        """In order. With no images, there is one empty batch of scores."""
        count, size = len(images), self._size_for(len(images))
        starts = range(0, max(count, 1), size)
        shares = (_share(images, start, size) for start in starts)
        started = (
            [x.score(weights, own=(share,)) for x, weights in self.members] for share in shares
        )
        for start, scores in zip(starts, devices.one_behind(started), strict=True):
            each = zip(self.members, map(np.asarray, scores), strict=True)
            yield np.mean([network.unscaled(x) for (network, _), x in each], 0)[: count - start]

    def patches(self, patches: Iterator[Patch]) -> Iterator[PatchScores]:
        """The scores stay on the devices."""

        def started() -> Iterator[list[PatchScores]]:
            size, most = 0, round_up(self.batch_size, devices.count())
            while batch := list(itertools.islice(patches, most)):
                size = size or self._size_for(len(batch))
                padded = batch + batch[-1:] * (size - len(batch))
                each = [x.score_patches(variables, padded) for x, variables in self.members]
                yield (devices.on_all(_means)(each) if len(each) > 1 else each[0])[: len(batch)]

        for scores in devices.one_behind(started()):
            yield from jax.block_until_ready(scores)  # Or batches would pile up in memory.

    def _size_for(self, count: int) -> int:
        """Small inputs round up to a power of two, so that few shapes are ever compiled."""
        power_of_two = 2 ** math.ceil(math.log2(max(count, 1)))
        return round_up(min(self.batch_size, power_of_two), devices.count())


def _means(members: list[list[PatchScores]]) -> list[PatchScores]:
    return [jnp.stack(scores).mean(0) for scores in zip(*members, strict=True)]


def _share(images: LazyArrays | Images, start: int, size: int) -> Images:
    """This host's part of one batch, with black images in place of any beyond the last."""
    numbers = devices.host_share(np.arange(start, start + size))
    real = images[numbers[numbers < len(images)]]
    padding = np.zeros((len(numbers) - len(real), *real.shape[1:]), real.dtype)
    return np.concatenate([real, padding])
