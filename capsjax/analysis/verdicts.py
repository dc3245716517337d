"""From the outcomes of paired runs to intervals, verdicts, a table and a plot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from capsjax.errors import InputError
from capsjax.tasks.estimates import Estimate, Mean, for_json
from capsjax.tasks.evaluation import Evaluation
from capsjax.tasks.scales import SHARE, Scale, scale_of
from capsjax.tasks.tables import Cell, Table, heading_of

BASELINE = "uniform"
Row = dict[str, Any]

_RISK = 0.05
# For each difference that a row may have, the key of its verdict, and that verdict's heading.
_DIFFERENCES = {"gain": ("verdict", "verdict"), "lead": ("lead_verdict", "its verdict")}


class Measured(NamedTuple):
    """A measure for each seed, on the same test cases, of which two may be a `span` apart."""

    seeds: Sequence[Mean]
    span: float = 1
    scale: Scale = SHARE

    @property
    def values(self) -> Float[np.ndarray, " seeds"]:
        return np.array([x.value for x in self.seeds])

    def estimate(self) -> Estimate:
        """Over both the seeds and the choice of test cases."""
        value, low, high = self.scale.estimate(Mean.over(self.seeds))
        below, above = np.hypot([value - low, high - value], _half_width_of(self.values, _RISK))
        return Estimate(value, *np.clip([value - below, value + above], 0, self.scale.top).tolist())

    def against(self, other: "Measured", risk: float, is_paired: bool = True) -> "Difference":
        """The `risk` is the chance that the interval misses. Unpaired, their test cases differ."""
        ours, theirs = Mean.over(self.seeds), Mean.over(other.seeds)
        if not is_paired:
            before, after = (len(ours.shares), 0), (0, len(theirs.shares))
            ours = Mean(ours.value, *(np.pad(x, after) for x in ours[1:]))
            theirs = Mean(theirs.value, *(np.pad(x, before) for x in theirs[1:]))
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
            return Difference(gain, half, "better" if self.scale.sign * gain > 0 else "worse")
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
    which has no capsules."""
    references = {"gain": BASELINE, "lead": list(results)[-1]}
    return _summarised(results, references, dict.fromkeys(results, True))


def summarise_an_ablation(results: Mapping[str, Sequence[Row]]) -> list[Row]:
    """The same with differences from the first variant. A varied key may change the test cases."""
    firsts = {name: runs[0] for name, runs in results.items()}
    if len(measures := {heading_of(x["deciding"].name) for x in firsts.values()}) > 1:
        raise InputError(
            f"The runs are finished, but one table cannot hold {' and '.join(sorted(measures))}."
        )
    name, first = next(iter(firsts.items()))

    is_paired = {x: run["test_cases"] == first["test_cases"] for x, run in firsts.items()}
    return _summarised(results, {"gain": name}, is_paired)


def _summarised(
    results: Mapping[str, Sequence[Row]],
    references: Mapping[str, str],
    is_paired: Mapping[str, bool],
) -> list[Row]:
    """All the differences share one risk of 5% (Bonferroni)."""
    pairs = {frozenset((x, y)) for x in results for y in references.values() if x != y}

    def measured(name: str) -> Measured:
        each = [x["deciding"] for x in results[name]]
        return Measured([x.mean for x in each], max(x.span for x in each), scale_of(each[0].name))

    def against(name: str, key: str) -> Row:
        keys, other = (key, f"{key}_interval", _DIFFERENCES[key][0]), references.get(key)
        difference: Sequence[Any] = (None,) * 3
        if other and other != name:
            difference = measured(name).against(
                measured(other), _RISK / len(pairs), is_paired[name]
            )
        return dict(zip(keys, difference, strict=True)) | {f"{key}_over": other}

    rows = []
    for name, runs in results.items():
        deciding, accuracies = runs[0]["deciding"], [x.get("test_accuracy") for x in runs]
        accuracy, score = (
            Estimate(float(np.array(accuracies, float).mean())),
            measured(name).estimate(),
        )
        if runs[0]["mean_accuracy"]:
            accuracy = Measured([x["mean_accuracy"] for x in runs]).estimate()
        score = Estimate(score.value) if deciding.is_biased else score
        row = {
            "variant": name,
            "accuracy": for_json(accuracy.value),
            "interval": _longer_arm(accuracy),
        }
        row |= {"measure": deciding.name, "score": score.value}
        row |= {"score_low": for_json(score.low), "score_high": for_json(score.high)}
        row |= {"score_interval": _longer_arm(score), "scores": measured(name).values.tolist()}
        row |= against(name, "gain") | against(name, "lead") | {"is_paired": is_paired[name]}
        areas = [run["test_auc"] for run in runs if run.get("test_auc") is not None]
        row |= {"auc": np.mean(areas) if areas else None}
        row |= {key: np.median([run[key] for run in runs]) for key in ("seconds", "memory_gib")}
        row |= {
            key: runs[0].get(key, 0) for key in ("weights", "flops", "test_count", "test_copies")
        }
        rows.append(row | {"accuracies": accuracies, "folder": runs[0].get("folder")})
    return rows


def _longer_arm(estimate: Estimate) -> float | None:
    return for_json(np.max([estimate.value - estimate.low, estimate.high - estimate.value]))


def _score_of(row: Row) -> Estimate:
    return Estimate.from_json(row["score"], row["score_low"], row["score_high"])


def are_rows(record: object) -> bool:
    """Whether this is what `summarise` gives."""
    return isinstance(record, list) and all(isinstance(x, dict) and "verdict" in x for x in record)


def table(rows: Sequence[Row]) -> Table:
    scale = scale_of(rows[0]["measure"])
    factor, style = scale.factor, scale.style(rows[0]["score"])

    def spread(gain: float | None, half: float | None) -> Cell:
        if gain is None:
            return Cell("", ("", "", ""))
        text = f"{factor * gain:+{style}}"
        if half is None or half >= scale.top:  # Such an interval rules nothing out.
            return Cell(text, (factor * gain, "", ""))
        ends = factor * np.clip([gain - half, gain + half], -scale.top, scale.top)
        return Cell(f"{text} ± {factor * half:{style}}", (factor * gain, *ends.tolist()))

    def column(key: str, style: str, unit: float = 1) -> list[Cell]:
        return [Cell.of(row[key] if unit == 1 else row[key] / unit, style) for row in rows]

    scores = [Cell.of_estimate(_score_of(row), style, factor) for row in rows]
    columns = {
        "variant": column("variant", ""),
        heading_of(rows[0]["measure"]) + scale.unit: scores,
    }
    for key, other in _references(rows).items():
        verdict, heading = _DIFFERENCES[key]
        columns[f"against {other}"] = [spread(x[key], x[f"{key}_interval"]) for x in rows]
        columns[heading] = [Cell.of(row[verdict] or "") for row in rows]
    columns |= {"AUC": column("auc", ".3f")} if scale is SHARE else {}
    columns |= {"seconds": column("seconds", ".0f")}
    columns |= {"MiB": column("memory_gib", ".0f", 1 / 1024), "weights": column("weights", ",")}
    return Table.of(columns | {"MFLOPs": column("flops", ",.2f", 1e6)})


def _references(rows: Sequence[Row]) -> dict[str, str]:
    """As they are called in a heading. The name of an ablation's first variant may be long."""
    others = {key: other for key in _DIFFERENCES if (other := rows[0][f"{key}_over"])}
    return others if len(others) > 1 else dict.fromkeys(others, "the first")


def plot(rows: Sequence[Row]) -> Figure:
    scale = scale_of(rows[0]["measure"])
    width = 7.2 + 0.09 * max(len(row["variant"]) for row in rows)
    figure = Figure((width, 1.2 + 0.35 * len(rows)), layout="constrained")
    score, *differences = figure.subplots(1, 1 + len(references := _references(rows)), sharey=True)
    values, lows, highs = np.transpose(list(map(_score_of, rows)))
    score.errorbar(
        values, range(len(rows)), xerr=[values - lows, highs - values], fmt="o", capsize=3
    )
    score.set_xlabel(heading_of(rows[0]["measure"]))
    for axes, (key, other) in zip(differences, references.items(), strict=True):
        means, halves = (
            scale.factor * np.array([(x[key], x[f"{key}_interval"]) for x in rows], float).T
        )
        axes.errorbar(means, range(len(rows)), xerr=halves, fmt="o", capsize=3)
        axes.set_xlabel(f"{scale.lead} {other}")
        axes.set_xlim(*np.clip(axes.get_xlim(), *np.array([-1, 1]) * scale.factor * scale.top))
        axes.axvline(0, color="grey", linestyle=":")
    for axes in figure.axes:
        axes.locator_params("x", nbins=4)
    if scale is SHARE:
        score.xaxis.set_major_formatter(PercentFormatter(1))
    score.set_yticks(range(len(rows)), [row["variant"] for row in rows], parse_math=False)
    score.set_ylim(len(rows) - 0.5, -0.5)
    return figure
