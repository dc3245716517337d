"""From the results of paired runs to intervals, verdicts, a table and a plot."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats
from tabulate import tabulate

BASELINE = "uniform"
Row = dict[str, Any]


def summarise(results: Mapping[str, Sequence[Row]]) -> list[Row]:
    """Means over the seeds with 95% t intervals, and paired differences from uniform routing."""
    rows = []
    for name, runs in results.items():
        accuracies = np.array([run["test_accuracy"] for run in runs])
        gains = accuracies - [run["test_accuracy"] for run in results[BASELINE]]
        # Runs that agree by chance still leave the test set's resolution, one image.
        noise = max(_interval(gains), 1 / runs[0]["test_count"])
        direction = "better" if gains.mean() > 0 else "worse"
        verdict = direction if abs(gains.mean()) > noise else "within noise"
        row = {"variant": name, "accuracy": accuracies.mean(), "interval": _interval(accuracies)}
        row |= {"gain": gains.mean(), "gain_interval": noise, "verdict": verdict}
        row |= dict.fromkeys(("gain", "gain_interval", "verdict")) if name == BASELINE else {}
        row |= {key: np.median([run[key] for run in runs]) for key in ("seconds", "memory_gib")}
        rows.append(row | {"weights": runs[0]["weights"], "accuracies": accuracies.tolist()})
    return rows


def are_rows(record: object) -> bool:
    """Whether this is what `summarise` gives."""
    return isinstance(record, list) and all(isinstance(x, dict) and "verdict" in x for x in record)


def table(rows: Sequence[Row]) -> str:
    def cells(row: Row) -> tuple[str, ...]:
        gain = (
            f"{100 * row['gain']:+.2f} ± {100 * row['gain_interval']:.2f}" if row["verdict"] else ""
        )
        return (
            *(row["variant"], f"{100 * row['accuracy']:.2f} ± {100 * row['interval']:.2f}"),
            *(gain, row["verdict"] or "", f"{row['seconds']:.0f}"),
            *(f"{1024 * row['memory_gib']:.0f}", f"{row['weights']:,}"),
        )

    headings = ("variant", "accuracy, %", "against uniform", "verdict", "seconds", "MiB", "weights")
    return tabulate(map(cells, rows), headings, "github", disable_numparse=True)


def plot(rows: Sequence[Row]) -> Figure:
    figure = Figure((8, 1.2 + 0.35 * len(rows)), layout="constrained")
    accuracy, seconds, memory = figure.subplots(1, 3, sharey=True, width_ratios=(2, 1, 1))
    column = {key: [row[key] for row in rows] for key in rows[0]}
    names = column["variant"]
    accuracy.errorbar(column["accuracy"], names, xerr=column["interval"], fmt="o", capsize=3)
    accuracy.axvline(column["accuracy"][names.index(BASELINE)], color="grey", linestyle=":")
    accuracy.xaxis.set_major_formatter(PercentFormatter(1))
    accuracy.invert_yaxis()
    accuracy.set_xlabel("test accuracy, with its 95% interval")
    seconds.barh(names, column["seconds"])
    seconds.set_xlabel("training seconds")
    memory.barh(names, 1024 * np.array(column["memory_gib"]))
    memory.set_xlabel("MiB on a device")
    return figure


def _interval(values: np.ndarray) -> float:
    return float(stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5)
