"""Cutting a data set into folds, each of which is the test set of one run."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from jaxtyping import Int

from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import holdout
from capsjax.errors import InputError
from capsjax.rows import LazyArrays


def pooled(dataset: Dataset, count: int) -> Dataset:
    """All images as one test split, in the order of their `folds`."""
    whole = joined(dataset)
    folds = _assign(dataset.task.strata(whole.labels), whole.truth.roster.groups, count)
    whole = dataclasses.replace(whole, folds=folds).take(np.argsort(folds, kind="stable"))
    kept = "Copies" if whole.groups is None else "Groups and copies"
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


def _assign(
    strata: Int[np.ndarray, " count"], clusters: Int[np.ndarray, " count"], count: int
) -> Int[np.ndarray, " count"]:
    from sklearn import model_selection

    _, firsts, clusters = np.unique(clusters, return_index=True, return_inverse=True)
    if len(firsts) < count:
        raise InputError(f"{len(firsts):,} images or groups are too few for {count} folds.")
    if np.unique(strata, return_counts=True)[1].max() < count:
        raise InputError(f"No class has {count} images, one for each fold. Give fewer --folds.")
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
    everywhere = pool.class_counts("test")
    for number in range(1, count + 1):
        if (lacking := (one_of(pool, number).class_counts("train") == 0) & (everywhere > 0)).any():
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
        )
    }
    if fields["groups"] is None and any(split.groups is not None for split in splits.values()):
        raise InputError("Folds mix all splits, so all of them need groups, or none.")
    paths = [split.name_of(n, name) for name, split in splits.items() for n in range(len(split))]
    return Split(**fields, paths=np.array(paths, object))
