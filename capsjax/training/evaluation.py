"""Scoring any number of images on any number of devices."""

from typing import NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float, PyTree

from capsjax.data.dataset import Images, Split
from capsjax.data.images import Preprocessing
from capsjax.training import devices


class Tally(NamedTuple):
    correct: int
    total: int

    @property
    def accuracy(self) -> float:
        return self.correct / self.total


class Scorer:
    """Runs a model in evaluation mode, in padded batches."""

    def __init__(self, model: nn.Module, preprocessing: Preprocessing, batch_size: int) -> None:
        def score(variables: PyTree, images: Array) -> Array:
            images = preprocessing.standardize(preprocessing.to_unit_range(devices.share(images)))
            return devices.gather(model.apply(variables, images).scores)  # type: ignore[union-attr]

        self._score = devices.on_all(score)
        self._batch_size = batch_size

    def scores(self, variables: PyTree, images: Images) -> Float[np.ndarray, "count classes"]:
        # Small inputs round up to a power of two, so that few shapes are ever compiled.
        size = min(self._batch_size, 1 << max(len(images) - 1, 0).bit_length())
        size += -size % devices.count()
        batches = []
        for start in range(0, max(len(images), 1), size):
            batch = images[start : start + size]
            batch = np.pad(batch, [(0, size - len(batch)), (0, 0), (0, 0), (0, 0)])
            batches.append(self._score(variables, batch))
            if len(batches) > 1:  # Keeps one batch in flight, and no more, on the devices.
                batches[-2] = np.asarray(batches[-2])  # type: ignore[call-overload]
        return np.concatenate(batches)[: len(images)]

    def tally(self, variables: PyTree, split: Split) -> Tally:
        predicted = self.scores(variables, split.images).argmax(-1)
        return Tally(int((predicted == split.labels).sum()), len(predicted))
