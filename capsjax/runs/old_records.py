"""The cases of a run that has no record of them, or one of pixels that are now read otherwise.

An exported model has only a digest of its record. Format 1 stored only a fingerprint of its pixels,
for which it decoded JPEGs at full size. Until format 6, a segmenter of one structure knew its cases
as stretched to the model's size.
"""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from capsjax.data.dataset import Dataset, Split
from capsjax.data.digests import of_pixels
from capsjax.data.formats import pictures
from capsjax.data.formats.intensities import Greys
from capsjax.data.index import Entry
from capsjax.data.split import membership
from capsjax.data.split.division import divide, in_three_splits
from capsjax.data.split.membership import Record
from capsjax.errors import InputError, Unreadable
from capsjax.rows import LazyArrays, Rows
from capsjax.runs.description import Description
from capsjax.tasks.structures import Structures
from capsjax.tasks.task import Task


def record_for(run: Description, stored: Record | None, dataset: Dataset) -> Record | None:
    """In the digests that this data set has. None if the run's cases cannot be known."""
    if stored:
        has_files = stored["test"].shape[1] > 1
        return stored if has_files or not _is_stretched(run) else _renamed(run, stored, dataset)
    data = run.settings.data
    for as_it_was in _readings(run, dataset):
        if as_it_was.fingerprint() != run.data_fingerprint:
            continue
        if run.began_in < 3:
            return membership.of_dataset(
                in_three_splits(_as_first_split(as_it_was), data.validation_fraction)
            )
        # Only a record knows what a parent has seen.
        if run.record_digest and not run.settings.init_from:
            with contextlib.suppress(InputError):
                record = membership.of_dataset(divide(as_it_was, data))
                return record if membership.digest_of(record) == run.record_digest else None
    return None


class _Unstratified(Structures):
    strata, fewest_to_hold_out_from = Task.strata, Task.fewest_to_hold_out_from


def _as_first_split(dataset: Dataset) -> Dataset:
    """Formats 1 and 2 guessed no groups, and took no notice of copies or of structures."""
    if dataset.grouped_by:
        dataset = dataset.without_groups()
    if isinstance(dataset.task, Structures):
        dataset = dataclasses.replace(dataset, task=_Unstratified(dataset.class_names))
    return dataset


def _is_stretched(run: Description) -> bool:
    return run.preprocessing.resizes and isinstance(run.task, Structures)


def _renamed(run: Description, stored: Record, dataset: Dataset) -> Record:
    today: dict[np.uint64, np.uint64] = {}
    for split in dataset.splits.values():
        stretched = (pictures.conform(x, run.preprocessing.shape) for x in split.images.each())
        today |= dict(zip(map(of_pixels, stretched), membership.of_split(split)[:, 0], strict=True))
    return {
        name: np.array([today.get(x, x) for x in old.ravel()], old.dtype).reshape(old.shape)
        for name, old in stored.items()
    }


def _readings(run: Description, dataset: Dataset) -> Iterator[Dataset]:
    """Their splits keep today's digests."""
    yield dataset
    shape, has_masks = run.preprocessing.shape, isinstance(dataset.task, Structures)

    def of_a_file(entry: Entry, like: LazyArrays) -> np.ndarray:
        if run.began_in > 1:
            return pictures.deepen(
                pictures.read_picture(entry.path, shape, Greys(is_plain=True)), like.dtype
            )
        with pictures.opened(entry.path) as image:
            return pictures.deepen(pictures.pixels_of(image, shape), like.dtype)

    def of_a_mask(mask: np.ndarray) -> np.ndarray:
        inside = ((mask > 0) if run.began_in < 3 else (mask == 1)).astype(np.float32)
        return pictures.conform(inside[..., None], (*shape[:2], 1))[..., 0] > 0.5

    def as_it_was(split: Split) -> Split:
        if split.entries is None:
            images = Rows.listed(pictures.conform(x, shape) for x in split.images.each())
        else:
            images = Rows.listed(of_a_file(entry, split.images) for entry in split.entries)
        labels = Rows.listed(map(of_a_mask, split.labels.each())) if has_masks else split.labels
        return dataclasses.replace(split, images=images, labels=labels)

    has_files = any(split.entries is not None for split in dataset.splits.values())
    is_read_otherwise = _is_stretched(run) or (run.began_in == 1 and has_files)
    if is_read_otherwise and run.view.suits(dataset):
        with contextlib.suppress(Unreadable):
            yield dataset.with_each_split(as_it_was)
