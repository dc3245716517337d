"""Keeping copies of an image in one split, and naming those that are in two."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Bool

from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import membership
from capsjax.data.split.copies import find_families
from capsjax.messages import counted
from capsjax.resampling import resized
from capsjax.rows import LazyArrays, Rows


class Family(NamedTuple):
    """Copies of one image: the name of each, and its split."""

    names: list[str]
    splits: list[str]
    labels_differ: bool


def with_families(dataset: Dataset) -> Dataset:
    """A standard data set is split without regard to copies."""
    splits = dict(sorted(dataset.splits.items()))
    is_found = all(split.families is not None for split in splits.values())
    # Splits of unlike shapes are refused when the images are scaled.
    if is_found or dataset.is_standard or not dataset.has_one_shape:
        return dataset
    found = find_families([_as_pictures(split.images) for split in splits.values()])
    for (name, split), families in zip(list(splits.items()), found, strict=True):
        paths = np.array([split.name_of(n, name) for n in range(len(split))], object)
        splits[name] = dataclasses.replace(split, families=families, paths=paths)
    splits = {name: splits[name] for name in dataset.splits}
    return with_copies_marked(dataclasses.replace(dataset, splits=splits))


def with_copies_marked(dataset: Dataset) -> Dataset:
    """Marks the held-out images that are copies of those that shape the model."""
    splits = dict(dataset.splits)
    for name, others in (("validation", ["train"]), ("test", ["train", "validation"])):
        theirs = [splits[other].families for other in others if other in splits]
        if name in splits and (ours := splits[name].families) is not None:
            seen = np.concatenate([np.zeros(0, int), *(x for x in theirs if x is not None)])
            splits[name] = dataclasses.replace(splits[name], copies=np.isin(ours, seen))
    return dataclasses.replace(dataset, splits=splits)


def with_seen_marked(test: Split, record: membership.Record) -> Split:
    """Also marks the images that are in a run's record, which covers the run's parent too."""
    is_seen = membership.among(membership.of_split(test), membership.seen(record))
    return dataclasses.replace(test, copies=_copies(test) | is_seen)


def warning_of(test: Split, has_parent: bool = False) -> str:
    """Empty if there is nothing to warn of."""
    if not (count := _copies(test).sum()):
        return ""
    also = ", or of those of the model that the run starts from" if has_parent else ""
    return (
        f"{count:,} of the {len(test):,} test images are copies of training or validation "
        f"images{also}. They flatter the test score."
    )


def families_of(dataset: Dataset) -> list[Family]:
    """Those of more than one image."""
    splits = dataset.splits
    members = collections.defaultdict[int, list[tuple[str, int]]](list)
    for name, split in splits.items():
        for number, family in enumerate([] if split.families is None else split.families.tolist()):
            members[family].append((name, number))

    def described(places: list[tuple[str, int]]) -> Family:
        first, *others = (splits[name].labels[number : number + 1] for name, number in places)
        differ = any(dataset.task.differ(first, other) for other in others)
        names = [splits[name].name_of(number, name) for name, number in places]
        return Family(names, [name for name, _ in places], differ)

    return [described(places) for places in members.values() if len(places) > 1]


def describe(dataset: Dataset) -> list[str]:
    """All but the copies in the test split, which deserve a warning."""

    def example(family: Family) -> str:
        other = next((n for n, x in enumerate(family.splits) if x != family.splits[0]), 1)
        return f"such as {family.names[0]} and {family.names[other]}"

    if not (families := families_of(dataset)):
        return []
    extra = sum(len(family.names) - 1 for family in families)
    apart = [family for family in families if len(set(family.splits)) > 1]
    kept = "" if apart else " Copies stay in one split."
    lines = [f"Found {counted(extra, 'copied image')}, {example((apart or families)[0])}.{kept}"]
    if (validation := dataset.splits.get("validation")) and (count := _copies(validation).sum()):
        lines.append(
            f"{count:,} of the {len(validation):,} validation images are copies of training images."
        )
    if mixed := [family for family in families if family.labels_differ]:
        lines.append(
            f"The copies of {counted(len(mixed), 'image')} have different labels, "
            f"{example(mixed[0])}."
        )
    return lines


def _as_pictures(images: LazyArrays) -> Rows:
    """Of one small size. A volume becomes a sheet of four slabs."""
    if images.ndim == 4 and isinstance(images, Rows):
        return images
    sides = (32, 32) if images.ndim == 4 else (4, 16, 16)
    small = [resized(image, sides) for image in images.each()]
    sheets = np.reshape(small, (len(images), *sides, images.usual_shape[-1]))
    if images.ndim > 4:
        sheets = rearrange(sheets, "n (down across) h w c -> n (down h) (across w) c", down=2)
    return Rows.of(sheets)


def _copies(split: Split) -> Bool[np.ndarray, " count"]:
    return np.zeros(len(split), bool) if split.copies is None else split.copies
