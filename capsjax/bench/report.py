"""Benchmark results as a table, JSON and a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate

Rows = Sequence[Mapping[str, Any]]


def table(rows: Rows) -> str:
    return tabulate(rows, "keys", floatfmt=".2f", missingval="-")


def caption(environment: Mapping[str, Any]) -> str:
    return (
        "{device}; {dtype}; JAX {jax}; {matrix_gflops:,.0f} GFLOP/s in a large matrix product"
    ).format_map(environment)


def plot_routing(path: Path, rows: Rows, environment: Mapping[str, Any]) -> None:
    """One panel of bars for each size, and one for each kind of votes that was swept."""
    panels: dict[str, dict[str, float]] = {}
    for row in (row for row in rows if row["direction"] == "both"):
        rule = f"{row['rule']}, {row['passes']} pass{'es' if row['passes'] > 1 else ''}"
        title, bar = f"{row['size']}, {row['votes']} votes", rule
        if row["sweep"] != "grid":
            title = f"larger {row['votes']} layers: {rule}"
            bar = f"{row['size']}, batch {row['batch']}"
        panels.setdefault(title, {})[bar] = row["ms"]
    heights = [len(bars) + 2 for bars in panels.values()]
    figure = Figure(figsize=(8, 1 + 0.25 * sum(heights)), layout="constrained")
    figure.suptitle(caption(environment), fontsize="medium")
    all_axes = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, bars) in zip(all_axes, panels.items(), strict=True):
        axes.bar_label(axes.barh(list(bars), list(bars.values())), fmt=" %.3g")
        axes.set_title(title, loc="left")
        axes.margins(x=0.1)
        axes.invert_yaxis()
    all_axes[-1].set_xlabel("milliseconds, forward and backward")
    figure.savefig(path, dpi=120)
