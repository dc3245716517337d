"""Going through the cases of an index, and setting aside those that cannot be read."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from tqdm import tqdm

from capsjax.data.formats import pictures
from capsjax.data.index import Entry, Index
from capsjax.data.read.case import CaseFiles, CaseFormat
from capsjax.errors import Unreadable
from capsjax.messages import hides_bars

T = TypeVar("T")
Files = TypeVar("Files", bound=CaseFiles)


class Rounds(Generic[Files]):
    """The first round opens each case. One that fails in any round is left out of the later ones.

    Attributes:
        kept: the files of each case that is left, by its number in the index.
    """

    def __init__(
        self, index: Index, kind: Callable[[Entry], Files], may_skip: bool, cases: str = "images"
    ) -> None:
        self._cases = cases
        self._may_skip, self._failures = may_skip, list(index.faults)
        self.kept: dict[int, Any] = dict(enumerate(index.entries))
        opened = list(self.each("Opening", kind))  # type: ignore[arg-type]
        self.kept = dict(zip(self.kept, opened, strict=True))

    @property
    def files(self) -> list[Files]:
        return list(self.kept.values())

    @property
    def skipped(self) -> list[str]:
        return [f"Skipped {reason}" for reason in sorted(self._failures)]

    def each(self, work: str, read: Callable[[Files], T]) -> Iterator[T]:
        cases = list(self.kept.items())
        for number, files in tqdm(cases, work, unit=" cases", disable=hides_bars(), leave=False):
            try:
                yield read(files)
            except Unreadable as error:
                self._failures.append(str(error))
                del self.kept[number]
        if not self.kept:
            raise pictures.unreadable_error(self._failures, True, self._cases)

    def require_fit(self, form: CaseFormat) -> None:
        """Names what the headers show, before any work that takes long."""
        list(self.each("Checking", lambda files: files.require_fit(form)))
        self.require_no_failures()

    def require_no_failures(self) -> None:
        if self._failures and not self._may_skip:
            raise pictures.unreadable_error(sorted(self._failures), cases=self._cases)
