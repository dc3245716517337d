"""Which cases a trained model is scored on. None of them may have shaped it."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from capsjax.data.dataset import Dataset, Split
from capsjax.data.sources import Source
from capsjax.data.split import folds, leaks, membership
from capsjax.data.split.division import as_recorded
from capsjax.data.split.membership import Record
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import log
from capsjax.runs.description import Description
from capsjax.runs.old_records import record_for
from capsjax.runs.run_data import load_for
from capsjax.runs.saved_model import Member


def choose(
    run: Description,
    members: Sequence[Member],
    data: Source | None,
    skip_unreadable: bool,
    given: Mapping[str, str],
) -> Split:
    """From the run's own data, or a copy, its test cases. From other data, the unseen ones.

    The flags that the user has `given` on reading the data take the place of the run's own keys.
    """
    if (
        isinstance(data, str | os.PathLike)
        and str(local_path(data).resolve()) == run.settings.data.source
    ):
        data = None
    if data is None and "images" in given:
        raise InputError("--images needs --data, which names the folder or the list to score.")
    dataset = load_for(run, data, skip_unreadable, given)
    records = _records(members, dataset) or (data is not None and _records_from_its_data(members))
    if not records:
        return _without_a_record(run, dataset, is_own=data is None)
    digests = np.concatenate([x.reshape(-1, 1) for x in membership.of_dataset(dataset).values()])
    is_as_trained = sum(map(len, dataset.splits.values())) == _count(records[0]) and all(
        membership.among(records[0][name], digests).all() for name in membership.SPLITS
    )
    if not is_as_trained and isinstance(data, str | os.PathLike):
        for line in (*dataset.account, *dataset.notes):
            log.info(line)
    return _by_the_records(run, records, dataset, data is None, is_as_trained)


def validation_split(members: Sequence[Member]) -> Split:
    """To calibrate a model that was stored without a calibration."""
    cause = "This model has no calibration, and no validation images are at hand to fit one."
    (run, _, record, _), *others = members
    try:
        dataset = load_for(run, None, skip_unreadable=False, given={})
    except InputError as error:
        raise InputError(f"{cause} {error}") from None
    as_trained = (record := record_for(run, record, dataset)) and as_recorded(dataset, record)
    if others or not (as_trained and as_trained.splits["validation"]):
        raise InputError(f"{cause} Use its scores, or train it again with a validation split.")
    return dataset.labelled_for(run.task, as_trained.splits["validation"])


def _by_the_records(
    run: Description, records: Sequence[Record], dataset: Dataset, is_own: bool, is_as_trained: bool
) -> Split:
    record, name = _merged(records), _split_to_score(dataset)
    ours = membership.of_split(dataset.splits[name])
    seen = membership.among(ours, membership.seen(record))
    known = seen | membership.among(ours, record["test"])
    has_most_of_the_test = 2 * membership.among(record["test"], ours).sum() >= len(record["test"])
    is_a_selection = not is_own and seen.any() and known.all() and not has_most_of_the_test
    is_a_copy = name == "train" and seen.any() and known.mean() > 0.5 and not is_a_selection
    if run.settings.data.find_copies and (is_as_trained or _holds_any_seen(dataset, record)):
        dataset = leaks.with_families(dataset)
    if (is_own or is_as_trained or is_a_copy) and (split := _recorded_test(records, dataset)):
        # Before format 6, the same files could give other pixels.
        if not is_as_trained or (
            run.began_in >= 6 and dataset.fingerprint() != run.data_fingerprint
        ):
            log.warning(
                f"{dataset.source} is not as it was in training. Only the run's own test images "
                f"are scored: {len(split):,} of its {len(record['test']):,} are there."
            )
        # A class that has been added since is no obstacle, as none of its images are chosen.
        split = dataset.labelled_for(run.task, split)
        return split if len(records) > 1 else _with_copies_marked(split, dataset, record)
    split = dataset.labelled_for(run.task, dataset.splits[name])
    if is_own:
        gone = f"{dataset.source} no longer holds any of the run's test images."
        if seen.all():
            raise InputError(f"{gone} Put them back, or pass --data with new images.")
        log.warning(f"{gone} The images that the run has not seen are scored instead.")
    if seen.all() or is_a_selection:
        share = "every image" if seen.all() else f"{seen.sum():,} of the {len(seen):,} images"
        log.warning(f"The run has seen {share} of {dataset.source}, so this is no test score.")
        role = "validation" if membership.among(ours, record["validation"]).all() else "training"
        return dataclasses.replace(split, role=role, copies=None)
    if seen.any():
        log.warning(
            f"Left out, since the run has seen them: {seen.sum():,} images of {dataset.source}."
        )
    return _with_copies_marked(split.take(np.flatnonzero(~seen)), dataset, record)


def _recorded_test(records: Sequence[Record], dataset: Dataset) -> Split:
    """The test cases of each fold, or those of one run from the split that has most of them."""

    def tested(record: Record, split: Split) -> np.ndarray:
        return np.sort(membership.find(record["test"], membership.of_split(split)))

    if len(records) == 1:
        found = {name: x.take(tested(records[0], x)) for name, x in dataset.splits.items()}
        return found[max(found, key=lambda name: (len(found[name]), name == "test"))]
    whole = folds.joined(dataset)
    each = [tested(record, whole) for record in records]
    numbers = np.repeat(np.arange(1, len(each) + 1), list(map(len, each)))
    return dataclasses.replace(whole.take(np.concatenate(each)), folds=numbers, copies=None)


def _with_copies_marked(test: Split, dataset: Dataset, record: Record) -> Split:
    """Those that are like a seen image. Only seen images in this data can be compared."""
    seen = membership.seen(record)
    tainted = [
        family
        for split in dataset.splits.values()
        if split.families is not None
        for family in split.families[membership.among(membership.of_split(split), seen)]
    ]
    copies = None if test.families is None else np.isin(test.families, tainted)
    test = leaks.with_seen_marked(dataclasses.replace(test, copies=copies), record)
    if warning := leaks.warning_of(test, has_parent="inherited" in record):
        log.warning(warning)
    return test


def _holds_any_seen(dataset: Dataset, record: Record) -> bool:
    seen = membership.seen(record)
    return any(membership.among(x, seen).any() for x in membership.of_dataset(dataset).values())


def _records(members: Sequence[Member], dataset: Dataset) -> list[Record]:
    """Empty unless each member has one."""
    found = [record_for(member.description, member.record, dataset) for member in members]
    return [record for record in found if record] if all(found) else []


def _records_from_its_data(members: Sequence[Member]) -> list[Record]:
    """A run has no record, but its data may still be where and as it was."""
    if Path((run := members[0].description).settings.data.source).is_absolute():
        with contextlib.suppress(InputError):
            return _records(members, load_for(run, None, skip_unreadable=False, given={}))
    return []


def _merged(records: Sequence[Record]) -> Record:
    """Together, the folds have seen every case."""
    if len(records) == 1:
        return records[0]
    seen = np.concatenate(list(map(membership.seen, records)))
    return {
        "train": seen,
        "validation": seen[:0],
        "test": np.concatenate([x["test"] for x in records]),
    }


def _count(record: Record) -> int:
    return sum(len(record[name]) for name in membership.SPLITS)


def _split_to_score(dataset: Dataset) -> str:
    return next(name for name in ("test", "validation", "train") if name in dataset.splits)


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
    return dataset.labelled_for(run.task, dataset.splits[name])
