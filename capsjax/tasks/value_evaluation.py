"""How far a regression's predictions are from the truth, in the user's own units."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from capsjax.messages import abridged, counted
from capsjax.tasks.estimates import Estimate, Mean, for_json, mean_of
from capsjax.tasks.evaluation import Deciding, Evaluation, Result, named_for
from capsjax.tasks.scales import ERROR
from capsjax.tasks.tables import Cell, Section, Table, cells, heading_of

if TYPE_CHECKING:
    from capsjax.tasks.values import Values

ByCase = Float[np.ndarray, "count targets"]

_MEASURES = ("mae", "rmse", "r2")
_CASES_SHOWN, _TARGETS_NAMED = 5, 10
_HOW_TO_READ = (
    "MAE is the mean absolute error, and RMSE the root of the mean squared one. R² is the share of "
    "the variance that is explained. The baseline always predicts the mean of the training cases. "
    "In brackets are 95% intervals."
)


class OneTarget(NamedTuple):
    """The truth is NaN where it is missing."""

    predicted: Float[np.ndarray, " count"]
    truth: Float[np.ndarray, " count"]
    groups: Int[np.ndarray, " count"]

    def mean_error(self, power: int = 1) -> Mean:
        errors = abs(self.predicted - self.truth) ** power
        return Mean.of(np.nan_to_num(errors), np.isfinite(self.truth), self.groups)

    def measures(self) -> dict[str, Estimate]:
        rmse = Estimate(*np.sqrt(ERROR.estimate(self.mean_error(2), 2)).tolist())
        return {"mae": ERROR.estimate(self.mean_error()), "rmse": rmse, "r2": self._r2()}

    def _r2(self) -> Estimate:
        """Its interval is the jackknife's, for the logarithm of the share that is not explained."""
        left = self.mean_error(2)
        whole = self._replace(predicted=mean_of(self.truth, 0)).mean_error(2)
        if not whole.value > 0:
            return Estimate(np.nan)
        ratio, is_there = left.value / whole.value, left.shares > 0
        rests = np.array([x.value - x.totals[is_there] for x in (left, whole)])
        if (count := is_there.sum()) < 3 or not (rests > 0).all():
            return Estimate(1 - ratio)
        deviation = np.log(rests[0] / rests[1]).std() * (count - 1) ** 0.5
        with np.errstate(over="ignore"):
            # Squares have long tails, so half the degrees of freedom are counted.
            reach = np.exp(special.stdtrit((count - 1) / 2, 0.975) * deviation).clip(max=1e12)
        return Estimate(1 - ratio, float(1 - ratio * reach), float(1 - ratio / reach))


@dataclasses.dataclass(frozen=True, eq=False)
class ValueEvaluation(Evaluation):
    """`mae`, `rmse` and `r2` are means over the targets.

    Attributes:
        scores: the predictions.
        means: those of the training cases of the model that made each.
    """

    task: "Values"
    scores: ByCase
    labels: ByCase
    means: ByCase

    @property
    def mae(self) -> float:
        return self._overall("mae")

    @property
    def rmse(self) -> float:
        return self._overall("rmse")

    @property
    def r2(self) -> float:
        return self._overall("r2")

    @functools.cached_property
    def estimates(self) -> list[dict[str, Estimate]]:
        """For each target, by the names of the measures, with those of the baseline."""
        return [
            ours.measures() | {f"baseline_{name}": x for name, x in baseline.measures().items()}
            for ours, baseline in zip(*map(self._targets, (self.scores, self.means)), strict=True)
        ]

    @property
    def merit(self) -> float:
        return -self.deciding().mean.value

    def deciding(self) -> Deciding:
        """Several targets may have unlike units, so each counts as a share of the baseline's."""
        units, name = np.ones(1), "mae"
        if self.task.classes > 1:
            units, name = mean_of(abs(self.means - self.labels), 0), "relative_mae"
        errors = abs(self.scores - self.labels) / np.where(units > 0, units, np.nan)
        mean = Mean.over(Mean.of(np.nan_to_num(x), np.isfinite(x), self.groups) for x in errors.T)
        return Deciding(name, mean, float(np.nan_to_num(errors).max()))

    def measures(self, split: str) -> Result:
        return named_for(split, {name: self._overall(name) for name in _MEASURES})

    def _more_of_a_result(self) -> Result:
        result = {f"test_baseline_{x}": for_json(self._overall(f"baseline_{x}")) for x in _MEASURES}
        for name in _MEASURES:
            ends = self.estimates[0][name][1:] if self.task.classes == 1 else (np.nan, np.nan)
            result[f"test_{name}_interval"] = for_json(ends)
        each = zip(self.task.class_names, self.estimates, strict=True)
        targets = {name: {key: x.as_json() for key, x in row.items()} for name, row in each}
        return result | {"test_targets": targets}

    def details(self) -> Result:
        return {"groups": self.group_count}

    def sections(self) -> list[Section]:
        rows = [
            [Cell.of(target), Cell.of(by), *(_cell(x, row[prefix + x]) for x in _MEASURES)]
            for target, row in zip(self.task.class_names, self.estimates, strict=True)
            for by, prefix in (("the model", ""), ("the baseline", "baseline_"))
        ]
        table = Table(("target", "predicted by", *map(heading_of, _MEASURES)), rows)
        return [
            Section("measures", "Measures", _HOW_TO_READ, table),
            Section("cases", "The worst cases", "The largest errors come first.", self._worst()),
        ]

    def summary(self) -> str:
        described = self.task.describe(self.measures("test"), "test")
        return f"{described}, on {counted(self.count, 'case')}."

    def findings(self) -> Iterator[str]:
        each = dict(zip(self.task.class_names, self.estimates, strict=True))
        errors = [
            f"{_cell('mae', x['mae']).text} for {name}, "
            f"where predicting the mean has {ERROR.text(x['baseline_mae'].value)}"
            for name, x in each.items()
        ]
        yield f"The MAE is {'; '.join(errors[:_TARGETS_NAMED])}."
        if weak := [
            name for name, x in each.items() if not x["mae"].high < x["baseline_mae"].value
        ]:
            yield f"For {abridged(weak)}, the model may be no better than the mean."

    def listing(self) -> tuple[list[str], Iterable[list[Any]]]:
        names = [f"{x} {name}" for name in self.task.class_names for x in ("true", "predicted")]
        pairs = for_json(np.stack([self.labels, self.scores], -1).reshape(self.count, -1))
        each = zip(self.roster.paths, self.roster.folds, pairs, strict=True)
        return ["path", "fold", *names], ([str(x), int(y), *z] for x, y, z in each)

    def _targets(self, predicted: ByCase) -> list[OneTarget]:
        return [OneTarget(*x, self.groups) for x in zip(predicted.T, self.labels.T, strict=True)]

    def _overall(self, name: str) -> float:
        return float(mean_of(np.array([x[name].value for x in self.estimates]), 0))

    def _worst(self) -> Table:
        order = np.argsort(-self.task.wrongness(self.scores, self.labels), kind="stable")
        columns = {"case": cells(self.roster.paths[order])}
        for number, name in enumerate(self.task.class_names):
            style = ERROR.style(self.task.spreads[number])
            columns[f"true {name}"] = cells(self.labels[order, number], style)
            columns[f"predicted {name}"] = cells(self.scores[order, number], style)
        return Table.of(columns, range(min(self.count, _CASES_SHOWN)))


def _cell(name: str, estimate: Estimate) -> Cell:
    return Cell.of_estimate(estimate, ".3f" if name == "r2" else ERROR.style(estimate.value))
