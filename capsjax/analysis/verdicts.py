"""From the outcomes of paired runs to intervals, verdicts, a table and a plot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from capsjax.tasks.evaluation import Evaluation
from capsjax.tasks.tables import Cell, Table, heading_of

BASELINE = "uniform"
Row = dict[str, Any]


class Measured(NamedTuple):
    """A measure for each seed, on the test images and on resamples of them that all runs share."""

    values: Float[np.ndarray, " seeds"]
    resampled: Float[np.ndarray, "seeds resamples"]
    resolution: float  # No interval is narrower.

    def minus(self, other: "Measured") -> "Measured":
        return Measured(
            self.values - other.values, self.resampled - other.resampled, self.resolution
        )

    @property
    def from_the_images(self) -> float:
        """The half width that any number of seeds would leave."""
        deviation = np.nanstd(self.resampled.mean(0), ddof=1)
        return max(float(stats.norm.ppf(0.975) * deviation), self.resolution)

    @property
    def interval(self) -> float:
        """Half the width of a 95% interval, over both the seeds and the choice of test images."""
        seeds = len(self.values)
        from_the_seeds = stats.t.ppf(0.975, seeds - 1) * self.values.std(ddof=1) / seeds**0.5
        return float(np.hypot(from_the_seeds, self.from_the_images))

    @property
    def verdict(self) -> str:
        """For a difference."""
        if abs(mean := self.values.mean()) > self.interval:
            return "better" if mean > 0 else "worse"
        return "too few seeds" if abs(mean) > self.from_the_images else "within noise"


def of_a_run(evaluation: Evaluation) -> Row:
    """What `summarise` needs beside the run's result. The evaluation itself may be large."""
    return {"accuracy": evaluation.resampled_accuracy(), "deciding": evaluation.deciding()}


def summarise(results: Mapping[str, Sequence[Row]]) -> list[Row]:
    """Means over the seeds, and paired differences from uniform routing and from the last variant,
    which has no capsules."""

    def measured(name: str) -> Measured:
        _, values, resampled, resolutions = zip(
            *(x["deciding"] for x in results[name]), strict=True
        )
        return Measured(np.array(values), np.array(resampled), resolutions[0])

    def against(name: str, other: str, keys: tuple[str, str, str]) -> Row:
        if name == other:
            return dict.fromkeys(keys)
        gain = measured(name).minus(measured(other))
        return dict(zip(keys, (gain.values.mean(), gain.interval, gain.verdict), strict=True))

    rows, without_capsules = [], list(results)[-1]
    for name, runs in results.items():
        score, (values, resampled) = (
            measured(name),
            zip(*(x["accuracy"] for x in runs), strict=True),
        )
        accuracy = Measured(np.array(values), np.array(resampled), score.resolution)
        interval = None if resampled[0] is None else accuracy.interval
        row = {"variant": name, "accuracy": accuracy.values.mean(), "interval": interval}
        row |= {"measure": runs[0]["deciding"].name, "score": score.values.mean()}
        row |= {"score_interval": score.interval, "scores": score.values.tolist()}
        row |= against(name, BASELINE, ("gain", "gain_interval", "verdict"))
        row |= against(name, without_capsules, ("lead", "lead_interval", "lead_verdict"))
        areas = [run["test_auc"] for run in runs if run.get("test_auc") is not None]
        row |= {"auc": np.mean(areas) if areas else None}
        row |= {key: np.median([run[key] for run in runs]) for key in ("seconds", "memory_gib")}
        rows.append(row | {"weights": runs[0]["weights"], "accuracies": accuracy.values.tolist()})
    return rows


def are_rows(record: object) -> bool:
    """Whether this is what `summarise` gives."""
    return isinstance(record, list) and all(isinstance(x, dict) and "verdict" in x for x in record)


def table(rows: Sequence[Row]) -> Table:
    def spread(mean: float | None, half: float, sign: str = "+") -> Cell:
        if mean is None:
            return Cell("", ("", "", ""))
        mean, half = 100 * mean, 100 * half
        return Cell(f"{mean:{sign}.2f} ± {half:.2f}", (mean, mean - half, mean + half))

    def cells(row: Row) -> list[Cell]:
        return [
            *(Cell.of(row["variant"]), spread(row["score"], row["score_interval"], "")),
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
    labels = heading_of(rows[0]["measure"]), "points over uniform", f"points over {names[-1]}"
    for axes, key, label in zip(
        (score, gain, lead), ("score", "gain", "lead"), labels, strict=True
    ):
        means, halves = np.array([(x[key], x[f"{key}_interval"]) for x in rows], float).T
        scale = 1 if axes is score else 100
        axes.errorbar(scale * means, range(len(rows)), xerr=scale * halves, fmt="o", capsize=3)
        axes.set_xlabel(label)
        if axes is not score:
            axes.axvline(0, color="grey", linestyle=":")
    score.xaxis.set_major_formatter(PercentFormatter(1))
    score.set_yticks(range(len(rows)), names)
    score.set_ylim(len(rows) - 0.5, -0.5)
    return figure
