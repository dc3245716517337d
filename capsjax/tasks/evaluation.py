"""How a model has done on some cases. Each task has its own kind, and callers need none of them."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int, Shaped

from capsjax.tasks.estimates import Mean, for_json
from capsjax.tasks.tables import Section, Table

if TYPE_CHECKING:
    from capsjax.tasks.task import Task

Result = dict[str, Any]


class Roster(NamedTuple):
    """The cases that were scored.

    Attributes:
        groups: a number that a case shares with its copies and with the others of its group.
        folds: the fold that tested it, from 1, or 0 without cross-validation.
        copies: whether the model has seen it, a copy of it, or another case of its group.
    """

    paths: Shaped[np.ndarray, " count"]
    groups: Int[np.ndarray, " count"]
    folds: Int[np.ndarray, " count"]
    copies: Bool[np.ndarray, " count"]


class Deciding(NamedTuple):
    """The measure by which runs are compared.

    Attributes:
        span: how far apart two cases may be in it.
        is_biased: it has no interval of its own. In a difference, the bias cancels.
    """

    name: str
    mean: Mean
    span: float = 1
    is_biased: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation(abc.ABC):
    """What `evaluate` returns. A subclass's fields are arrays with a row for each case.

    Attributes:
        with_copies: if cases were left out as seen, the same with those.
        sums: the fields whose rows are instead sums over many cases.
    """

    task: "Task"
    roster: Roster
    with_copies: "Evaluation | None" = dataclasses.field(default=None, kw_only=True)

    sums: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_arrays(cls, task: "Task", arrays: Mapping[str, np.ndarray]) -> Self:
        rest: dict[str, Any] = {name: x for name, x in arrays.items() if name not in Roster._fields}
        return cls(task, Roster(*(arrays[name] for name in Roster._fields)), **rest)

    def arrays(self) -> dict[str, np.ndarray]:
        own = {x.name: getattr(self, x.name) for x in dataclasses.fields(self)[3:]}
        return self.roster._asdict() | own

    @property
    def count(self) -> int:
        return len(self.roster.paths)

    @functools.cached_property
    def groups(self) -> Int[np.ndarray, " count"]:
        """Numbered from 0, in the order of their first cases."""
        _, firsts, groups = np.unique(self.roster.groups, return_index=True, return_inverse=True)
        return np.asarray(firsts.argsort().argsort()[groups])

    @property
    def group_count(self) -> int:
        return len(np.unique(self.roster.groups))

    @property
    def copies(self) -> int:
        """How many cases are seen, whether they were left out or not."""
        return int((self.with_copies or self).roster.copies.sum())

    @property
    def is_a_test(self) -> bool:
        return not self.roster.copies.any()

    @functools.cached_property
    def without_copies(self) -> Self:
        """The same for the unseen cases, if there are any. Every figure that leads is of this."""
        if self.is_a_test or self.roster.copies.all():
            return self
        kept = ~self.roster.copies
        arrays = {name: x if name in self.sums else x[kept] for name, x in self.arrays().items()}
        return dataclasses.replace(self.from_arrays(self.task, arrays), with_copies=self)

    @property
    @abc.abstractmethod
    def merit(self) -> float:
        """The measure that picks a checkpoint, which a common class must not sway.

        Higher is better. It is NaN if the cases hold nothing to find.
        """

    @property
    def headline(self) -> float:
        """The measure that people quote."""
        return self.merit

    @abc.abstractmethod
    def deciding(self) -> Deciding: ...

    def mean_accuracy(self) -> Mean | None:
        """None if the accuracy is not over the cases."""
        return None

    @abc.abstractmethod
    def measures(self, split: str) -> Result:
        """The few that every validation logs."""

    def result(self) -> Result:
        """What `result.json` holds of a test. Seen cases count only in keys that say so."""
        unseen = self.without_copies
        result = unseen.measures("test") | {"test_count": unseen.count} | unseen._more_of_a_result()
        if not unseen.is_a_test:
            result = dict.fromkeys(result) | {"test_count": 0}
        if self.copies:
            whole = self.with_copies or self
            others = whole.measures("test") | {"test_count": whole.count}
            result["test_copies"] = self.copies
            result |= {f"{key}_with_copies": value for key, value in others.items()}
        return result

    def _more_of_a_result(self) -> Result:
        return {}

    def named(self, names: Shaped[np.ndarray, " count"]) -> Self:
        """With these in place of the cases' paths."""
        return dataclasses.replace(self, roster=self.roster._replace(paths=names))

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


def named_for(split: str, measures: Mapping[str, float]) -> Result:
    return {f"{split}_{name}": for_json(value) for name, value in measures.items()}


def pooled(parts: Sequence[Evaluation]) -> Evaluation:
    """Those of folds, which share no group."""
    each = [part.arrays() for part in parts]
    arrays = {name: np.concatenate([x[name] for x in each]) for name in each[0]}
    pairs = np.column_stack([arrays["folds"], arrays["groups"]])
    arrays["groups"] = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
    return parts[0].from_arrays(parts[0].task, arrays)
