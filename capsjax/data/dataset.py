"""Labelled cases, in splits."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt64

from capsjax.data.kinds import KINDS, Kind
from capsjax.data.links import linked
from capsjax.rows import LazyArrays, Rows
from capsjax.tasks.evaluation import Roster
from capsjax.tasks.task import Labels, Task, Truth


class Scanning(NamedTuple):
    """How scans were read from their files. All is empty for other data.

    Attributes:
        modalities: for each channel, "CT", "MR" or "RAW".
        contrasts: if a case has a file for each channel, their names.
        spacing: the one to which all volumes were brought, if they were. Sound has the seconds
            between its samples.
        window: for CT images, the Hounsfield units that get most of the greys.
        is_plain: headers count as they stand, with no padding or window, as a model of format 7
            or less has learned them.
    """

    modalities: tuple[str, ...] = ()
    contrasts: tuple[str, ...] = ()
    spacing: tuple[float, ...] = ()
    window: tuple[float, ...] = ()
    is_plain: bool = False


@dataclasses.dataclass(frozen=True)
class Split:
    """Images and their labels.

    Attributes:
        groups: the patient, or the like, whose images must stay in one split.
        entries: each case's row of the index, if it has files.
        files: a digest of those.
        digests: by which a run knows each case, once `membership` has worked them out.
        role: what the images are to the model that scores them: "test", or else "training" or
            "validation" if it has seen some of them.
        paths: those of the images' files, from the data's folder down.
        sketches: by which copies are known, if they are looked for.
        families: a number for each image, which it shares with its copies in all splits.
        copies: which images the model that scores them has seen, as copies or by their group.
        with_copies: if those have been left out, the same split with them.
        folds: in a cross-validation, the fold of each image, from 1.
        spacings: the size of each scan's voxels, in millimetres.
    """

    images: LazyArrays
    labels: Labels
    groups: Shaped[np.ndarray, " count"] | None = None
    files: UInt64[np.ndarray, " count"] | None = None
    role: str = "test"
    paths: Shaped[np.ndarray, " count"] | None = None
    families: Int[np.ndarray, " count"] | None = None
    copies: Bool[np.ndarray, " count"] | None = None
    folds: Int[np.ndarray, " count"] | None = None
    spacings: Float[np.ndarray, "count axes"] | None = None
    entries: Shaped[np.ndarray, " count"] | None = None
    digests: UInt64[np.ndarray, "count kinds"] | None = None
    sketches: LazyArrays | None = None
    with_copies: "Split | None" = None

    def __len__(self) -> int:
        return len(self.images)

    @property
    def kind(self) -> Kind:
        return KINDS[self.images.ndim - 2]

    @property
    def clusters(self) -> Int[np.ndarray, " count"]:
        """Cases that share a group, or are copies, are not independent, and get one number."""
        alone = np.arange(len(self))
        return linked(*(alone if x is None else x for x in (self.groups, self.families)))

    @functools.cached_property
    def truth(self) -> Truth:
        count = len(self)
        roster = Roster(
            np.array([self.name_of(number, self.role) for number in range(count)], str),
            self.clusters,
            np.zeros(count, int) if self.folds is None else self.folds,
            np.zeros(count, bool) if self.copies is None else self.copies,
        )
        return Truth(self.labels, roster, self.spacings)

    @property
    def pixel_sizes(self) -> Float[np.ndarray, "count axes"]:
        """The spacings, or ones for data that has no unit."""
        shape = len(self), self.images.ndim - 2
        return np.ones(shape) if self.spacings is None else self.spacings

    def name_of(self, number: int, split_name: str) -> str:
        """An image's path or, if it has no file, its place in the arrays."""
        return f"{split_name}[{number}]" if self.paths is None else str(self.paths[number])

    def take(self, numbers: Int[np.ndarray, " count"]) -> "Split":
        rows = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray | LazyArrays)}
        taken: dict[str, Any] = {name: x.take(numbers, 0) for name, x in rows.items()}
        return dataclasses.replace(self, with_copies=None, **taken)

    def without_copies(self) -> "Split":
        if self.copies is None or not self.copies.any():
            return self
        return dataclasses.replace(self.take(np.flatnonzero(~self.copies)), with_copies=self)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Splits named "train", "validation" and "test", any of which may be missing.

    Attributes:
        task: what the labels mean.
        source: a name or an absolute path that loads this data again.
        notes: what was decided on the user's behalf, to be printed.
        resizes: images were brought to one size, so those to predict may be too.
        account: which files, columns and arrays were used as what.
        sizes: the sides that its files have, with their number, commonest first.
        selectors: the user's `images`, `masks` and `label`, in a form that holds in any folder.
        is_standard: it is generated or published, and so is split without regard to copies.
        grouped_by: if the groups are a guess, what they go by.
    """

    splits: dict[str, Split]
    task: Task
    source: str
    notes: tuple[str, ...] = ()
    resizes: bool = False
    account: tuple[str, ...] = ()
    sizes: tuple[tuple[int, ...], ...] = ()
    selectors: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_standard: bool = False
    scanning: Scanning = Scanning()
    grouped_by: str = ""

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.task.class_names

    @property
    def some_images(self) -> LazyArrays:
        return next(iter(self.splits.values())).images

    @property
    def groups(self) -> Shaped[np.ndarray, " count"]:
        """Those of all the cases that have one."""
        each = (x.groups.astype(str) for x in self.splits.values() if x.groups is not None)
        return np.concatenate([np.zeros(0, str), *each])

    @functools.cached_property
    def is_grouped(self) -> bool:
        """Whether any two cases share a group."""
        return len(np.unique(groups := self.groups)) < len(groups)

    @property
    def axes(self) -> int:
        return self.some_images.ndim - 2

    @property
    def kind(self) -> Kind:
        return KINDS[self.axes]

    @property
    def recipe(self) -> str:
        """The config that trains it if the user names none."""
        return self.kind.recipe or self.task.recipe

    @property
    def has_one_shape(self) -> bool:
        """Whether one model can take all the splits."""
        return len({split.images.common_shape for split in self.splits.values()}) == 1

    def with_each_split(self, change: Callable[[Split], Split]) -> Self:
        return dataclasses.replace(
            self, splits={name: change(x) for name, x in self.splits.items()}
        )

    def without_groups(self) -> Self:
        return self.with_each_split(lambda split: dataclasses.replace(split, groups=None))

    def class_counts(self, split: str) -> Int[np.ndarray, " classes"]:
        """The images, or for masks the pixels, of each class."""
        return self.task.class_counts(self.splits[split].labels)

    def labelled_for(self, task: Task, split: Split) -> Split:
        """Some of this data, with its labels renumbered for a model of this task."""
        return dataclasses.replace(
            split, labels=task.labels_from(self.task, split.labels, self.source)
        )

    def fingerprint(self, with_pixels: bool = True) -> str:
        """A digest of the contents, the same wherever they are stored. Runs store it.

        Groups that are a guess are left out, so that a better guess does not make it other data.
        """
        digest = hashlib.sha256(b"" if with_pixels else ascii(self.scanning.modalities).encode())
        for name, split in sorted(self.splits.items()):
            groups = None
            if split.groups is not None and not self.grouped_by:
                groups = np.unique(split.groups, return_inverse=True)[1]
            images = split.images if with_pixels else None
            for array in (
                x for x in (images, split.labels, groups, split.spacings) if x is not None
            ):
                rows = array if isinstance(array, LazyArrays) else Rows.of(array)
                digest.update(f"{name} {rows.dtype} {(len(rows), *rows.usual_shape)}".encode())
                for chunk in rows.chunks():
                    digest.update(np.ascontiguousarray(chunk).data)
        return digest.hexdigest()
