"""A user's arrays of numbers, as the values of a regression or as classes."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.data.find import amounts
from capsjax.errors import InputError
from capsjax.tasks import numbers
from capsjax.tasks.numbers import Told
from capsjax.tasks.registry import encode_arrays
from capsjax.tasks.task import Encoded
from capsjax.tasks.values import Values


def encoded(labels: Mapping[str, np.ndarray], name: str, told: Told, source: str) -> Encoded:
    """`name` is what a flag would call these arrays."""
    if any(x.dtype.kind not in "buif" for x in labels.values()):
        if told is Told.VALUES:
            raise InputError(f"The targets {name!r} of {source} must be an array of numbers.")
        return encode_arrays(labels)
    found = np.concatenate([x.ravel() for x in labels.values()], dtype=float)
    if numbers.are_values(found, told):
        return _as_values(labels, name, told, source)
    if numbers.are_fractions(found) and np.isfinite(found).all():
        return encode_arrays({split: x.astype(str) for split, x in labels.items()})
    if told is Told.NOTHING and all(x.size == len(x) for x in labels.values()):
        amounts.require_one_reading(found, name)
    return encode_arrays(labels)


def without_missing_targets(dataset: Dataset) -> Dataset:
    """The other cases keep their places in the arrays as their names."""
    if not isinstance(dataset.task, Values):
        return dataset
    splits, lacking = {}, []
    for name, split in dataset.splits.items():
        paths = np.array([split.name_of(n, name) for n in range(len(split))], object)
        has_one = np.isfinite(split.labels).any(1)
        lacking += paths[~has_one].tolist()
        if has_one.any():
            splits[name] = dataclasses.replace(split, paths=paths).take(np.flatnonzero(has_one))
    if not splits:
        raise InputError(f"All the targets of {dataset.source} are missing.")
    notes = (amounts.of_the_missing(len(lacking), lacking[0]),) if lacking else ()
    return dataclasses.replace(dataset, splits=splits, notes=dataset.notes + notes)


def _as_values(labels: Mapping[str, np.ndarray], name: str, told: Told, source: str) -> Encoded:
    tables = {split: np.array(x, float).reshape(len(x), -1) for split, x in labels.items()}
    count, *others = {x.shape[1] for x in tables.values()}
    if others or not count:
        raise InputError(f"The splits of {source} need the same targets, and at least one.")
    for split, table in tables.items():
        for row, _ in np.argwhere(np.isinf(table))[:1]:
            raise InputError(
                f"The target of {split}[{row}] in {source} is infinite. Give a number, or NaN to "
                "leave the case out."
            )
    task = Values((name,) if count == 1 else tuple(f"{name}{n}" for n in range(count)))
    is_a_guess = told is not Told.VALUES and count == 1
    return Encoded(task, tables, (amounts.of_a_guess(name),) if is_a_guess else ())
