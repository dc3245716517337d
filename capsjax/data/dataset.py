"""Labelled images in memory, and their division into training, validation and test splits."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int, Shaped

from capsjax.errors import InputError

Images = Shaped[np.ndarray, "count height width channels"]

MAX_BYTES = 8 * 2**30
_TEST_FRACTION = 0.1
_FEWEST_TO_HOLD_OUT_FROM = 10


def require_room(size: int, source: object) -> None:
    """Refuses data that is too large to be held in memory, before it is read."""
    if size > MAX_BYTES:
        raise InputError(
            f"{source} takes {size / 2**30:.1f} GiB when decoded, and the limit is "
            f"{MAX_BYTES // 2**30} GiB. Use fewer or smaller images."
        )


class Split(NamedTuple):
    images: Images
    labels: Int[np.ndarray, " count"]

    def hold_out(self, fraction: float) -> tuple["Split", "Split"]:
        """The rest, and this fraction of each class. The choice is the same in every run."""
        # Unlike the newer generators, this one is promised never to change its stream.
        order = np.random.RandomState(0).permutation(len(self.labels))
        held = np.zeros(len(order), bool)
        for label in np.unique(self.labels):
            members = order[self.labels[order] == label]
            if fraction and len(members) >= _FEWEST_TO_HOLD_OUT_FROM:
                count = np.clip(round(fraction * len(members)), 1, len(members) - 1)
                held[members[:count]] = True
        rest = Split(self.images[~held], self.labels[~held])
        return rest, Split(self.images[held], self.labels[held])


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Splits named "train", "validation" and "test", any of which may be missing.

    Attributes:
        source: a name or an absolute path that loads this data again.
        notes: what was decided on the user's behalf, to be printed.
    """

    splits: dict[str, Split]
    class_names: tuple[str, ...]
    source: str
    notes: tuple[str, ...] = ()

    def with_test_split(self) -> Self:
        """The same data with a test split, taken from the others if there was none."""
        if "test" in self.splits:
            return self
        splits = dict(self.splits)
        if "validation" in splits:
            splits["test"] = splits.pop("validation")
            note = "There is no test split, so the validation split is the test set."
        else:
            splits["train"], splits["test"] = splits["train"].hold_out(_TEST_FRACTION)
            note = f"There is no test split, so {_TEST_FRACTION:.0%} of each class is held out."
            if not len(splits["test"].labels):
                raise InputError(f"{self.source} has too few images to spare a test set. Add one.")
        return dataclasses.replace(self, splits=splits, notes=(*self.notes, note))

    def for_training(self, validation_fraction: float) -> Self:
        """The same data with all three splits. The validation split may be empty."""
        if "train" not in self.splits:
            raise InputError(
                f"{self.source} has no training split. An .npz needs x_train, y_train."
            )
        trained = np.unique(self.splits["train"].labels)
        if len(trained) < 2:
            raise InputError(
                f"{self.source} has one class to train on. Training needs two or more."
            )
        for name, split in self.splits.items():
            if len(unseen := np.setdiff1d(split.labels, trained)):
                raise InputError(
                    f"Class {self.class_names[unseen[0]]!r} is in the {name} split of "
                    f"{self.source}, but has no training images. Add some, or remove the class."
                )
        data = self.with_test_split()
        splits, notes = dict(data.splits), data.notes
        if "validation" not in splits:
            splits["train"], splits["validation"] = splits["train"].hold_out(validation_fraction)
        if not len(splits["validation"].labels):
            notes += ("No images are held out for validation, so the last checkpoint is used.",)
        return dataclasses.replace(data, splits=splits, notes=notes)

    def test_split_for(self, class_names: Sequence[str]) -> Split:
        """The test split, with its labels renumbered for a model that knows these classes."""
        images, labels = self.with_test_split().splits["test"]
        known = {name: number for number, name in enumerate(class_names)}
        if not any(name.isdecimal() for name in known):
            known |= {str(number): number for number in range(len(class_names))}
        numbers = np.array([known.get(name, -1) for name in self.class_names])
        if len(unknown := labels[numbers[labels] < 0]):
            raise InputError(
                f"The model has no class {self.class_names[unknown[0]]!r}, which is in "
                f"{self.source}. Use data with the classes that it was trained on."
            )
        return Split(images, numbers[labels])

    def fingerprint(self) -> str:
        """A digest of the contents, the same wherever they are stored."""
        digest = hashlib.sha256()
        for name in sorted(self.splits):
            for array in self.splits[name]:
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
