"""Going through a layout's entries, and setting aside those that cannot be read."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from capsjax.data import pictures
from capsjax.data.cache import Facts
from capsjax.data.readers.reading import Entry, Layout
from capsjax.errors import InputError, Unreadable
from capsjax.messages import hides_bars

T = TypeVar("T")


class Rounds:
    """An entry that fails in one round is left out of the later ones."""

    def __init__(self, layout: Layout, skip_unreadable: bool) -> None:
        self._entries, self._may_skip = layout.entries, skip_unreadable
        self._kept, self._failures = dict(enumerate(layout.entries)), list(layout.faults)

    def each(self, work: str, read: Callable[[Entry], T]) -> Iterator[T]:
        entries = list(self._kept.items())
        for number, entry in tqdm(entries, work, unit=" files", disable=hides_bars(), leave=False):
            try:
                yield read(entry)
            except Unreadable as error:
                self._failures.append(str(error))
                del self._kept[number]
        if not self._kept:
            raise pictures.unreadable_error(self._failures)

    def require_no_failures(self) -> None:
        if self._failures and not self._may_skip:
            raise pictures.unreadable_error(sorted(self._failures))

    def finish(self, notes: list[str], sides: Mapping[Path, Sequence[int]]) -> Facts:
        """`sides` are those of each entry's file."""
        self.require_no_failures()
        left = {label for entry in self._kept.values() for label in entry.labels}
        if lost := sorted({label for entry in self._entries for label in entry.labels} - left):
            raise InputError(
                f"Class {lost[0]!r} has no readable image. Add some, or remove the class."
            )
        skipped = [f"Skipped {reason}" for reason in sorted(self._failures)]
        kept = [tuple(sides[entry.path]) for entry in self._kept.values()]
        sizes = [(*x, count) for x, count in collections.Counter(kept).most_common()]
        return {"kept": list(self._kept), "notes": notes + skipped, "sizes": sizes}
