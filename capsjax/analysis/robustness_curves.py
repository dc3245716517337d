"""The robustness of several runs, each with one seed or more, as one table and one plot."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capsjax.analysis.drawing import panels
from capsjax.analysis.robustness import UNITS, Amounts, evaluations, require_robustness
from capsjax.analysis.verdicts import Measured, are_rows
from capsjax.data.dataset import Split
from capsjax.errors import InputError
from capsjax.inference.trained import TrainedModel, load
from capsjax.messages import printable, waiting
from capsjax.tasks.classification import Classification
from capsjax.tasks.estimates import Estimate, for_json
from capsjax.tasks.tables import Cell, Table, heading_of

Record = dict[str, Any]

_SIZES = tuple(levels / 255 for levels in (0, 1, 2, 4, 8, 16, 32, 64))
_OF_ANY_MODEL = {"rotation": (0, 15, 30, 45, 60, 90), "noise": (0, 0.05, 0.1, 0.2, 0.3, 0.5)}
_BEYOND_CHANCE = 0.05  # A lead of PGD over FGSM, in accuracy, that an honest gradient cannot give.


class Test(NamedTuple):
    """A model, and a sample of the images that it has not seen."""

    model: TrainedModel
    split: Split
    measure: str


def tests_of(
    paths: Sequence[Path], data: str | None, flags: Mapping[str, str], count: int
) -> dict[str, list[Test]]:
    """By the name of a curve. All are opened before any is attacked, so that a mistake shows."""

    def opened(path: Path) -> Test:
        with waiting(f"Reading {path}", has_a_bar=True):
            require_robustness(model := load(path))
            whole = model.test_split(data, False, **flags)
            if whole.role != "test":
                raise InputError(f"{path} has seen these images. Pass --data with new ones.")
            split = whole.take(_sample(model.description.task.strata(whole.labels), count))
            return Test(model, split, heading_of(model.evaluate(split).deciding().name))

    runs = [pair for path in paths for pair in _curves_in(path, is_alone=len(paths) == 1)]
    names = [Path(name).name for name, _ in runs]
    names = names if all(names) and len(set(names)) == len(names) else [name for name, _ in runs]
    return {name: list(map(opened, x)) for name, (_, x) in zip(names, runs, strict=True)}


def _sample(strata: Int[np.ndarray, " cases"], count: int) -> Int[np.ndarray, " count"]:
    """At random, with each class as common as in the whole, which decides the measure."""
    order = np.random.default_rng(0).permutation(len(strata))
    by_class = order[np.argsort(strata[order], kind="stable")]
    count = min(count, len(order))
    return np.sort(by_class[np.arange(count) * len(order) // count])


def _curves_in(path: Path, is_alone: bool) -> Iterator[tuple[str, list[Path]]]:
    """The folder of a comparison has a curve for each variant, with all its seeds."""
    if not (results := path / "compare.json").is_file():
        yield str(path), [path]
        return
    try:
        rows = json.loads(results.read_bytes())
    except ValueError:
        rows = None
    if not (rows and are_rows(rows) and all("folder" in row for row in rows)):
        raise InputError(f"{results} does not name its runs. Run that compare command again.")
    for row in rows:
        seeds = [path / row["folder"] / f"seed{n}" for n in range(len(row["scores"]))]
        yield (row["variant"] if is_alone else str(path / row["variant"])), seeds


def measure(tests: Mapping[str, Sequence[Test]], amounts: Amounts, steps: int) -> Record:
    """Without `amounts`, it takes the usual ones that the models allow."""
    first = next(iter(tests.values()))[0]
    classifies = isinstance(first.model.description.task, Classification)
    amounts = amounts or dict.fromkeys(("fgsm", "pgd") * classifies, _SIZES) | _OF_ANY_MODEL
    points = []
    for name, seeds in tests.items():
        each: dict[tuple[str, float], list] = {}
        for number, (model, split, _) in enumerate(seeds, 1):
            with waiting(f"Testing {name}, run {number} of {len(seeds)}"):
                for change, amount, evaluation in evaluations(model, split, amounts, steps):
                    each.setdefault((change, amount), []).append(evaluation.deciding().mean)
        for (change, amount), means in each.items():
            estimate = Measured(means).estimate() if len(means) > 1 else means[0].estimate()
            point = {"run": name, "change": change, "amount": amount, "seeds": len(means)}
            ends = dict(zip(("score", "low", "high"), for_json(estimate), strict=True))
            points.append(point | ends | {"test_count": len(seeds[0].split)})
    return {"measure": first.measure, "pgd_steps": steps, "robustness": points}


def are_curves(record: object) -> bool:
    return isinstance(record, dict) and record.keys() >= {"pgd_steps", "robustness"}


def _curves(record: Record) -> dict[str, dict[str, dict[float, Estimate]]]:
    """By change, run and amount."""
    curves: dict[str, dict[str, dict[float, Estimate]]] = {}
    for x in record["robustness"]:
        estimate = Estimate.from_json(x["score"], x["low"], x["high"])
        curves.setdefault(x["change"], {}).setdefault(x["run"], {})[x["amount"]] = estimate
    return curves


def table(record: Record) -> Table:
    rows, runs = [], list[str]()
    for change, by_run in _curves(record).items():
        runs = list(by_run)
        for amount in by_run[runs[0]]:
            scores = (Cell.of_estimate(curve[amount], ".1f", 100) for curve in by_run.values())
            rows.append([Cell.of(change), Cell.of(amount, ".3g"), *scores])
    return Table(["change", "amount", *runs], rows)


def notes(record: Record) -> Iterator[str]:
    counts = " or ".join(sorted({f"{x['test_count']:,}" for x in record["robustness"]}))
    yield (
        f"Each figure is the {record['measure']} in percent on {counts} test images, with a 95% "
        "interval over those and any seeds."
    )
    curves = _curves(record)
    for run, curve in curves.get("pgd", {}).items():
        left = curve[size := max(curve)].value
        if any(x.value > curves["fgsm"][run][y].value + _BEYOND_CHANCE for y, x in curve.items()):
            yield f"On {printable(run)}, PGD is weaker than FGSM. Give it more --steps."
        elif left > _BEYOND_CHANCE:
            yield (
                f"{printable(run)} keeps {left:.0%} under PGD of size {size:.3g}. Before you call "
                "that robust, check that a larger --attack with more --steps brings it to nothing."
            )


def plot(record: Record) -> Figure:
    curves = _curves(record)
    figure, [row] = panels(1, len(curves), 3.2, max(2.6 * len(curves), 4.5), sharey=True)
    for axes, (change, by_run) in zip(row, curves.items(), strict=True):
        for curve in by_run.values():
            values, lows, highs = np.transpose(list(curve.values()))
            [line] = axes.plot(list(curve), values, marker=".")
            axes.fill_between(list(curve), lows, highs, color=line.get_color(), alpha=0.15, lw=0)
        axes.set(xlabel=UNITS[change], ylim=(0, 1.03))
    row[0].set_ylabel(record["measure"])
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    names = list(map(printable, by_run))
    legend = figure.legend(
        row[0].lines, names, loc="outside upper center", ncols=2 * len(curves), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
