"""A run's identity: which cases it has in each split, whatever their names or places become."""

import collections
import dataclasses
import hashlib
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Int, UInt64

from capsjax.data.dataset import Dataset, Split
from capsjax.data.digests import of_pixels

# For each image, a digest of its pixels and, if it has one, of its file. The first outlasts a
# change of metadata or format, and the second a change of decoder.
Digests = UInt64[np.ndarray, "count kinds"]
# A run's images, by split: "train", "validation" and "test", and "inherited" for a parent's.
Record = Mapping[str, Digests]

SPLITS = ("train", "validation", "test")


def of_split(split: Split) -> Digests:
    if split.digests is not None:
        return split.digests
    pixels = np.fromiter(map(of_pixels, split.images.each()), "<u8")
    return np.column_stack([pixels] if split.files is None else [pixels, split.files])


def with_digests(dataset: Dataset) -> Dataset:
    """So that each case is digested once, and keeps its name, however it is then split."""

    def identified(name: str, split: Split) -> Split:
        paths = np.array([split.name_of(n, name) for n in range(len(split))], object)
        return dataclasses.replace(split, digests=of_split(split), paths=paths)

    return dataclasses.replace(
        dataset, splits={x: identified(x, y) for x, y in dataset.splits.items()}
    )


def digest_of(record: Record) -> str:
    """One for all of a run's splits. Unlike the record, it tells nothing of any one case."""
    pixels = (record[name][:, 0].astype("<u8").tobytes() for name in SPLITS)
    return hashlib.sha256(b"|".join(pixels)).hexdigest()


def of_dataset(dataset: Dataset) -> dict[str, Digests]:
    return {name: of_split(split) for name, split in dataset.splits.items()}


def seen(record: Record) -> Digests:
    """Those of all images that shaped the weights or chose the checkpoint, in one column."""
    return np.concatenate([x.reshape(-1, 1) for name, x in record.items() if name != "test"])


def among(digests: Digests, others: Digests) -> Bool[np.ndarray, " count"]:
    return np.asarray(np.isin(digests, others).any(1))


def find(wanted: Digests, digests: Digests) -> Int[np.ndarray, " found"]:
    """Where the wanted cases are, in their order. A copy that is not wanted is passed over."""
    places: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)
    for number in np.flatnonzero(among(digests, wanted)).tolist():
        for digest in digests[number].tolist():
            places[digest].append(number)
    found: dict[int, None] = {}
    for image in wanted.tolist():
        for queue in (places[digest] for digest in reversed(image)):
            while queue and queue[0] in found:
                queue.popleft()
            if queue:
                found[queue.popleft()] = None
                break
    return np.array(list(found), int)
