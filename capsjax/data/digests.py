"""Knowing an image again by its contents, whatever its name, place or label has become."""

import collections
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int, UInt64

from capsjax.data.dataset import Dataset, Split

# For each image, a digest of its pixels and, if it has one, of its file. The first outlasts a
# change of metadata or format, and the second a change of decoder.
Digests = UInt64[np.ndarray, "count kinds"]
# A run's images, by split: "train", "validation" and "test", and "inherited" for a parent's.
Record = Mapping[str, Digests]


def of_files(paths: Iterable[Path]) -> np.uint64:
    """Those that make up one image, in any order."""
    each = []
    for path in paths:
        with path.open("rb") as file:
            each.append(hashlib.file_digest(file, "sha256").digest())
    return _shortened(
        each[0] if len(each) == 1 else hashlib.sha256(b"".join(sorted(each))).digest()
    )


def of_split(split: Split) -> Digests:
    images = (image for chunk in split.images.chunks() for image in chunk)
    pixels = np.fromiter((_shortened(hashlib.sha256(x.tobytes()).digest()) for x in images), "<u8")
    return np.column_stack([pixels] if split.files is None else [pixels, split.files])


def of_dataset(dataset: Dataset) -> dict[str, Digests]:
    return {name: of_split(split) for name, split in dataset.splits.items()}


def seen(record: Record) -> Digests:
    """Those of all images that shaped the weights or chose the checkpoint, in one column."""
    return np.concatenate([x.reshape(-1, 1) for name, x in record.items() if name != "test"])


def among(digests: Digests, others: Digests) -> Bool[np.ndarray, " count"]:
    return np.asarray(np.isin(digests, others).any(1))


def find(wanted: Digests, digests: Digests) -> Int[np.ndarray, " found"]:
    """Where the wanted images are. A second copy of one that is wanted once is passed over."""
    places: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)
    for number in np.flatnonzero(among(digests, wanted)).tolist():
        for digest in digests[number].tolist():
            places[digest].append(number)
    found: set[int] = set()
    for image in wanted.tolist():
        for queue in (places[digest] for digest in reversed(image)):
            while queue and queue[0] in found:
                queue.popleft()
            if queue:
                found.add(queue.popleft())
                break
    return np.array(sorted(found), int)


def _shortened(digest: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(digest[:8], "little"))
