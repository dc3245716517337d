"""Getting data ready for training: read, split, measured and digested, each only once."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Int

from capsjax.data import digests, leaks
from capsjax.data.dataset import Dataset
from capsjax.data.pictures import Decoding
from capsjax.data.preprocessing import Preprocessing
from capsjax.data.readers.reading import Reading
from capsjax.data.sources import Source, load_dataset, reading_of
from capsjax.runs.description import Description
from capsjax.settings.keys import Settings


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """A data set with all three splits. The fingerprint is that of the data as it was given."""

    dataset: Dataset
    fingerprint: str
    decoding: Decoding
    standardize: bool

    @functools.cached_property
    def preprocessing(self) -> Preprocessing:
        """Fitted to the training images. The others must be on the same scale."""
        splits = self.dataset.splits
        fitted = Preprocessing.fit(splits["train"].images, self.standardize, self.dataset.resizes)
        for name in ("validation", "test"):
            for images in splits[name].images.chunks():
                fitted.check(images, f"The {name} split")
        return fitted

    @functools.cached_property
    def class_counts(self) -> Int[np.ndarray, " classes"]:
        return self.dataset.class_counts("train")

    @functools.cached_property
    def record(self) -> dict[str, digests.Digests]:
        return digests.of_dataset(self.dataset)


class Preparer:
    """Prepares one source of data for any number of runs. Those that read it alike share it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._prepared = functools.cache(self._prepare)

    def for_run(self, settings: Settings, earlier: Description | None = None) -> Prepared:
        data = settings.data
        return self._prepared(
            _reading(settings, earlier), data.validation_fraction, data.standardize
        )

    def longer_side(self, settings: Settings) -> int:
        return max(self.for_run(settings).dataset.splits["train"].images.shape[1:-1])

    def _prepare(self, reading: Reading, validation_fraction: float, standardize: bool) -> Prepared:
        dataset = load_dataset(self._source, reading)
        split = leaks.split_up(dataset, reading, validation_fraction)
        return Prepared(split, dataset.fingerprint(), reading.decoding, standardize)


def _reading(settings: Settings, earlier: Description | None) -> Reading:
    """A run that resumes must get the pixels that it started with."""
    if not earlier:
        return reading_of(settings)
    reading = reading_of(settings, earlier.decoding)
    *sides, channels = earlier.preprocessing.shape
    # A fine-tuned run of format 1 may state its parent's size, and have kept that of its data.
    states_its_shape = (reading.image_size, reading.channels) == (max(sides), channels)
    if earlier.settings.init_from and earlier.settings.data.image_size and not states_its_shape:
        return reading._replace(image_size=tuple(sides), channels=channels)
    return reading
