"""Checks and times capsjax on this machine's device, and writes tables to paste into a report.

Each part runs in a process of its own, within a share of the time. One that crashes or runs out of
time keeps the rows that it has, and the report says so.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from tabulate import tabulate

import capsjax
from benchmarks import baselines
from capsjax.bench import checks, routing, timing
from capsjax.cli import process
from capsjax.errors import InputError
from capsjax.files import write_text
from capsjax.messages import only_warnings
from capsjax.ops import forms
from capsjax.ops.cuda import launches
from capsjax.ops.trials import verdicts
from capsjax.outputs import require_replaceable
from capsjax.runs.folder import RunFolder

Row = dict[str, Any]

_TITLE = "# capsjax on this device\n"
# Between them, these run every kernel and every array form.
_CHECKED = {
    "dynamic": ("1152x8-10x16", "4x4x32x8-8x32", "transposed:4x4x4x16-4x16"),
    "em": ("windowed:4x4x8x16-8x16", "4x4x8x8-8x16"),
    "dynamic3d": ("4x4x32x8-8x32", "windowed:4x4x8x16-8x16"),
}
_TIMED = ("1152x8-10x16", "4x4x32x8-8x32", "256x8-100x16")


def machine(_: argparse.Namespace) -> Iterator[Row]:
    row = timing.environment(forms.compute_dtype("auto"))
    row["kernels"] = (obstacle := forms.why_no_kernel([])) or "can be compiled"
    if not (obstacle or forms.on_cpu()):
        driver, _, compiler = launches.software()
        row |= {"driver_cuda": driver, "nvrtc": ".".join(map(str, compiler))}
    yield row


def checked(_: argparse.Namespace) -> Iterator[Row]:
    dtype = forms.compute_dtype("auto")
    with verdicts.chooser(verdicts.on_trust):
        for rule, sizes in _CHECKED.items():
            for size in sizes:
                yield from checks.routing(routing.Workload.parse(size, rule=rule), dtype)
    yield from checks.convolution(dtype)


def timed(_: argparse.Namespace) -> Iterator[Row]:
    batch = 64 if forms.on_cpu() else 256
    with verdicts.chooser(verdicts.on_trust):
        for size in _TIMED:
            workload = routing.Workload.parse(size, batch=batch)
            ours = {"batch": batch, "our_form": workload.form("float32")}
            yield from (ours | row for row in baselines.routing([workload], True, seconds=1))


def trained(options: argparse.Namespace, form: str = "auto") -> Iterator[Row]:
    config = capsjax.get_config(options.config)
    config.update(steps=options.steps or (5 if forms.on_cpu() else 400), routing_form=form)
    config.data.source = options.data or config.data.source
    with tempfile.TemporaryDirectory() as folder, only_warnings():
        result = capsjax.train_and_evaluate(config, folder)
        taken = ", ".join(RunFolder(Path(folder)).forms().values()) or form
    figures = {x: result[x] for x in ("steps", "images_per_second", "validation_accuracy")}
    yield {"config": options.config, "routing": taken, **figures}


class Part(NamedTuple):
    title: str
    share: float  # Of the time. What one part leaves goes to the later ones.
    rows: Callable[[argparse.Namespace], Iterator[Row]]


PARTS = {
    "machine": Part("The machine", 1, machine),
    "checks": Part("Each form against the plain one, in values and gradients", 5, checked),
    "training": Part("A short run, with the forms that it chooses", 7, trained),
    "routing": Part("Dynamic routing, forward and backward, in float32", 4, timed),
    "arrays": Part("The same run on stored votes", 3, lambda options: trained(options, "stored")),
}


def in_another_process(part: str, seconds: float) -> tuple[list[Row], str | None]:
    """Its rows, and why they end early if they do."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rows.jsonl")).touch()
        command = [sys.executable, "-m", "benchmarks.evidence", *sys.argv[1:]]
        command += ["--parts", part, f"--rows={path}"]
        try:
            status = subprocess.run(command, timeout=seconds).returncode
            trouble = f"It failed, with status {status}." if status else None
        except subprocess.TimeoutExpired:
            trouble = f"It was stopped after {seconds:.0f} s. Give it more --minutes."
        rows = list(map(json.loads, path.read_text().splitlines()))
    if not all(row.get("passed", True) for row in rows):
        trouble = " ".join(filter(None, ["A form differs from the plain one.", trouble]))
    return rows, trouble


def write_rows(options: argparse.Namespace) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    process.tune()
    jax.config.update("jax_enable_compilation_cache", False)  # It would hide the compile times.
    with options.rows.open("w") as file:
        for row in PARTS[options.parts[0]].rows(options):
            print(json.dumps(row), file=file, flush=True)


def write_report(options: argparse.Namespace) -> bool:
    """Says whether all went well."""
    require_replaceable(options.output, lambda x: x.read_text("utf-8").startswith(_TITLE))
    deadline, text, is_whole = time.monotonic() + 60 * options.minutes, _TITLE, True
    for n, name in enumerate(options.parts):
        share = PARTS[name].share / sum(PARTS[x].share for x in options.parts[n:])
        rows, trouble = in_another_process(name, share * (deadline - time.monotonic()))
        table = tabulate(rows, "keys", "github", floatfmt=".4g", missingval="-")
        section = "\n\n".join(filter(None, [f"\n## {PARTS[name].title}", table, trouble])) + "\n"
        print(section, end="", flush=True)
        write_text(options.output, text := text + section)
        is_whole = is_whole and not trouble
    print(f"\nWrote {options.output}.")
    return is_whole


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--minutes", type=float, default=9.5, help="the most that it takes in all")
    add("--config", default="cifar10", help="for the short run")
    add("--data", help="in place of the config's, such as a local copy of CIFAR-10")
    add("--steps", type=int, help="default: 400, or 5 on a CPU")
    add("--output", type=Path, default="evidence.md")
    add("--rows", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        if options.rows:
            write_rows(options)
        elif not write_report(options):
            sys.exit(1)
    except InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
