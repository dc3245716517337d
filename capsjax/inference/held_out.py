"""Which images a trained model is scored on. None of them may have shaped it."""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np

from capsjax.data import digests
from capsjax.data.dataset import Dataset, Split
from capsjax.data.digests import Record
from capsjax.data.sources import Source, load_dataset, reading_of
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import log
from capsjax.runs.description import Description


def choose(
    run: Description, record: Record | None, data: Source | None, skip_unreadable: bool
) -> Split:
    """From the run's own data, or a copy, its test images. From other data, the unseen ones."""
    source = run.settings.data.source
    if isinstance(data, str | os.PathLike) and str(local_path(data).resolve()) == source:
        data = None
    dataset = _load(run, data, skip_unreadable)
    if dataset.fingerprint() == run.data_fingerprint:
        if record:
            digests.warn_of_seen(record["test"], record)
        return dataset.with_test_split().split_for("test", run.class_names, run.task)
    if not record and data is not None:
        record = _recovered_record(run)
    if not record:
        return _without_a_record(run, dataset, is_own=data is None)
    return _by_the_record(run, record, dataset, is_own=data is None)


def _by_the_record(run: Description, record: Record, dataset: Dataset, is_own: bool) -> Split:
    name = _split_to_score(dataset)
    ours = digests.of_dataset(dataset)
    seen = digests.among(ours[name], digests.seen(record))
    known = seen | digests.among(ours[name], record["test"])
    has_most_of_the_test = digests.among(record["test"], ours[name]).mean() >= 0.5
    is_a_selection = not is_own and seen.any() and known.all() and not has_most_of_the_test
    is_a_copy = name == "train" and seen.any() and known.mean() > 0.5 and not is_a_selection
    if (is_own or is_a_copy) and (split := _recorded_test(run, record, dataset, ours)):
        return split
    split = dataset.split_for(name, run.class_names, run.task)
    if is_own:
        gone = f"{dataset.source} no longer holds any of the run's test images."
        if seen.all():
            raise InputError(f"{gone} Put them back, or pass --data with new images.")
        log.warning(f"{gone} The images that the run has not seen are scored instead.")
    if seen.all() or is_a_selection:
        share = "every image" if seen.all() else f"{seen.sum():,} of the {len(seen):,} images"
        log.warning(f"The run has seen {share} of {dataset.source}, so this is no test score.")
        only_validated = digests.among(ours[name], record["validation"]).all()
        return dataclasses.replace(split, role="validation" if only_validated else "training")
    if seen.any():
        log.warning(
            f"Left out, since the run has seen them: {seen.sum():,} images of {dataset.source}."
        )
    return split.take(np.flatnonzero(~seen))


def _load(run: Description, data: Source | None, skip_unreadable: bool) -> Dataset:
    """In the model's shape, and in the run's groups if they apply, so that its split repeats."""
    reading, shape = reading_of(run.settings.data, run.decoding), tuple(run.preprocessing.shape)
    reading = reading._replace(skip_unreadable=skip_unreadable or reading.skip_unreadable)
    fixed = reading._replace(image_size=shape[:2], channels=shape[2])
    source, reading = (run.settings.data.source, reading) if data is None else (data, fixed)
    try:
        dataset = load_dataset(source, reading)
        if next(iter(dataset.splits.values())).images.shape[1:] == shape:
            return dataset
    except InputError:
        if not reading.group:
            raise
    return load_dataset(source, fixed._replace(group=""))


def _split_to_score(dataset: Dataset) -> str:
    return next(name for name in ("test", "validation", "train") if name in dataset.splits)


def _recorded_test(run: Description, record: Record, dataset: Dataset, ours: Record) -> Split:
    """The run's test images, from the split that has most of them. It may be empty."""
    found = {name: digests.find(record["test"], ours[name]) for name in ours}
    name = max(found, key=lambda name: (len(found[name]), name == "test"))
    # A class that has been added since is no obstacle, as none of its images are chosen.
    chosen = dataclasses.replace(dataset, splits={name: dataset.splits[name].take(found[name])})
    if not (split := chosen.splits[name]):
        return split
    log.warning(
        f"{dataset.source} is not as it was in training. Only the run's own test images are "
        f"scored: {len(split):,} of its {len(record['test']):,} are there."
    )
    digests.warn_of_seen(ours[name][found[name]], record)
    return chosen.split_for(name, run.class_names, run.task)


def _recovered_record(run: Description) -> Record | None:
    """A run of format 1 has no record, but its data may still be where and as it was."""
    if Path(run.settings.data.source).is_absolute():
        with contextlib.suppress(InputError):
            dataset = _load(run, None, skip_unreadable=False)
            if dataset.fingerprint() == run.data_fingerprint:
                fraction = run.settings.data.validation_fraction
                return digests.of_dataset(dataset.for_training(fraction))
    return None


def _without_a_record(run: Description, dataset: Dataset, is_own: bool) -> Split:
    name = _split_to_score(dataset)
    if is_own and name == "train":
        raise InputError(
            f"{dataset.source} is not as it was in training, and this model has no record of its "
            "test images. Put the data back as it was, or pass --data with new images."
        )
    if is_own or name == "train":
        log.warning(
            f"This model has no record of its training images. If {dataset.source} has any of them "
            "among those scored, they flatter the result."
        )
    return dataset.split_for(name, run.class_names, run.task)
