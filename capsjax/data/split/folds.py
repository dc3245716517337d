"""Cutting a data set into folds, each of which is the test set of one run."""

import dataclasses
import types
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Int

from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import holdout, membership
from capsjax.errors import InputError
from capsjax.rows import LazyArrays

# The test cases of the folds that have started, by their numbers.
Tested = Mapping[int, membership.Digests]
NONE_TESTED: Tested = types.MappingProxyType({})


def pooled(dataset: Dataset, count: int, tested: Tested = NONE_TESTED) -> Dataset:
    """All images as one test split, in the order of their `folds`."""
    whole = joined(dataset)
    strata, clusters = dataset.task.strata(whole.labels), whole.clusters
    folds = _assign(strata, clusters, count)
    if not all(_are_the_same(whole.take(np.flatnonzero(folds == n)), x) for n, x in tested.items()):
        folds = _around(tested, whole, strata, count)
    whole = dataclasses.replace(whole, folds=folds).take(np.argsort(folds, kind="stable"))
    kept = "Groups and copies" if dataset.is_grouped else "Copies"
    notes = [f"Each of {count} folds is the test set of one run. {kept} stay in one fold."]
    if len(dataset.splits) > 1:
        notes.append(f"The folds are cut from the splits {' and '.join(dataset.splits)} together.")
    result = dataclasses.replace(dataset, splits={"test": whole}, notes=(*dataset.notes, *notes))
    _require_every_class_to_train_on(result, count)
    return result


def one_of(pool: Dataset, number: int) -> Dataset:
    """With this fold, counted from 1, as the test split, and the others for training."""
    whole = pool.splits["test"]
    train, test = (whole.take(np.flatnonzero((whole.folds == number) == x)) for x in (False, True))
    return dataclasses.replace(pool, splits={"train": train, "test": test})


def _are_the_same(split: Split, wanted: membership.Digests) -> bool:
    return len(membership.find(wanted, membership.of_split(split))) == len(wanted) == len(split)


def _around(
    tested: Tested, whole: Split, strata: Int[np.ndarray, " count"], count: int
) -> Int[np.ndarray, " count"]:
    """Folds that were cut in another way keep their cases, and the others share out the rest."""
    folds, digests = np.zeros(len(whole), int), membership.of_split(whole)
    for number, wanted in tested.items():
        rest = np.flatnonzero(folds == 0)
        folds[rest[membership.find(wanted, digests[rest])]] = number
    rest, numbers = folds == 0, np.array([n for n in range(1, count + 1) if n not in tested])
    if len(numbers) > 1:
        numbers = numbers[_assign(strata[rest], whole.clusters[rest], len(numbers)) - 1]
    folds[rest] = numbers
    return folds


def _assign(
    strata: Int[np.ndarray, " count"], clusters: Int[np.ndarray, " count"], count: int
) -> Int[np.ndarray, " count"]:
    from sklearn import model_selection

    _, firsts, clusters = np.unique(clusters, return_index=True, return_inverse=True)
    if len(firsts) < count:
        raise InputError(
            f"{len(firsts):,} images or groups are too few for {count} folds. Give fewer --folds."
        )
    if np.unique(strata, return_counts=True)[1].max() < count:
        strata = np.zeros_like(strata)  # No stratum could give each fold a case.
    # Renumbering the groups shuffles them, which the splitter's own shuffle would do less evenly.
    clusters = holdout.shuffled(len(firsts))[clusters]
    folds = np.zeros(len(strata), int)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A class may be rare.
        if len(firsts) == len(strata):
            cuts = model_selection.StratifiedKFold(count, shuffle=True, random_state=0).split(
                strata, strata
            )
        else:
            cuts = model_selection.StratifiedGroupKFold(count).split(strata, strata, clusters)
        for number, (_, tested) in enumerate(cuts, 1):
            folds[tested] = number
    if len(set(folds)) < count:
        raise InputError(f"The groups are too few or uneven for {count} folds. Give fewer --folds.")
    return folds


def _require_every_class_to_train_on(pool: Dataset, count: int) -> None:
    whole, everywhere = pool.splits["test"], pool.class_counts("test")
    for number in range(1, count + 1):
        own = pool.task.class_counts(whole.take(np.flatnonzero(whole.folds == number)).labels)
        if (lacking := (own == everywhere) & (everywhere > 0)).any():
            raise InputError(
                f"Class {pool.class_names[lacking.argmax()]!r} has only one image or group, so one "
                "fold could not learn it. Add more, remove the class, or try --group=none."
            )


def joined(dataset: Dataset) -> Split:
    splits = dict(sorted(dataset.splits.items()))
    if not dataset.has_one_shape or len({x.images.dtype for x in splits.values()}) > 1:
        raise InputError("Folds mix all splits, whose images must then have one shape and type.")

    def of_all(field: str) -> Any:
        parts = [getattr(split, field) for split in splits.values()]
        if any(part is None for part in parts):
            return None
        return (
            type(parts[0]).joined(parts)
            if isinstance(parts[0], LazyArrays)
            else np.concatenate(parts)
        )

    fields = {
        x: of_all(x)
        for x in (
            "images",
            "labels",
            "groups",
            "files",
            "families",
            "spacings",
            "entries",
            "digests",
            "sketches",
        )
    }
    if fields["groups"] is None and any(split.groups is not None for split in splits.values()):
        raise InputError("Folds mix all splits, so all of them need groups, or none.")
    paths = [split.name_of(n, name) for name, split in splits.items() for n in range(len(split))]
    return Split(**fields, paths=np.array(paths, object))
