"""Benchmark results as a table, JSON and a plot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from capsjax.ops.forms import ROUTING_FORMS
from capsjax.tasks.estimates import Estimate
from capsjax.tasks.tables import Cell, Table, cells

Rows = Sequence[Mapping[str, Any]]

_WIDEST_QUIET_SPREAD = 0.2  # Between the quartiles, as a share of the median.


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


def describe_noise(rows: Rows) -> list[str]:
    """How to read the table, and whether to trust it."""
    fewest = min(row["rounds"] for row in rows)
    lines = [
        f"Each figure is a median over {fewest} or more rounds, in which the rules at one size "
        "take turns. Half of the rounds lie within the brackets."
    ]
    spread = float(np.median([(row["ms_high"] - row["ms_low"]) / row["ms"] for row in rows]))
    busy = (
        f"The times spread by {spread:.0%}, so the machine seems to be busy. Do not quote them, "
        "and run this again when it is quiet."
    )
    return lines + [busy] * (spread > _WIDEST_QUIET_SPREAD)


def routing_table(rows: Rows) -> Table:
    """A row for each rule at each size. Both passes are the forward and the backward one."""
    forward, both = ([x for x in rows if x["direction"] == way] for way in ("forward", "both"))

    def with_spread(rows: Rows, key: str) -> list[Cell]:
        each = (Estimate(row[key], row[f"{key}_low"], row[f"{key}_high"]) for row in rows)
        return [Cell(x.text(".1f" if x.value >= 10 else ".2f"), x) for x in each]

    names = ("size", "votes", "batch", "rule", "passes", "form")
    columns = {name: cells(row[name] for row in both) for name in names}
    columns["forward, ms"] = with_spread(forward, "ms")
    columns["with backward, ms"] = with_spread(both, "ms")
    columns["× the first"] = with_spread(both, "ratio")
    return Table.of(columns | {"MiB": cells((row["peak_mib"] for row in both), ",.0f")})


def plot_routing(rows: Rows, environment: Mapping[str, Any]) -> Figure:
    """One panel of bars for each size, and one for each kind of votes that was swept."""
    panels: dict[str, dict[str, list[float]]] = {}
    for row in (row for row in rows if row["direction"] == "both"):
        rule = f"{row['rule']}, {row['passes']} pass{'es' if row['passes'] > 1 else ''}"
        title, bar = f"{row['size']}, {row['votes']} votes", rule
        if row["sweep"] != "grid":
            title = f"larger {row['votes']} layers: {rule}"
            bar = f"{row['size']}, batch {row['batch']}"
        panels.setdefault(title, {})[bar] = [row[key] for key in ("ms", "ms_low", "ms_high")]
    heights = [len(bars) + 2 for bars in panels.values()]
    figure = Figure(figsize=(8, 1 + 0.25 * sum(heights)), layout="constrained")
    figure.suptitle(caption(environment), fontsize="small")
    all_axes = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, bars) in zip(all_axes, panels.items(), strict=True):
        ms, *ends = np.transpose(list(bars.values()))
        drawn = axes.barh(range(len(bars)), ms, xerr=abs(ends - ms), capsize=2)
        axes.bar_label(drawn, [f" {x:.3g}" for x in ms])
        axes.set_yticks(range(len(bars)), list(bars), parse_math=False)
        axes.set_title(title, loc="left", parse_math=False)
        axes.margins(x=0.1)
        axes.invert_yaxis()
    all_axes[-1].set_xlabel("milliseconds, forward and backward: median and quartiles")
    return figure
