"""From the outcomes of paired runs to intervals, verdicts, a table and a plot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from capsjax.tasks.estimates import Estimate, Mean, for_json
from capsjax.tasks.evaluation import Evaluation
from capsjax.tasks.tables import Cell, Table, heading_of

BASELINE = "uniform"
Row = dict[str, Any]

_RISK = 0.05


class Measured(NamedTuple):
    """A measure for each seed, on the same test cases, of which two may be a `span` apart."""

    seeds: Sequence[Mean]
    span: float = 1

    @property
    def values(self) -> Float[np.ndarray, " seeds"]:
        return np.array([x.value for x in self.seeds])

    def estimate(self) -> Estimate:
        """Over both the seeds and the choice of test cases."""
        value, low, high = Mean.over(self.seeds).estimate()
        below, above = np.hypot([value - low, high - value], _half_width_of(self.values, _RISK))
        return Estimate(value, *np.clip([value - below, value + above], 0, 1).tolist())

    def against(self, other: "Measured", risk: float) -> "Difference":
        """The `risk` is the chance that the interval misses."""
        ours, theirs = Mean.over(self.seeds), Mean.over(other.seeds)
        gain, shares = ours.value - theirs.value, np.maximum(ours.shares, theirs.shares)
        if np.count_nonzero(shares) < 2:
            return Difference(gain, None, "too few cases")
        groups = max(shares.sum() ** 2 / np.square(shares).sum(), 2)  # Large ones count for more.
        variance = np.square(ours.pulls - theirs.pulls).sum() * groups / (groups - 1)
        # A few groups may all lean one way by luck, and the next may differ where none has so far.
        variance += np.square(gain * shares).sum()
        variance += 2 * (max(self.span, other.span) * shares.max()) ** 2
        from_the_cases = stats.t.isf(risk / 2, groups - 1) * variance**0.5
        half = float(np.hypot(from_the_cases, _half_width_of(self.values - other.values, risk)))
        if abs(gain) > half:
            return Difference(gain, half, "better" if gain > 0 else "worse")
        return Difference(
            gain, half, "too few seeds" if abs(gain) > from_the_cases else "within noise"
        )


class Difference(NamedTuple):
    gain: float
    half_width: float | None
    verdict: str


def _half_width_of(seeds: Float[np.ndarray, " seeds"], risk: float) -> float:
    return float(stats.t.isf(risk / 2, len(seeds) - 1) * seeds.std(ddof=1) / len(seeds) ** 0.5)


def of_a_run(evaluation: Evaluation) -> Row:
    """What `summarise` needs beside the run's result. The evaluation itself may be large."""
    means = {"mean_accuracy": evaluation.mean_accuracy(), "deciding": evaluation.deciding()}
    return evaluation.result() | means


def summarise(results: Mapping[str, Sequence[Row]]) -> list[Row]:
    """Means over the seeds, and paired differences from uniform routing and from the last variant,
    which has no capsules. All the differences share one risk of 5% (Bonferroni)."""
    differences = max(2 * len(results) - 3, 1)

    def measured(name: str) -> Measured:
        each = [x["deciding"] for x in results[name]]
        return Measured([x.mean for x in each], max(x.span for x in each))

    def against(name: str, other: str, keys: tuple[str, str, str]) -> Row:
        if name == other:
            return dict.fromkeys(keys)
        difference = measured(name).against(measured(other), _RISK / differences)
        return dict(zip(keys, difference, strict=True))

    rows, without_capsules = [], list(results)[-1]
    for name, runs in results.items():
        deciding, accuracies = runs[0]["deciding"], [x["test_accuracy"] for x in runs]
        accuracy, score = Estimate(float(np.mean(accuracies))), measured(name).estimate()
        if runs[0]["mean_accuracy"]:
            accuracy = Measured([x["mean_accuracy"] for x in runs]).estimate()
        score = Estimate(score.value) if deciding.is_biased else score
        row = {"variant": name, "accuracy": accuracy.value, "interval": _longer_arm(accuracy)}
        row |= {"measure": deciding.name, "score": score.value}
        row |= {"score_low": for_json(score.low), "score_high": for_json(score.high)}
        row |= {"score_interval": _longer_arm(score), "scores": measured(name).values.tolist()}
        row |= against(name, BASELINE, ("gain", "gain_interval", "verdict"))
        row |= against(name, without_capsules, ("lead", "lead_interval", "lead_verdict"))
        areas = [run["test_auc"] for run in runs if run.get("test_auc") is not None]
        row |= {"auc": np.mean(areas) if areas else None}
        row |= {key: np.median([run[key] for run in runs]) for key in ("seconds", "memory_gib")}
        row |= {key: runs[0].get(key, 0) for key in ("weights", "test_count", "test_copies")}
        rows.append(row | {"accuracies": accuracies})
    return rows


def _longer_arm(estimate: Estimate) -> float | None:
    return for_json(np.max([estimate.value - estimate.low, estimate.high - estimate.value]))


def _score_of(row: Row) -> Estimate:
    return Estimate(*np.array([row["score"], row["score_low"], row["score_high"]], float).tolist())


def are_rows(record: object) -> bool:
    """Whether this is what `summarise` gives."""
    return isinstance(record, list) and all(isinstance(x, dict) and "verdict" in x for x in record)


def table(rows: Sequence[Row]) -> Table:
    def spread(gain: float | None, half: float | None) -> Cell:
        if gain is None:
            return Cell("", ("", "", ""))
        if half is None or half >= 1:  # Such an interval rules nothing out.
            return Cell(f"{100 * gain:+.2f}", (100 * gain, "", ""))
        ends = np.clip([gain - half, gain + half], -1, 1)
        return Cell(f"{100 * gain:+.2f} ± {100 * half:.2f}", (100 * gain, *(100 * ends).tolist()))

    def score(row: Row) -> Cell:
        percent = Estimate(*(100 * x for x in _score_of(row)))
        return Cell.of_measure("", percent)._replace(text=percent.text(".2f"))

    def cells(row: Row) -> list[Cell]:
        return [
            *(Cell.of(row["variant"]), score(row)),
            *(spread(row["gain"], row["gain_interval"]), Cell.of(row["verdict"] or "")),
            *(spread(row["lead"], row["lead_interval"]), Cell.of(row["lead_verdict"] or "")),
            *(Cell.of(row["auc"], ".3f"), Cell.of(row["seconds"], ".0f")),
            *(Cell.of(1024 * row["memory_gib"], ".0f"), Cell.of(row["weights"], ",")),
        ]

    headings = ["variant", f"{heading_of(rows[0]['measure'])}, %", "against uniform", "verdict"]
    headings += [
        f"against {rows[-1]['variant']}",
        "its verdict",
        "AUC",
        "seconds",
        "MiB",
        "weights",
    ]
    return Table(headings, list(map(cells, rows)))


def plot(rows: Sequence[Row]) -> Figure:
    figure = Figure((8, 1.2 + 0.35 * len(rows)), layout="constrained")
    score, gain, lead = figure.subplots(1, 3, sharey=True)
    names = [row["variant"] for row in rows]
    values, lows, highs = np.transpose(list(map(_score_of, rows)))
    score.errorbar(
        values, range(len(rows)), xerr=[values - lows, highs - values], fmt="o", capsize=3
    )
    score.set_xlabel(heading_of(rows[0]["measure"]))
    for axes, key, other in ((gain, "gain", BASELINE), (lead, "lead", names[-1])):
        means, halves = 100 * np.array([(x[key], x[f"{key}_interval"]) for x in rows], float).T
        axes.errorbar(means, range(len(rows)), xerr=halves, fmt="o", capsize=3)
        axes.set_xlabel(f"points over {other}")
        axes.set_xlim(*np.clip(axes.get_xlim(), -100, 100))
        axes.axvline(0, color="grey", linestyle=":")
    score.xaxis.set_major_formatter(PercentFormatter(1))
    score.set_yticks(range(len(rows)), names)
    score.set_ylim(len(rows) - 0.5, -0.5)
    return figure
