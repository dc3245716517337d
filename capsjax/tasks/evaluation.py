"""How a model has done on some cases. Each task has its own kind, and callers need none of them."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int, Shaped

from capsjax.tasks.estimates import Resampled
from capsjax.tasks.tables import Section, Table

if TYPE_CHECKING:
    from capsjax.tasks.task import Task

Result = dict[str, Any]


class Roster(NamedTuple):
    """The cases that were scored.

    Attributes:
        groups: a number that a case shares with its copies and with the others of its group.
        folds: the fold that tested it, from 1, or 0 without cross-validation.
        copies: whether it is a copy of a case that the model has seen.
    """

    paths: Shaped[np.ndarray, " count"]
    groups: Int[np.ndarray, " count"]
    folds: Int[np.ndarray, " count"]
    copies: Bool[np.ndarray, " count"]


class Deciding(NamedTuple):
    """The measure by which runs are compared. No interval is narrower than its `resolution`."""

    name: str
    value: float
    resampled: Resampled
    resolution: float = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation(abc.ABC):
    """What `evaluate` returns. A subclass's fields are arrays with a row for each case.

    Attributes:
        sums: the fields whose rows are instead sums over many cases.
    """

    task: "Task"
    roster: Roster

    sums: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_arrays(cls, task: "Task", arrays: Mapping[str, np.ndarray]) -> Self:
        rest = {name: x for name, x in arrays.items() if name not in Roster._fields}
        return cls(task, Roster(*(arrays[name] for name in Roster._fields)), **rest)

    def arrays(self) -> dict[str, np.ndarray]:
        own = {x.name: getattr(self, x.name) for x in dataclasses.fields(self)[2:]}
        return self.roster._asdict() | own

    @property
    def count(self) -> int:
        return len(self.roster.paths)

    @property
    def group_count(self) -> int:
        return len(np.unique(self.roster.groups))

    @property
    def copies(self) -> int:
        """How many cases are copies of ones that the model has seen."""
        return int(self.roster.copies.sum())

    @functools.cached_property
    def without_copies(self) -> Self | None:
        """The same for the other cases, if there are both kinds."""
        if self.copies in (0, self.count):
            return None
        kept = ~self.roster.copies
        arrays = {name: x if name in self.sums else x[kept] for name, x in self.arrays().items()}
        return self.from_arrays(self.task, arrays)

    @property
    @abc.abstractmethod
    def accuracy(self) -> float: ...

    @property
    @abc.abstractmethod
    def merit(self) -> float:
        """The measure that picks a checkpoint, which a common class must not sway."""

    @property
    def headline(self) -> float:
        """The measure that people quote."""
        return self.merit

    @abc.abstractmethod
    def deciding(self) -> Deciding: ...

    def resampled_accuracy(self) -> tuple[float, Resampled | None]:
        return self.accuracy, None

    def measures(self, split: str) -> dict[str, float]:
        measures = {"accuracy": self.accuracy, self.task.merit_name: self.merit}
        return {f"{split}_{name}": value for name, value in measures.items()}

    def result(self) -> Result:
        """What `result.json` holds of a test."""
        result: Result = self.measures("test") | {"test_count": self.count}
        if self.copies:
            others = self.without_copies.measures("test") if self.without_copies else {}
            result["test_copies"] = self.copies
            result |= {f"{key}_without_copies": value for key, value in others.items()}
        return result

    def details(self) -> Result:
        """What the JSON of `evaluate` holds besides."""
        return {}

    @abc.abstractmethod
    def sections(self) -> list[Section]:
        """Its tables, for the terminal and the report."""

    def count_tables(self) -> list[Table]:
        """For the terminal, where there are no figures."""
        return []

    @abc.abstractmethod
    def summary(self) -> str:
        """One sentence, which follows a word such as "Test"."""

    @abc.abstractmethod
    def findings(self) -> Iterator[str]:
        """What a reader should know first, in plain words."""

    @abc.abstractmethod
    def listing(self) -> tuple[list[str], Iterable[list[Any]]]:
        """The headings and the lines of a CSV file of all cases."""


def pooled(parts: Sequence[Evaluation]) -> Evaluation:
    """Those of folds, which share no group."""
    each = [part.arrays() for part in parts]
    arrays = {name: np.concatenate([x[name] for x in each]) for name in each[0]}
    pairs = np.column_stack([arrays["folds"], arrays["groups"]])
    arrays["groups"] = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
    return parts[0].from_arrays(parts[0].task, arrays)
