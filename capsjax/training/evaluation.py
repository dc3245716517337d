"""Scoring any number of images on any number of devices."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Array, Float, PyTree

from capsjax.data.dataset import Split
from capsjax.data.images import Images, Preprocessing
from capsjax.data.rows import Rows
from capsjax.models.common import Model
from capsjax.ops import forms
from capsjax.training import devices
from capsjax.training.tally import Tally

Scores = Float[np.ndarray, "count ..."]


class Scorer:
    """Runs a model in evaluation mode, in padded batches of which each host reads its share."""

    def __init__(
        self,
        model: Model,
        preprocessing: Preprocessing,
        batch_size: int,
        routing_form: str = "auto",
    ) -> None:
        def score(variables: PyTree, images: Array) -> Array:
            with forms.as_configured(routing_form, getattr(model, "dtype", None)):
                output = model.apply(variables, preprocessing(images))
            return devices.gather(output.scores)  # type: ignore[union-attr]

        self._score = devices.OnAll(score)
        self._batch_size = batch_size

    def batches(self, variables: PyTree, images: Rows | Images) -> Iterator[Scores]:
        # Small inputs round up to a power of two, so that few shapes are ever compiled.
        size = min(self._batch_size, 1 << max(len(images) - 1, 0).bit_length())
        size += -size % devices.count()
        pending = []
        for start in range(0, max(len(images), 1), size):
            numbers = devices.host_share(np.arange(start, start + size))
            batch = images[numbers[numbers < len(images)]]
            batch = np.pad(batch, [(0, len(numbers) - len(batch)), (0, 0), (0, 0), (0, 0)])
            pending.append((self._score(variables, own=(batch,)), len(images) - start))
            # One batch stays in flight, and no more, while the last one is used.
            while len(pending) > (start + size < len(images)):
                scores, real = pending.pop(0)
                yield np.asarray(scores)[:real]

    def tally(self, variables: PyTree, split: Split) -> Tally:
        tally = Tally()
        for scores in self.batches(variables, split.images):
            tally.add(scores, split.labels[tally.count : tally.count + len(scores)])
        return tally
