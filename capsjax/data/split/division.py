"""Dividing a data set into the three splits of a run."""

import dataclasses
import itertools

import numpy as np

from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import folds, holdout, leaks, membership
from capsjax.data.split.membership import Record
from capsjax.errors import InputError
from capsjax.settings.keys import USUAL_VALIDATION_FRACTION, Data
from capsjax.tasks.classification import Classification

_TEST_FRACTION = 0.1
_FEWEST_TO_CHOOSE_BY, _MOST_FOR_VALIDATION = 100, 0.15


def divide(dataset: Dataset, data: Data, tested: folds.Tested = folds.NONE_TESTED) -> Dataset:
    """As a new run does. For a whole cross-validation, as its first fold does."""
    dataset = leaks.with_families(dataset) if data.find_copies else dataset
    if data.folds:
        dataset = folds.one_of(folds.pooled(dataset, data.folds, tested), data.fold or 1)
    # The default share of a small data set would pick a checkpoint by luck.
    may_grow = data.validation_fraction == USUAL_VALIDATION_FRACTION and not dataset.is_standard
    may_grow &= dataset.kind.spares_more
    dataset = in_three_splits(dataset, data.validation_fraction, may_grow)
    if not tested:
        _require_a_group_to_test(dataset)
    task = dataset.task.fitted(dataset.splits["train"].labels)
    return leaks.with_copies_marked(dataclasses.replace(dataset, task=task))


def as_recorded(dataset: Dataset, record: Record) -> Dataset | None:
    """In the splits and the order of a run, if the data holds that run's cases and no others."""
    whole = folds.joined(dataset)
    wanted = [record[name] for name in membership.SPLITS]
    found = membership.find(np.concatenate(wanted), membership.of_split(whole))
    if not len(found) == len(whole) == sum(map(len, wanted)):
        return None
    parts = np.split(found, np.cumsum(list(map(len, wanted)))[:-1])
    splits = dict(zip(membership.SPLITS, map(whole.take, parts), strict=True))
    return leaks.with_copies_marked(dataclasses.replace(dataset, splits=splits))


def _with_test_split(dataset: Dataset) -> Dataset:
    """The same data with a test split, taken from the others if there was none."""
    if "test" in dataset.splits:
        return dataset
    splits = dict(dataset.splits)
    if "validation" in splits:
        splits["test"] = splits.pop("validation")
        note = "There is no test split, so the validation split is the test set."
    else:
        splits["train"], splits["test"] = _hold_out(dataset, splits["train"], _TEST_FRACTION)
        kind = "whole groups" if dataset.is_grouped else dataset.kind.cases
        whole = "each class" if isinstance(dataset.task, Classification) else "the data"
        note = f"{_TEST_FRACTION:.0%} of {whole} is held out as a test set, as {kind}."
        if not splits["test"]:
            cure = ", or ignore groups with --group=none" if dataset.is_grouped else ""
            raise InputError(
                f"{dataset.source} has too few {kind} to spare a test set. Add one{cure}."
            )
    return dataclasses.replace(dataset, splits=splits, notes=(*dataset.notes, note))


def in_three_splits(
    dataset: Dataset, validation_fraction: float, may_grow: bool = False
) -> Dataset:
    """The same data with all three splits. The validation split may be empty."""
    require_trainable(dataset)
    data = _with_test_split(dataset)
    splits, notes = dict(data.splits), data.notes
    if "validation" not in splits:
        if may_grow:
            enough = min(_FEWEST_TO_CHOOSE_BY / len(splits["train"]), _MOST_FOR_VALIDATION)
            validation_fraction = max(validation_fraction, enough)
        rest, held = _hold_out(dataset, splits["train"], validation_fraction)
        splits |= {"train": rest, "validation": held}
    if not splits["validation"]:
        notes += (
            f"No {dataset.kind.cases} are held out for validation, so the last checkpoint is used.",
        )
    return dataclasses.replace(data, splits=splits, notes=notes)


def _hold_out(dataset: Dataset, split: Split, fraction: float) -> tuple[Split, Split]:
    """The rest, and about this fraction of each class."""
    task, is_a_mere_name = dataset.task, dataset.grouped_by and not dataset.is_grouped
    strata, groups = task.strata(split.labels), None if is_a_mere_name else split.groups
    held = holdout.choose(strata, groups, split.families, fraction, task.fewest_to_hold_out_from)
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def require_trainable(dataset: Dataset) -> None:
    if "train" not in dataset.splits:
        raise InputError(
            f"{dataset.source} has no training split, such as a folder train or arrays x_train."
        )
    trained = dataset.class_counts("train")
    dataset.task.require_learnable(dataset.splits["train"].labels, trained, dataset.source)
    for name in sorted(dataset.splits.keys() - {"train"}):
        if (unseen := (dataset.class_counts(name) > 0) & (trained == 0)).any():
            raise InputError(
                f"Class {dataset.class_names[unseen.argmax()]!r} is in the {name} split of "
                f"{dataset.source}, but has no training images. Add some, or remove the class."
            )
    # Groups that are only a guess are left out of the scores instead.
    each = {} if dataset.grouped_by else {x: y.groups for x, y in dataset.splits.items()}
    groups = {name: x for name in membership.SPLITS if (x := each.get(name)) is not None}
    for one, other in itertools.combinations(groups, 2):
        if len(shared := np.intersect1d(groups[one], groups[other])):
            raise InputError(
                f"Group {str(shared[0])!r} is in both the {one} and the {other} split of "
                f"{dataset.source}. Move it to one, or ignore groups with --group=none."
            )


def _require_a_group_to_test(dataset: Dataset) -> None:
    train, validation, test = (dataset.splits[name].groups for name in membership.SPLITS)
    if test is None or not dataset.grouped_by:
        return
    if np.isin(test, np.concatenate([x for x in (train, validation) if x is not None])).all():
        raise InputError(
            f"By {dataset.grouped_by}, each group in the test split of {dataset.source} is also in "
            f"another split, as {str(test[0])!r} is. Pass --folds=5 to split the data anew by its "
            "groups, or --group=none if groups of one name are not the same."
        )
