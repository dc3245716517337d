"""Benchmark results as a table, JSON and a plot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from capsjax.ops.forms import ROUTING_FORMS
from capsjax.outputs import write_plot

Rows = Sequence[Mapping[str, Any]]


def table(rows: Rows) -> str:
    return tabulate(rows, "keys", floatfmt=".2f", missingval="-")


def describe_checks(checks: Rows) -> str:
    """The largest errors, after a table of the checks that failed."""
    failed = [row for row in checks if not row["passed"]]
    types = [key.removesuffix("_error") for key in checks[0] if key.endswith("_error")]
    worst = (f"{np.max([row[f'{x}_error'] for row in checks]):.1e} in {x}" for x in types)
    return (f"{tabulate(failed, 'keys', floatfmt='.1e')}\n" if failed else "") + (
        f"{len(checks) - len(failed)} of {len(checks)} fast forms match the plain one, in values "
        f"and gradients. The largest relative error is {', and '.join(worst)}."
    )


def describe_forms(rows: Rows) -> list[str]:
    """Which routing form wins, forward and backward, for each kind of votes that has several."""
    by_votes: dict[str, list[tuple[float, dict[str, float]]]] = {}
    for row in (row for row in rows if row["direction"] == "both"):
        times = {form: row[f"{form}_ms"] for form in ROUTING_FORMS if row.get(f"{form}_ms")}
        if len(times) > 1:
            by_votes.setdefault(row["votes"], []).append((row["ms"], times))
    lines = []
    for votes, cases in by_votes.items():
        wins = Counter(min(times, key=times.__getitem__) for _, times in cases)
        winners = " and ".join(f"{form} wins {count}" for form, count in wins.most_common())
        lost = geometric_mean(chosen / min(times.values()) for chosen, times in cases)
        lines.append(
            f"On {votes} votes, {winners} of {len(cases)} cases. The automatic choice takes "
            f"{lost:.2f}× the time of the best."
        )
    return lines + ["To set the form of a run: --config.routing_form=FORM."] * bool(lines)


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
    write_plot(path, figure)
