"""Getting data ready for training: read, split, measured and digested, each only once."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Int

from capsjax.data import digests, folds, leaks
from capsjax.data.dataset import Dataset
from capsjax.data.pictures import Decoding
from capsjax.data.preprocessing import Preprocessing
from capsjax.data.readers.reading import Reading
from capsjax.data.sources import Source, load_dataset, reading_of
from capsjax.messages import waiting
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
        if self.dataset.scanning.modalities:
            return Preprocessing.fit_to_scans(self.dataset, self.standardize)
        fitted = Preprocessing.fit(splits["train"].images, self.standardize, self.dataset.resizes)
        for name in ("validation", "test"):
            for images in splits[name].images.chunks():
                fitted.check(images, f"The {name} split", self.dataset.task.is_patched)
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
        self._loaded = functools.cache(functools.partial(_load, source))
        self._pooled = functools.cache(lambda x, count: folds.pooled(self._loaded(x)[0], x, count))
        self._prepared = functools.cache(self._prepare)

    def for_run(self, settings: Settings, earlier: Description | None = None) -> Prepared:
        """For a whole cross-validation, that of its first fold."""
        data, reading = settings.data, _reading(settings, earlier)
        fold = (data.fold or 1, data.folds) if data.folds else None
        with waiting("Reading the data, and looking for copies", has_a_bar=True):
            return self._prepared(reading, data.validation_fraction, data.standardize, fold)

    def pool_for(self, settings: Settings) -> Dataset:
        return self._pooled(reading_of(settings), settings.data.folds)

    def longer_side(self, settings: Settings) -> int:
        return max(self.for_run(settings).dataset.splits["train"].images.shape[1:-1])

    def _prepare(
        self, reading: Reading, fraction: float, standardize: bool, fold: tuple[int, int] | None
    ) -> Prepared:
        dataset, fingerprint = self._loaded(reading)
        if fold:
            dataset = folds.one_of(self._pooled(reading, fold[1]), fold[0])
        split = leaks.split_up(dataset, reading, fraction)
        return Prepared(split, fingerprint, reading.decoding, standardize)


def _load(source: Source, reading: Reading) -> tuple[Dataset, str]:
    dataset = load_dataset(source, reading)
    return dataset, dataset.fingerprint()


def _reading(settings: Settings, earlier: Description | None) -> Reading:
    """A run that resumes must get the pixels that it started with."""
    if not earlier:
        return reading_of(settings)
    reading = reading_of(settings, earlier.decoding)
    *sides, channels = earlier.preprocessing.shape
    # A fine-tuned run of format 1 may state its parent's size, and have kept that of its data.
    states_its_shape = (reading.image_size, reading.channels) == (max(sides), channels)
    states_a_size = earlier.settings.init_from and reading.image_size
    if states_a_size and not (states_its_shape or earlier.preprocessing.modalities):
        return reading._replace(image_size=tuple(sides), channels=channels)
    return reading
