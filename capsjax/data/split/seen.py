"""What a model has seen, and so which cases cannot test it."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt64

from capsjax.data import digests
from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import membership, sketches
from capsjax.data.split.copies import find_families
from capsjax.data.split.sketches import Sketches


class Seen(NamedTuple):
    """The cases that shaped the weights or chose the checkpoint.

    Attributes:
        digests: of their pixels and their files, by which an equal case is known.
        sketches: by which one is known that was saved again. Empty if copies are not looked for.
        groups: digests of their groups' names.
    """

    digests: UInt64[np.ndarray, " digests"] = np.zeros(0, np.uint64)
    sketches: Sketches = sketches.NONE
    groups: UInt64[np.ndarray, " groups"] = np.zeros(0, np.uint64)

    @classmethod
    def of(cls, split: Split, with_groups: bool) -> "Seen":
        return cls(
            membership.of_split(split).ravel(),
            sketches.NONE if split.sketches is None else np.asarray(split.sketches),
            np.unique(_group_digests(split)) if with_groups else cls().groups,
        )

    @classmethod
    def in_splits(cls, dataset: Dataset, *names: str) -> "Seen":
        """Without groups if no two cases share one, as their names may then be mere numbers."""
        return cls.joined(cls.of(dataset.splits[x], dataset.is_grouped) for x in names)

    @classmethod
    def joined(cls, parts: Iterable["Seen"]) -> "Seen":
        return cls(*map(np.concatenate, zip(cls(), *parts, strict=True)))

    @classmethod
    def inherited_in(cls, record: membership.Record) -> "Seen":
        """What a record knows of the run's parent, if it has one."""
        return cls(record["inherited"].ravel()) if "inherited" in record else cls()

    def for_a_child(self) -> "Seen":
        """A model is often fine-tuned on other patients, who may be numbered alike."""
        return Seen(self.digests, self.sketches)

    def marked(self, split: Split) -> Split:
        """With its `copies`. A copy also gives away the rest of its own group."""
        if not split:
            return dataclasses.replace(split, copies=np.zeros(0, bool))
        copies = membership.among(membership.of_split(split), self.digests)
        is_filled = np.zeros(len(split), bool)
        if len(self.sketches):
            own = split.sketches
            ours = sketches.sketches_of(split.images) if own is None else np.asarray(own)
            is_filled[:] = ours.any(1)  # Any two patients may each have a blank slice.
            families = find_families(np.concatenate([self.sketches, ours]))
            copies |= np.isin(families[-len(split) :], families[: -len(split)])
        if split.groups is not None:
            groups, gives_away = _group_digests(split), copies & is_filled
            copies |= np.isin(groups, np.concatenate([self.groups, groups[gives_away]]))
        return dataclasses.replace(split, copies=copies)


def _group_digests(split: Split) -> UInt64[np.ndarray, " count"]:
    names = () if split.groups is None else split.groups.astype(str)
    return np.fromiter(map(digests.of_text, names), np.uint64)
