"""Labelled images, and their division into training, validation and test splits."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt64

from capsjax.data import holdout
from capsjax.data.names import plain
from capsjax.data.pictures import Decoding
from capsjax.errors import InputError
from capsjax.rows import Rows
from capsjax.tasks.task import Task

_TEST_FRACTION = 0.1
_FEWEST_TO_CHOOSE_BY, _MOST_FOR_VALIDATION = 100, 0.15


class Scanning(NamedTuple):
    """How volumes were read from NIfTI or DICOM files. All is empty for other data.

    Attributes:
        modalities: for each channel, "CT" or "MR".
        contrasts: if a case has a file for each channel, what their names end in.
        spacing: the one to which all volumes were brought, if they were.
    """

    modalities: tuple[str, ...] = ()
    contrasts: tuple[str, ...] = ()
    spacing: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True)
class Split:
    """Images and their labels.

    Attributes:
        groups: the patient, or the like, whose images must stay in one split.
        files: a digest of each image's file, if it has one.
        role: what the images are to the model that scores them: "test", or else "training" or
            "validation" if it has seen some of them.
        paths: those of the images' files, from the data's folder down.
        families: a number for each image, which it shares with its copies in all splits.
        copies: which images are copies of ones that the model that scores them has seen.
        folds: in a cross-validation, the fold of each image, from 1.
        spacings: the size of each scan's voxels, in millimetres.
    """

    images: Rows
    labels: np.ndarray | Rows
    groups: Shaped[np.ndarray, " count"] | None = None
    files: UInt64[np.ndarray, " count"] | None = None
    role: str = "test"
    paths: Shaped[np.ndarray, " count"] | None = None
    families: Int[np.ndarray, " count"] | None = None
    copies: Bool[np.ndarray, " count"] | None = None
    folds: Int[np.ndarray, " count"] | None = None
    spacings: Float[np.ndarray, "count axes"] | None = None

    def __len__(self) -> int:
        return len(self.images)

    @property
    def clusters(self) -> Int[np.ndarray, " count"]:
        """The same number for images that are not independent, as a group's or as copies."""
        alone = np.arange(len(self))
        groups, families = (alone if x is None else x for x in (self.groups, self.families))
        return holdout.linked(groups, families)

    @property
    def pixel_sizes(self) -> Float[np.ndarray, "count axes"]:
        """The spacings, or ones for data that has no unit."""
        shape = len(self), self.images.ndim - 2
        return np.ones(shape) if self.spacings is None else self.spacings

    def name_of(self, number: int, split_name: str) -> str:
        """An image's path or, if it has no file, its place in the arrays."""
        return f"{split_name}[{number}]" if self.paths is None else str(self.paths[number])

    def take(self, numbers: Int[np.ndarray, " count"]) -> "Split":
        rows = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray | Rows)}
        taken: dict[str, Any] = {name: x.take(numbers, 0) for name, x in rows.items()}
        return dataclasses.replace(self, **taken)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Splits named "train", "validation" and "test", any of which may be missing.

    Attributes:
        task: what the labels mean.
        source: a name or an absolute path that loads this data again.
        notes: what was decided on the user's behalf, to be printed.
        resizes: images were brought to one size, so those to predict may be too.
        decoding: how it was read, if it comes from a user's files.
        account: which files, columns and arrays were used as what.
        sizes: the sides that its files have, with their number, commonest first.
        said: the user's `images`, `masks` and `label`, in a form that holds in any folder.
        is_standard: it is generated or published, and so is split without regard to copies.
        mask_values: for structures, the value that marks each class in the user's masks.
    """

    splits: dict[str, Split]
    task: Task
    class_names: tuple[str, ...]
    source: str
    notes: tuple[str, ...] = ()
    resizes: bool = False
    decoding: Decoding | None = None
    account: tuple[str, ...] = ()
    sizes: tuple[tuple[int, ...], ...] = ()
    said: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_standard: bool = False
    mask_values: tuple[int, ...] = ()
    scanning: Scanning = Scanning()

    @property
    def axes(self) -> int:
        """2 for images, and 3 for volumes."""
        return next(iter(self.splits.values())).images.ndim - 2

    @property
    def has_one_shape(self) -> bool:
        """Whether one model can take all the splits."""
        shapes = {split.images.shape[1:] for split in self.splits.values()}
        return len({(len(x), x[-1]) for x in shapes} if self.task.is_patched else shapes) == 1

    def class_counts(self, split: str) -> Int[np.ndarray, " classes"]:
        """The images, or for masks the pixels, of each class."""
        return self.task.class_counts(self.splits[split].labels, len(self.class_names))

    def with_test_split(self) -> Self:
        """The same data with a test split, taken from the others if there was none."""
        if "test" in self.splits:
            return self
        splits = dict(self.splits)
        if "validation" in splits:
            splits["test"] = splits.pop("validation")
            note = "There is no test split, so the validation split is the test set."
        else:
            splits["train"], splits["test"] = self._hold_out(splits["train"], _TEST_FRACTION)
            kind = "images" if splits["test"].groups is None else "whole groups"
            whole = "the data" if self.task.is_patched else "each class"
            note = f"{_TEST_FRACTION:.0%} of {whole} is held out as a test set, as {kind}."
            if not splits["test"]:
                raise InputError(f"{self.source} has too few {kind} to spare a test set. Add one.")
        return dataclasses.replace(self, splits=splits, notes=(*self.notes, note))

    def for_training(self, validation_fraction: float, may_grow: bool = False) -> Self:
        """The same data with all three splits. The validation split may be empty."""
        self.require_trainable()
        data = self.with_test_split()
        splits, notes = dict(data.splits), data.notes
        if "validation" not in splits:
            if may_grow:
                enough = min(_FEWEST_TO_CHOOSE_BY / len(splits["train"]), _MOST_FOR_VALIDATION)
                validation_fraction = max(validation_fraction, enough)
            rest, held = self._hold_out(splits["train"], validation_fraction)
            splits |= {"train": rest, "validation": held}
        if not splits["validation"]:
            notes += ("No images are held out for validation, so the last checkpoint is used.",)
        return dataclasses.replace(data, splits=splits, notes=notes)

    def split_for(self, name: str, class_names: Sequence[str], task: Task) -> Split:
        """A split, with its labels renumbered for a model that knows these classes."""
        split = self.splits[name]
        if not task.takes_labels_of(self.task):
            raise InputError(
                f"The model was trained for {task.name}, and {self.source} has {self.task.name}."
            )
        if task is self.task and (task.has_fixed_classes or tuple(class_names) == self.class_names):
            return split
        known = {plain(name): number for number, name in enumerate(class_names)}
        if not any(name.isdecimal() for name in known):
            known |= {str(number): number for number in range(len(class_names))}
        exact = {name: number for number, name in enumerate(class_names)}
        numbers = np.array([exact.get(x, known.get(plain(x), -1)) for x in self.class_names])
        if (unknown := (numbers < 0) & (self.class_counts(name) > 0)).any():
            raise InputError(
                f"The model has no class {self.class_names[unknown.argmax()]!r}, which is in "
                f"{self.source}. Use data with the classes that it was trained on."
            )
        labels = task.renumbered(split.labels, self.task, numbers, len(class_names))
        return dataclasses.replace(split, labels=labels)

    def fingerprint(self) -> str:
        """A digest of the contents, the same wherever they are stored."""
        digest = hashlib.sha256()
        for name, split in sorted(self.splits.items()):
            groups = (
                [] if split.groups is None else [np.unique(split.groups, return_inverse=True)[1]]
            )
            spacings = [] if split.spacings is None else [split.spacings]
            for array in (split.images, split.labels, *groups, *spacings):
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                for chunk in array.chunks() if isinstance(array, Rows) else [array]:
                    digest.update(np.ascontiguousarray(chunk).data)
        return digest.hexdigest()

    def _hold_out(self, split: Split, fraction: float) -> tuple[Split, Split]:
        """The rest, and about this fraction of each class."""
        held = holdout.choose(
            self.task.strata(split.labels), split.groups, split.families, fraction
        )
        return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))

    def require_trainable(self) -> None:
        if "train" not in self.splits:
            raise InputError(
                f"{self.source} has no training split, such as a folder train or arrays x_train."
            )
        train, trained = self.splits["train"], self.class_counts("train") > 0
        if trained.sum() < 2:
            raise InputError(
                f"{self.source} has one class to train on. Training needs two or more."
            )
        for name, split in self.splits.items():
            if (unseen := (self.class_counts(name) > 0) & ~trained).any():
                raise InputError(
                    f"Class {self.class_names[unseen.argmax()]!r} is in the {name} split of "
                    f"{self.source}, but has no training images. Add some, or remove the class."
                )
            if split is train or split.groups is None or train.groups is None:
                continue
            if len(shared := np.intersect1d(split.groups, train.groups)):
                raise InputError(
                    f"Group {str(shared[0])!r} is in both the train and the {name} split of "
                    f"{self.source}. Move it to one, or ignore groups with --group=none."
                )
