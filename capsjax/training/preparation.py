"""Getting data ready for training: read, split, measured and digested, each only once."""

import collections
import contextlib
import copy
import dataclasses
import functools
from collections.abc import Collection

import numpy as np
from jaxtyping import Int

from capsjax.data.dataset import Dataset, Split
from capsjax.data.reading import ForModel, Reading
from capsjax.data.sources import Source, load_dataset
from capsjax.data.split import folds, leaks, membership
from capsjax.data.split.division import as_recorded, divide
from capsjax.data.split.membership import Record
from capsjax.errors import InputError
from capsjax.messages import waiting
from capsjax.runs.description import Description
from capsjax.runs.folder import Started
from capsjax.runs.old_records import record_for
from capsjax.settings.keys import Data, Settings
from capsjax.tasks.numbers import Told
from capsjax.tasks.registry import TASKS
from capsjax.tasks.structures import Structures
from capsjax.views.choice import preprocessing_for
from capsjax.views.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """A data set with all three splits.

    Attributes:
        given: the data before it was split.
        fingerprint: that of the data as it was given.
        resumed: the run that has started on these very cases, if there is one.
    """

    dataset: Dataset
    given: Dataset
    fingerprint: str
    standardize: bool
    resumed: Description | None = None

    @functools.cached_property
    def preprocessing(self) -> Preprocessing:
        return preprocessing_for(self.dataset.axes, self.dataset.scanning.modalities).fit_to(
            self.dataset, self.standardize
        )

    @functools.cached_property
    def class_counts(self) -> Int[np.ndarray, " classes"]:
        return self.dataset.class_counts("train")

    @functools.cached_property
    def labels_digest(self) -> str:
        return self.dataset.fingerprint(with_pixels=False)

    @functools.cached_property
    def validation(self) -> Split:
        """Without the cases that training gives away, unless its best merit so far is of all."""
        whole = self.dataset.splits["validation"]
        return whole if self.resumed and self.resumed.began_in < 7 else whole.without_copies()

    @property
    def record(self) -> Record:
        return membership.of_dataset(self.dataset)


class Preparer:
    """Prepares one source of data for any number of runs. Those that read it alike share it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._loaded = collections.defaultdict[Reading, list[Dataset]](list)
        self._prepared: dict[tuple[object, ...], Prepared] = {}
        self._tested: folds.Tested = folds.NONE_TESTED
        self._searched: dict[int, Dataset] = {}  # These two are by the id of what was loaded.
        self._fingerprints: dict[int, str] = {}

    def beside(self, tested: folds.Tested) -> "Preparer":
        """The same, for the other folds of a cross-validation in which these have started."""
        other = copy.copy(self)
        other._tested = tested
        return other

    def load(self, reading: Reading, tasks: Collection[str] = TASKS) -> Dataset:
        """For a model that can learn these tasks, if the data has any of them."""
        for dataset in self._loaded[reading]:
            if dataset.task.suits(tasks):
                return dataset
        with waiting("Reading the data", has_a_bar=True):
            dataset = membership.with_digests(load_dataset(self._source, reading, tasks))
        self._loaded[reading].append(dataset)
        return dataset

    def for_run(
        self, settings: Settings, started: Started | None = None, parent: Started | None = None
    ) -> Prepared:
        """A run that has started keeps its splits, if the data still holds its cases.

        One that trains its `parent` for longer takes the parent's."""
        data = settings.data
        reading = Reading.of(data)
        if started and started.description.began_in < 10:  # All its labels named classes.
            reading = reading._replace(model=ForModel(told=Told.NAMES))
        dataset = self.load(reading, settings.model.model_class.tasks)
        with waiting("Looking for copies"):
            if started and (resumed := self._resumed(dataset, data, started)):
                return resumed
            is_split_alike = parent and self._is_split_alike(dataset, data, parent.description)
            if parent and is_split_alike and (longer := self._resumed(dataset, data, parent)):
                return dataclasses.replace(longer, resumed=None)
            return self._anew(dataset, data)

    def _anew(self, dataset: Dataset, data: Data) -> Prepared:
        tested = tuple((number, x.tobytes()) for number, x in self._tested.items())
        cut = data.find_copies, data.validation_fraction, data.folds, data.fold or 1, tested
        if (key := (id(dataset), *cut, data.standardize)) not in self._prepared:
            divided = divide(self._with_families(dataset, data), data, self._tested)
            self._prepared[key] = Prepared(
                divided, dataset, self._fingerprint(dataset), data.standardize
            )
        return self._prepared[key]

    def _with_families(self, dataset: Dataset, data: Data) -> Dataset:
        if data.find_copies and id(dataset) not in self._searched:
            self._searched[id(dataset)] = leaks.with_families(dataset)
        return self._searched[id(dataset)] if data.find_copies else dataset

    def _fingerprint(self, dataset: Dataset) -> str:
        if id(dataset) not in self._fingerprints:
            self._fingerprints[id(dataset)] = dataset.fingerprint()
        return self._fingerprints[id(dataset)]

    def _is_split_alike(self, dataset: Dataset, data: Data, parent: Description) -> bool:
        keys = {"validation_fraction", "folds", "fold", "group"}
        is_asked_alike = data.model_dump(include=keys) == parent.settings.data.model_dump(
            include=keys
        )
        return is_asked_alike and self._fingerprint(dataset) == parent.data_fingerprint

    def longer_side(self, settings: Settings) -> int:
        dataset = self.load(Reading.of(settings.data), settings.model.model_class.tasks)
        return max(dataset.some_images.usual_shape[:-1])

    def _resumed(self, dataset: Dataset, data: Data, started: Started) -> Prepared | None:
        run = started.description
        if run.preprocessing.is_plain and any(x.files is not None for x in dataset.splits.values()):
            dataset = self.load(run.reading(data), run.task.names_for_models)
        if run.began_in == 1 and not run.view.suits(dataset):  # It may state its parent's size.
            with contextlib.suppress(InputError):
                dataset = self.load(
                    run.view.reading_for(run.reading(data)), run.task.names_for_models
                )
        task = run.renamed(dataset).task
        # Before format 6, the same masks could have other names, values or regions.
        is_named_anew = run.began_in < 6 and isinstance(run.task, Structures)
        is_alike = (task.name, task.classes) == (run.task.name, run.task.classes)
        if not (task == run.task or (is_named_anew and is_alike)):
            return None
        if not (record := record_for(run, started.record, dataset)):
            return None
        as_trained = self._if_as_recorded(dataset, data, record) or as_recorded(
            self._with_families(dataset, data), record
        )
        if not as_trained:
            return None
        as_trained = dataclasses.replace(as_trained, task=run.task)
        prepared = Prepared(as_trained, dataset, run.data_fingerprint, data.standardize, run)
        return prepared if run.labels_digest in ("", prepared.labels_digest) else None

    def _if_as_recorded(self, dataset: Dataset, data: Data, record: Record) -> Dataset | None:
        """A new run's splits. Unlike a record, they tell equal images with other labels apart."""
        with contextlib.suppress(InputError):
            ours = (anew := self._anew(dataset, data)).record
            return anew.dataset if all(np.array_equal(ours[x], record[x]) for x in ours) else None
        return None
