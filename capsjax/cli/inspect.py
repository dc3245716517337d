"""Show what is read from your data, without training."""

import argparse
import contextlib
import json
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tabulate import tabulate

from capsjax.cli import recipe
from capsjax.data import list_file
from capsjax.data.find.walk import require_apart_from_the_data
from capsjax.data.kinds import KINDS
from capsjax.data.reading import Reading, flags
from capsjax.data.sources import load_dataset
from capsjax.errors import InputError
from capsjax.files import local_path, short_name, write_json
from capsjax.messages import abridged, printable, times
from capsjax.outputs import require_replaceable_results, write_plot
from capsjax.tasks.registry import TASKS

if TYPE_CHECKING:
    from capsjax.analysis.inspection import Inspection

_MOST_CLASSES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    recipe.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")
    parser.add_argument(
        "--list", metavar="FILE.csv", help="gets each case with its label or mask, group and split"
    )
    parser.add_argument(
        "--workdir", help="gets the JSON and a contact sheet (default: under runs/)"
    )


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import inspection

    named = options.config or options.model
    if not (named or recipe.data_named(options)):
        raise InputError("Say what to inspect, with --data.")
    tasks: Collection[str] = TASKS
    if named:
        settings = recipe.configure(options, named)
        data, tasks = settings.data, settings.model.model_class.tasks
    else:
        data = recipe.data_asked_for(options)
    if (listed := options.list and local_path(options.list)) and listed.suffix.lower() != ".csv":
        raise InputError(f"--list must name a .csv file, not {listed}.")
    name = short_name(recipe.data_named(options) or data.source)
    folder = local_path(options.workdir or Path("runs", f"inspect_{name}"))
    require_replaceable_results(folder / "inspect.json", inspection.are_facts)
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
        dataset = load_dataset(data.source, reading := Reading.of(data), tasks)
        require_apart_from_the_data(folder, dataset.source)
        facts, as_in_a_run = inspection.inspect(dataset, data)
        if listed:
            count = list_file.write_list(listed, as_in_a_run)
            typed = " ".join(
                [flags(data=str(listed)), *list_file.flags_to_read_it(dataset, reading)]
            )
            facts["notes"].append(f"Wrote a list of {count:,} cases, which {typed} reads.")
    print(json.dumps(facts, indent=2) if options.json else "\n".join(_in_words(facts)))
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "inspect.json", facts)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        write_plot(folder / "inspect.png", inspection.contact_sheet(dataset))
    if not options.json:
        print(f"\nWrote a contact sheet, inspect.png, and all of this as inspect.json in {folder}.")


def _in_words(facts: "Inspection") -> Iterator[str]:
    low, high = (pick(x[n] for x in facts["ranges"].values()) for n, pick in enumerate((min, max)))
    shape, cases = times(facts["shape"]), KINDS[len(facts["shape"]) - 1].cases
    how = (
        "Each keeps its size. The median is"
        if facts["task"] == "structures" or cases == "signals"
        else "They are read as"
    )
    yield printable(f"{facts['inspected']}: {_by_split(facts['counts'], cases)}.")
    yield f"{how} {shape} {facts['dtype']}, with values from {low:g} to {high:g}."
    if sizes := [f"{times(sides)} ({count:,})" for *sides, count in facts["sizes"]]:
        yield f"The files have {len(sizes):,} size{'s' * (len(sizes) > 1)}: {abridged(sizes)}"
    yield f"\n{_targets(facts) if 'targets' in facts else _classes(facts)}\n"
    yield from map(printable, facts["notes"])
    if facts["run_counts"]:
        yield f"A run would have {_by_split(facts['run_counts'], cases)}."


def _by_split(counts: Mapping[str, int], cases: str) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) + f" {cases}"


def _targets(facts: "Inspection") -> str:
    each = zip(facts["targets"].items(), *facts["class_counts"].values(), strict=True)
    rows = [[printable(name), *counts, *ends.values()] for (name, ends), *counts in each]
    headings = ["target", *facts["class_counts"], "lowest", "mean", "highest"]
    return tabulate(rows, headings, disable_numparse=[0])


def _classes(facts: "Inspection") -> str:
    """Of many classes, the largest and the smallest."""
    counts, half = facts["class_counts"], _MOST_CLASSES_SHOWN // 2
    rows = list(zip(map(printable, facts["class_names"]), *counts.values(), strict=True))
    if hidden := max(len(rows) - 2 * half, 0):
        rows.sort(key=lambda row: -sum(row[1:]))
    cells = [[name, *(f"{count:,}" for count in numbers)] for name, *numbers in rows]
    if hidden:
        cells[half:-half] = [[f"… {hidden:,} more"]]
    heading = "pixels" if "foreground" in facts else f"{len(rows):,} classes"
    aligned = ["left"] + ["right"] * len(counts)
    return tabulate(cells, [heading, *counts], disable_numparse=True, colalign=aligned)
