"""Keeping copies of an image in one split, and marking those that are in two."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import membership
from capsjax.data.split.copies import find_families
from capsjax.data.split.seen import Seen
from capsjax.data.split.sketches import sketches_of
from capsjax.messages import counted
from capsjax.rows import Rows

IF_NOT_THE_SAME = "If groups of one name are not the same, pass --group=none."


class Family(NamedTuple):
    """Copies of one image, with their splits. If any labels differ, those of the first two do."""

    names: list[str]
    splits: list[str]
    labels_differ: bool


def with_families(dataset: Dataset) -> Dataset:
    """A standard data set is split without regard to copies."""
    if dataset.is_standard or all(split.families is not None for split in dataset.splits.values()):
        return dataset
    splits = dict(sorted(membership.with_digests(dataset).splits.items()))
    sketches = [sketches_of(split.images) for split in splits.values()]
    found = np.split(find_families(np.concatenate(sketches)), np.cumsum(list(map(len, sketches))))
    for name, own, families in zip(list(splits), sketches, found, strict=False):
        splits[name] = dataclasses.replace(splits[name], sketches=Rows.of(own), families=families)
    return dataclasses.replace(dataset, splits={name: splits[name] for name in dataset.splits})


def with_copies_marked(dataset: Dataset) -> Dataset:
    """Marks the held-out cases that the others give away. A standard data set keeps them all."""
    if dataset.is_standard:
        return dataset
    marked = {
        name: Seen.in_splits(dataset, *others).marked(dataset.splits[name])
        for name, others in (("validation", ["train"]), ("test", ["train", "validation"]))
    }
    return dataclasses.replace(dataset, splits=dataset.splits | marked)


def warning_of(test: Split, has_parent: bool = False) -> str:
    """Empty if there is nothing to warn of."""
    if not (copies := _copies(test)).any():
        return ""
    also = ", or of those of the model that the run starts from" if has_parent else ""
    cure = ""
    if test.groups is not None:
        also, cure = f"{also}, or share a group with one", f" {IF_NOT_THE_SAME}"
    first = test.name_of(int(copies.argmax()), "test")
    outcome = "So there is no test score" if copies.all() else "The test score leaves them out"
    cases = test.kind.cases
    return (
        f"{copies.sum():,} of the {len(test):,} test {cases} are copies of training or validation "
        f"{cases}{also}. The first is {first}. {outcome}.{cure}"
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
        odd = next((n for n, x in enumerate(others, 1) if dataset.task.differ(first, x)), 0)
        if odd:
            places.insert(1, places.pop(odd))
        names = [splits[name].name_of(number, name) for name, number in places]
        return Family(names, [name for name, _ in places], odd > 0)

    return [described(places) for places in members.values() if len(places) > 1]


def describe(dataset: Dataset) -> list[str]:
    """All but the copies in the test split, which deserve a warning."""
    lines, families, one = [], families_of(dataset), dataset.kind.cases.removesuffix("s")
    if families:
        extra = sum(len(family.names) - 1 for family in families)
        apart = [family for family in families if len(set(family.splits)) > 1]
        names, splits, _ = (apart or families)[0]
        other = next((n for n, x in enumerate(splits) if x != splits[0]), 1)
        lines.append(
            f"Found {counted(extra, f'copied {one}')}, such as {names[0]} and {names[other]}."
            + ("" if apart else " Copies stay in one split.")
        )
    if (validation := dataset.splits.get("validation")) and (count := _copies(validation).sum()):
        lines.append(
            f"{count:,} of the {len(validation):,} validation {one}s are copies of training "
            f"{one}s, or share a group with one. Validation leaves them out."
        )
    if mixed := [family.names for family in families if family.labels_differ]:
        lines.append(
            f"The copies of {counted(len(mixed), one)} have different labels, such as "
            f"{mixed[0][0]} and {mixed[0][1]}."
        )
    return lines


def _copies(split: Split) -> Bool[np.ndarray, " count"]:
    return np.zeros(len(split), bool) if split.copies is None else split.copies
