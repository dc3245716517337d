"""A row for each case: its files, labels or masks, group and split. Every layout ends here."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsjax.tasks.numbers import Told


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """A signal on one line of a table, or why that line is none."""

    line: int
    samples: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    fault: str = ""


class Entry(NamedTuple):
    """One image, with the files of its `other_channels`, and those that mark what is `within`.

    Attributes:
        structures: if each mask shows one, its name.
        targets: in a regression, the text of each value, in place of `labels`.
        row: the case itself, if its file holds many.
    """

    path: Path
    labels: tuple[str, ...] = ()
    masks: tuple[Path, ...] = ()
    split: str = "train"
    group: str | None = None
    other_channels: tuple[Path, ...] = ()
    within: tuple[Path, ...] = ()
    structures: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    row: Row | None = None

    @property
    def name(self) -> str:
        return f"{self.path}:{self.row.line}" if self.row else str(self.path)

    @property
    def channels(self) -> tuple[Path, ...]:
        return (self.path, *self.other_channels)

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.channels, *self.masks, *self.within)


class Declared(NamedTuple):
    """What a data set says of itself, by its files' names or in a `dataset.json`.

    Attributes:
        names: those of the masks' values.
        regions: what is to be measured, by name, if some of that is made of several values.
        contrasts: if a case has a file for each channel, their names.
    """

    names: Mapping[int, str] = {}
    void: tuple[int, ...] = ()
    modality: str = ""
    contrasts: tuple[str, ...] = ()
    regions: Mapping[str, Sequence[int]] = {}


class Index(NamedTuple):
    """The entries, with an `account` of what was used as what, and `notes` on any doubt.

    Attributes:
        faults: the files that lack a partner. They are named with those that cannot be read.
        classes_in: if the cases have both masks and classes, the `--label` that finds those.
        identities: for a column of patients or the like, by its heading, the value of each image.
        sources: the lists and other such files that it was made from.
        grouped_by: if the groups are a guess, what they go by.
        labels_in: the `--label` that finds the labels.
        target_names: those of the entries' `targets`.
        told: what the files say that their labels are.
    """

    entries: list[Entry]
    account: list[str]
    notes: list[str]
    faults: tuple[str, ...] = ()
    declared: Declared = Declared()
    classes_in: str = ""
    identities: Mapping[str, Mapping[Path, str]] = {}
    grouped_by: str = ""
    sources: tuple[Path, ...] = ()
    labels_in: str = "folder"
    target_names: tuple[str, ...] = ()
    told: Told = Told.NOTHING
