"""Which cases a trained model is scored on. None of them may have shaped it."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

import numpy as np

from capsjax.data.dataset import Dataset, Split
from capsjax.data.sources import Source
from capsjax.data.split import folds, leaks, membership
from capsjax.data.split.division import as_recorded
from capsjax.data.split.membership import Record
from capsjax.data.split.seen import Seen
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import counted, log
from capsjax.runs.description import Description
from capsjax.runs.knowledge import Knowledge, knowledge_of
from capsjax.runs.model_file import Member
from capsjax.runs.old_records import record_for
from capsjax.runs.run_data import load_for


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
    known = [x for member in members if (x := knowledge_of(member, dataset))]
    if len(known) < len(members):
        return _without_a_record(run, dataset, is_own=data is None)
    records = [x.record for x in known]
    digests = np.concatenate([x.reshape(-1, 1) for x in membership.of_dataset(dataset).values()])
    is_as_trained = sum(map(len, dataset.splits.values())) == _count(records[0]) and all(
        membership.among(records[0][name], digests).all() for name in membership.SPLITS
    )
    if not is_as_trained and isinstance(data, str | os.PathLike):
        for line in (*dataset.account, *dataset.notes):
            log.info(line)
    test = _by_the_records(run, known, dataset, data is None, is_as_trained)
    if unseen := test.without_copies():
        return unseen
    return dataclasses.replace(test, role="training") if test.role == "test" else test


def validation_split(member: Member) -> Split:
    """To calibrate a model that was stored without a calibration."""
    cause = "This model has no calibration, and no validation images are at hand to fit one."
    run = member.description
    try:
        dataset = load_for(run, None, skip_unreadable=False, given={})
    except InputError as error:
        raise InputError(f"{cause} {error}") from None
    record = record_for(run, member.record, dataset)
    as_trained = record and as_recorded(dataset, record)
    if not (as_trained and (validation := as_trained.splits["validation"].without_copies())):
        raise InputError(f"{cause} Use its scores, or train it again with a validation split.")
    return dataset.labelled_for(run.task, validation)


def _by_the_records(
    run: Description,
    known: Sequence[Knowledge],
    dataset: Dataset,
    is_own: bool,
    is_as_trained: bool,
) -> Split:
    """With its `copies` marked."""
    records, name = [x.record for x in known], _split_to_score(dataset)
    tests = np.concatenate([x["test"] for x in records])
    all_seen = Seen.joined(x.seen for x in known)
    ours = membership.of_split(dataset.splits[name])
    is_seen = membership.among(ours, all_seen.digests)
    is_known = is_seen | membership.among(ours, tests)
    has_most_of_the_test = 2 * membership.among(tests, ours).sum() >= len(tests)
    is_a_selection = not is_own and is_seen.any() and is_known.all() and not has_most_of_the_test
    is_a_copy = name == "train" and is_seen.any() and is_known.mean() > 0.5 and not is_a_selection
    if (is_own or is_as_trained or is_a_copy) and (split := _recorded_test(records, dataset)):
        # Before format 6, the same files could give other pixels.
        if not is_as_trained or (
            run.began_in >= 6 and dataset.fingerprint() != run.data_fingerprint
        ):
            log.warning(
                f"{dataset.source} is not as it was in training. Only the run's own test images "
                f"are scored: {len(split):,} of its {len(tests):,} are there."
            )
        # A class that has been added since is no obstacle, as none of its images are chosen.
        split = _marked_by_fold(_to_score(run, dataset, split), known, dataset.is_standard)
        if warning := leaks.warning_of(split, has_parent="inherited" in records[0]):
            log.warning(warning)
        return split
    split = all_seen.marked(_to_score(run, dataset, dataset.splits[name]))
    is_all_seen = not split.without_copies()
    if is_own:
        gone = f"{dataset.source} no longer holds any of the run's test images."
        if is_all_seen:
            raise InputError(f"{gone} Put them back, or pass --data with new images.")
        log.warning(f"{gone} The images that the run has not seen are scored instead.")
    count = len(split) - len(split.without_copies())
    cure = (
        ""
        if split.groups is None or count == is_seen.sum()
        else f" That counts copies and groups. {leaks.IF_NOT_THE_SAME}"
    )
    if not (is_all_seen or is_a_selection):
        if count:
            images = f"{counted(count, 'image')} of {dataset.source}"
            log.warning(f"Left out, since the run has seen them: {images}.{cure}")
        return split
    share = "every image" if is_all_seen else f"{count:,} of the {len(ours):,} images"
    log.warning(f"The run has seen {share} of {dataset.source}, so this is no test score.{cure}")
    is_validation = len(records) == 1 and membership.among(ours, records[0]["validation"]).all()
    role = "validation" if is_validation else "training"
    return dataclasses.replace(split, role=role, copies=np.ones(len(split), bool))


def _to_score(run: Description, dataset: Dataset, split: Split) -> Split:
    """With the model's classes, and with its own copies known, which are not independent."""
    alone = dataclasses.replace(dataset, splits={"test": dataset.labelled_for(run.task, split)})
    return (leaks.with_families(alone) if run.settings.data.find_copies else alone).splits["test"]


def _marked_by_fold(test: Split, known: Sequence[Knowledge], is_standard: bool) -> Split:
    """Each case by what its own fold has seen. Only a parent can spoil a standard test set."""
    copies = np.zeros(len(test), bool)
    for number, (record, seen) in enumerate(known, 1):
        own = np.arange(len(test)) if test.folds is None else np.flatnonzero(test.folds == number)
        seen = Seen.inherited_in(record) if is_standard else seen
        copies[own] = seen.marked(test.take(own)).copies
    return dataclasses.replace(test, copies=copies)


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


def _count(record: Record) -> int:
    return sum(len(record[name]) for name in membership.SPLITS)


def _split_to_score(dataset: Dataset) -> str:
    return next(name for name in ("test", "validation", "train") if name in dataset.splits)


def _without_a_record(run: Description, dataset: Dataset, is_own: bool) -> Split:
    name = _split_to_score(dataset)
    if name == "train" and dataset.fingerprint() == run.data_fingerprint:
        raise InputError(
            f"This model was trained on {dataset.source}, and has no record of which images it was "
            "tested on. Evaluate its run folder, or pass --data with new images."
        )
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
