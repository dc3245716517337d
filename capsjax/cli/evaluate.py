"""Score a trained model on a test set."""

import argparse
import contextlib
import json
import sys
import textwrap
from typing import Any

from tabulate import tabulate

import capsjax
from capsjax.cli import reading
from capsjax.errors import InputError
from capsjax.files import local_path, write_json
from capsjax.messages import waiting
from capsjax.outputs import require_replaceable
from capsjax.tasks.evaluation import Evaluation
from capsjax.tasks.tables import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--data", help="as for train (default: the data of the run)")
    parser.add_argument("--skip-unreadable", action="store_true")
    parser.add_argument(
        "--passes", type=int, metavar="N", help="routes in N passes; 1 shows what routing is worth"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, and all else to stderr")
    parser.add_argument("--output", help="a .json file for every measure of every class, or case")
    reading.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    if output := options.output and local_path(options.output):
        if output.suffix.lower() != ".json":
            raise InputError(f"--output must name a .json file, not {output}.")
        require_replaceable(output, lambda x: _is_ours(json.loads(x.read_bytes())))
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
        record = _evaluate(options)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_json(output, record)
    if options.json:
        print(json.dumps(record, indent=2))


def _is_ours(record: object) -> bool:
    return isinstance(record, dict) and record.keys() >= {"evaluated", "role", "test_count"}


def _evaluate(options: argparse.Namespace) -> dict[str, Any]:
    from capsjax.inference.passes import with_passes

    with waiting("Reading the model and the data", has_a_bar=True):
        model = capsjax.load(options.run)
        if options.passes is not None:
            model = with_passes(model, options.passes)
        split = model.test_split(options.data, options.skip_unreadable, **reading.given(options))
    record = {"evaluated": options.run, "role": split.role}
    record |= {} if options.passes is None else {"passes": options.passes}
    with waiting(f"Scoring {len(split):,} images"):
        evaluation: Evaluation = model.evaluate(split)
        sections, result = evaluation.sections(), evaluation.result()
    for _, _, how_to_read, table in sections:
        if isinstance(table, Table):
            _show(table, how_to_read)
    for table in evaluation.count_tables():
        _show(table)
    print(f"{split.role.capitalize()} {evaluation.summary()}")
    if not evaluation.is_a_test:  # Its figures go under the name of its role.
        return (
            record | result | evaluation.measures(split.role) | {split.role: evaluation.details()}
        )
    if with_copies := evaluation.task.describe_copies(result):
        print(with_copies)
    return record | result | evaluation.details()


def _show(table: Table, how_to_read: str = "") -> None:
    aligned = ["left"] + ["right"] * (len(table.headings) - 1)
    if rows := table.texts():
        text = tabulate(rows, table.headings, disable_numparse=True, colalign=aligned)
        print(*filter(None, (textwrap.fill(how_to_read, 100), text)), sep="\n", end="\n\n")
