"""Training one architecture under several rules, beside uniform routing and a CNN."""

import contextlib
import io
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from ml_collections import ConfigDict
from scipy import stats
from tabulate import tabulate
from tqdm import tqdm

from capsjax.data.dataset import Dataset
from capsjax.errors import InputError
from capsjax.routing.registry import get_rule
from capsjax.training.config import complete, flatten
from capsjax.training.loop import train_and_evaluate
from capsjax.training.plan import Plan, make_plan
from capsjax.training.run_folder import RunFolder

BASELINE = "uniform"
_RESNET_18_WEIGHTS = 11.17e6
Row = dict[str, Any]


def variants(
    config: ConfigDict, dataset: Dataset, rules: Sequence[str], passes: Sequence[int]
) -> dict[str, Plan]:
    """By name. Making the plans meets any pairing that is refused, before anything is trained."""
    if "rule" not in config.model or dataset.task == "masks":
        raise InputError("compare takes a classifier that has a routing rule, such as rescaps.")
    if config.init_from:
        raise InputError(
            "compare trains each variant from scratch, since a model to fine-tune brings its own "
            "rule and has no CNN. Leave out init_from."
        )
    plans = {}
    for rule in dict.fromkeys([*rules, BASELINE]):
        for count in sorted(set(passes), reverse=True) if get_rule(rule).iterates else [1]:
            routing = {"rule": rule, "iterations": count}
            routing |= {f"class_{key}": x for key, x in routing.items()}
            changes = {f"model.{key}": x for key, x in routing.items() if key in config.model}
            name = f"{rule}_{count}" if get_rule(rule).iterates else rule
            plans[name] = make_plan(complete(flatten(config) | changes), dataset, None)
    baseline = plans[BASELINE].trainer
    width = math.sqrt(_encoder_weights(plans[BASELINE]) / _RESNET_18_WEIGHTS)
    cnn = {"name": "resnet", "depth": 18, "width": max(round(64 * width), 1) / 64}
    values = baseline.config.to_dict() | {
        "model": cnn | {"large_stem": max(baseline.preprocessing.shape[:2]) > 64}
    }
    values["loss"]["name"] = "cross_entropy"
    return plans | {"cnn": make_plan(complete(values), dataset, None)}


def compare(plans: Mapping[str, Plan], dataset: Dataset, seeds: int, workdir: Path) -> list[Row]:
    """Each seed gives all variants the same batches. Finished runs are read, not repeated."""
    runs = [(name, seed, workdir / name / f"seed{seed}") for seed in range(seeds) for name in plans]
    if left := [name for name, _, folder in runs if not RunFolder(folder).result()]:
        duration = tqdm.format_interval(len(left) * _seconds_for(plans[left[0]]))
        print(
            f"{len(left)} of {len(runs)} runs are left, likely to take about {duration}.",
            flush=True,
        )
    results: dict[str, list[Row]] = {name: [] for name in plans}
    for name, seed, folder in runs:
        config = plans[name].trainer.config
        with contextlib.redirect_stdout(io.StringIO()):
            result = train_and_evaluate(
                complete(flatten(config) | {"seed": config.seed + seed}), folder, dataset
            )
        print(f"{name}, seed {seed}: {result['test_accuracy']:.2%}", flush=True)
        seconds = result["steps"] * config.batch_size / result["images_per_second"]
        results[name].append(
            result | {"seconds": seconds, "weights": _encoder_weights(plans[name])}
        )
    return summarise(results)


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


def _encoder_weights(plan: Plan) -> int:
    decoder = plan.trainer.state_shapes.variables["params"].get("decode")
    return plan.trainer.parameters - sum(leaf.size for leaf in jax.tree.leaves(decoder))


def _seconds_for(plan: Plan) -> float:
    """Compiling, the steps, and scoring the test set, from a few real steps."""
    times, state, inputs = [time.perf_counter()], plan.first_state(), plan.feed.inputs(0)
    for _, (whole, own) in zip(range(6), inputs, strict=False):
        state, _ = jax.block_until_ready(plan.feed.step(state, *whole, own=own))
        times.append(time.perf_counter())
    test_steps = len(plan.dataset.splits["test"]) / plan.trainer.config.batch_size / 3
    return times[1] - times[0] + (plan.trainer.steps + test_steps) * np.diff(times).min()
