"""Which images a trained model is scored on. None of them may have shaped it."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from capsjax.data import digests, folds, leaks
from capsjax.data.dataset import Dataset, Split
from capsjax.data.digests import Record
from capsjax.data.masks import text_of
from capsjax.data.readers.reading import Reading, flags
from capsjax.data.sources import Source, load_dataset, reading_of
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import abridged, log
from capsjax.runs.description import Description
from capsjax.tasks.kinds.masks import CLASS_NAMES

_SELECTORS = ("images", "masks", "label")


def choose(
    run: Description,
    record: Record | None,
    data: Source | None,
    skip_unreadable: bool,
    said: Mapping[str, str],
) -> Split:
    """From the run's own data, or a copy, its test images. From other data, the unseen ones.

    What the user has `said` about reading the data takes the place of the run's own keys.
    """
    source = run.settings.data.source
    if isinstance(data, str | os.PathLike) and str(local_path(data).resolve()) == source:
        data = None
    if data is None and "images" in said:
        raise InputError("--images needs --data, which names the folder or the list to score.")
    dataset = _load(run, data, skip_unreadable, said)
    if dataset.fingerprint() == run.data_fingerprint:
        test = _as_in_training(run, dataset).split_for("test", run.class_names, run.task)
        if run.is_ensemble:
            return test
        if not record or np.array_equal(digests.of_split(test)[:, 0], record["test"][:, 0]):
            return _with_a_warning(test, record)
    elif isinstance(data, str | os.PathLike):
        for line in (*dataset.account, *dataset.notes):
            log.info(line)
    if not record and data is not None:
        record = _recovered_record(run)
    if not record:
        return _without_a_record(run, dataset, is_own=data is None)
    return _by_the_record(run, record, dataset, is_own=data is None)


def validation_split(run: Description) -> Split:
    """To calibrate a model that was stored without a calibration."""
    cause = "This model has no calibration, and no validation images are at hand to fit one."
    try:
        dataset = _load(run, None, skip_unreadable=False, said={})
    except InputError as error:
        raise InputError(f"{cause} {error}") from None
    if dataset.fingerprint() == run.data_fingerprint:
        as_trained = _as_in_training(run, dataset)
        if as_trained.splits.get("validation"):
            return as_trained.split_for("validation", run.class_names, run.task)
    raise InputError(f"{cause} Use its scores, or train it again with a validation split.")


def _by_the_record(run: Description, record: Record, dataset: Dataset, is_own: bool) -> Split:
    name = _split_to_score(dataset)
    ours = digests.of_dataset(dataset)
    if run.settings.data.find_copies and not dataset.is_standard:
        dataset = _with_copies_of_seen(dataset, ours, record)
    seen = digests.among(ours[name], digests.seen(record))
    known = seen | digests.among(ours[name], record["test"])
    has_most_of_the_test = 2 * digests.among(record["test"], ours[name]).sum() >= len(
        record["test"]
    )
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
        role = "validation" if only_validated else "training"
        return dataclasses.replace(split, role=role, copies=None)
    if seen.any():
        log.warning(
            f"Left out, since the run has seen them: {seen.sum():,} images of {dataset.source}."
        )
    return _with_a_warning(split.take(np.flatnonzero(~seen)), record)


def _load(
    run: Description, data: Source | None, skip_unreadable: bool, said: Mapping[str, str]
) -> Dataset:
    """As the run read its own data or, if that does not fit this data, as a new run would."""
    reading = reading_of(run.settings, run.decoding)
    reading = reading._replace(skip_unreadable=skip_unreadable or reading.skip_unreadable)
    own = {key: getattr(reading, key) for key in _SELECTORS if getattr(reading, key)}
    reading = reading.with_said(said)
    bare = reading.with_said(dict.fromkeys(_SELECTORS, "") | dict(said))
    if said.keys() & _SELECTORS:
        return _in_shape(run, data, bare)
    if data is None or not own:
        return _in_shape(run, data, reading)
    if not any(Path(text).is_absolute() for text in own.values()):
        with contextlib.suppress(InputError):
            return _in_shape(run, data, reading)
    if isinstance(data, str | os.PathLike):
        log.warning(f"The run's {flags(**own)} does not fit {data}, which is read without it.")
    return _in_shape(run, data, bare)


def _in_shape(run: Description, data: Source | None, reading: Reading) -> Dataset:
    """In the model's shape, and in the run's groups if they apply, so that its split repeats."""
    scaling = run.preprocessing
    fixed = reading._replace(channels=scaling.shape[-1], modality=",".join(scaling.modalities))
    if scaling.axes == 3:
        fixed = fixed._replace(axes=3)
    if run.task.is_patched and len(run.class_names) > 2:
        fixed = fixed._replace(classes=reading.classes or "all")
    if not run.task.is_patched:
        fixed = fixed._replace(image_size=scaling.shape[:-1], spacing=scaling.spacing)
    source, reading = (run.settings.data.source, reading) if data is None else (data, fixed)
    try:
        if _suits(run, dataset := load_dataset(source, reading)):
            return _with_the_runs_names(run, dataset)
    except InputError:
        if not reading.group:
            raise
    dataset = load_dataset(source, fixed._replace(group=""))
    if bool(dataset.scanning.modalities) != bool(scaling.modalities):
        raise InputError(
            "Scans and arrays of volumes differ in orientation and scale, so a model that was "
            f"trained on one cannot be scored on the other, as in {dataset.source}."
        )
    ours, theirs = scaling.contrasts, dataset.scanning.contrasts
    if len(ours) > 1 and theirs and ours != theirs:
        raise InputError(
            f"The model takes the contrasts {abridged(ours)}, and {dataset.source} has "
            f"{abridged(theirs)}."
        )
    return _with_the_runs_names(run, dataset)


def _suits(run: Description, dataset: Dataset) -> bool:
    ours, shape = run.preprocessing, next(iter(dataset.splits.values())).images.shape[1:]
    if run.task.is_patched:
        is_read_alike = dataset.scanning == ours.scanning._replace(spacing=())
        return is_read_alike and shape[-1] == ours.shape[-1]
    return dataset.scanning == ours.scanning and shape == tuple(ours.shape)


def _with_the_runs_names(run: Description, dataset: Dataset) -> Dataset:
    """A structure is known by its value in the masks, whatever this data calls it."""
    if not (run.task.is_patched and dataset.task.is_patched):
        return dataset
    is_merged = CLASS_NAMES in (run.class_names, dataset.class_names)
    if is_merged and len(run.class_names) == len(dataset.class_names):
        return dataclasses.replace(dataset, class_names=run.class_names)
    known = dict(zip(run.mask_values[1:], run.class_names[1:], strict=True))
    names = (known.get(x, f"the value {text_of(x)}") for x in dataset.mask_values[1:])
    return dataclasses.replace(dataset, class_names=(run.class_names[0], *names))


def _as_in_training(run: Description, dataset: Dataset) -> Dataset:
    reading, data = reading_of(run.settings, run.decoding), run.settings.data
    if run.is_ensemble:
        return folds.pooled(dataset, reading, data.folds)
    if data.folds:
        dataset = folds.one_of(folds.pooled(dataset, reading, data.folds), data.fold)
    return leaks.split_up(dataset, reading, data.validation_fraction)


def _with_a_warning(test: Split, record: Record | None) -> Split:
    if record:
        test = leaks.with_seen_marked(test, digests.of_split(test), record)
    if warning := leaks.warning_of(test, has_parent="inherited" in (record or {})):
        log.warning(warning)
    return test


def _with_copies_of_seen(dataset: Dataset, ours: Record, record: Record) -> Dataset:
    """Marks the images that are like a seen one. Only seen images in this data can be compared."""
    seen = {name: digests.among(ours[name], digests.seen(record)) for name in ours}
    if not any(map(np.any, seen.values())):
        return dataset
    splits = dict(leaks.with_families(dataset).splits)
    families = {name: x.families for name, x in splits.items() if x.families is not None}
    tainted = [family for name in families for family in families[name][seen[name]]]
    for name in families:
        splits[name] = dataclasses.replace(splits[name], copies=np.isin(families[name], tainted))
    return dataclasses.replace(dataset, splits=splits)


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
    return _with_a_warning(chosen.split_for(name, run.class_names, run.task), record)


def _recovered_record(run: Description) -> Record | None:
    """A run of format 1 has no record, but its data may still be where and as it was."""
    if Path(run.settings.data.source).is_absolute():
        with contextlib.suppress(InputError):
            dataset = _load(run, None, skip_unreadable=False, said={})
            if dataset.fingerprint() == run.data_fingerprint:
                return digests.of_dataset(_as_in_training(run, dataset))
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
