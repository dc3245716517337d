"""Check and time the routing rules on this machine's CPU, GPU or TPU."""

import argparse
from collections.abc import Sequence
from typing import Any

import jax
from jax.typing import DTypeLike
from tqdm import tqdm

import capsjax
from capsjax.bench import checks, routing, timing
from capsjax.errors import TrainingError
from capsjax.files import local_path, write_json
from capsjax.ops import forms
from capsjax.ops.trials import verdicts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rules", nargs="+", help="default: all, with any that --import adds")
    add(
        "--sizes",
        nargs="+",
        default=routing.USUAL_SIZES + routing.OTHER_SIZES,
        help="as in 640x8-10x32, 4x4x32x8-8x32",
    )
    add("--passes", nargs="+", type=int, default=[1, 3], help="default: 1 3")
    add("--batch", type=int, default=64, help="default: 64")
    add("--no-sweeps", action="store_true", help="skip the layers up to ten times as large")
    add("--dtype", default="auto", help="float32, bfloat16 or float16 (default: as in training)")
    add("--form", default="auto", choices=("auto", *forms.ROUTING_FORMS), help="default: all")
    add("--no-checks", action="store_true", help="skip the comparison with the plain form")
    add("--seconds", type=float, default=0.5, help="the least time spent timing each case")
    add("--output", default="bench.json", help="the plot and the tables go beside it")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import paper_files
    from capsjax.bench import report

    rules = options.rules or capsjax.list_rules()
    cases = routing.plan(rules, options.sizes, options.passes, options.batch, not options.no_sweeps)
    dtype, output = forms.compute_dtype(options.dtype), local_path(options.output)
    results = paper_files.Results(output, timing.are_results, output.parent)
    output.parent.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_compilation_cache", False)  # It would hide the compile times.
    with forms.as_configured(options.form, dtype), verdicts.chooser(verdicts.on_trust):
        environment = timing.environment(dtype) | {"form": options.form}
        print(report.caption(environment), flush=True)
        checked = [] if options.no_checks else _check(cases, dtype)
        if checked:
            print(report.describe_checks(checked), flush=True)
        rows: list[dict] = []
        rate, all_forms = environment["matrix_gflops"], options.form == "auto"
        record = {"environment": environment, "checks": checked, "routing": rows}
        for sweep, rivals in tqdm(routing.rivals(cases), "Timing", disable=None, leave=False):
            rows += routing.measure(sweep, rivals, dtype, rate, options.seconds, all_forms)
            write_json(output, record)
    print(f"\n{paper_files.as_markdown(table := report.routing_table(rows))}")
    print(*report.describe_noise(rows), *report.describe_forms(rows), sep="\n")
    print(results.write(record, table, report.plot_routing(rows, environment)))
    if failed := [row for row in checked if not row["passed"]]:
        raise TrainingError(
            f"{len(failed)} fast forms differ from the plain one on this device, such as "
            f"{failed[0]['form']} for {failed[0]['work']}. Do not train with them, and please "
            f"report this with {output}."
        )


def _check(cases: Sequence[tuple[str, routing.Workload]], dtype: DTypeLike) -> list[dict[str, Any]]:
    """Each rule at each size that was asked for, at its largest pass count."""
    grid = sorted((case for sweep, case in cases if sweep == "grid"), key=lambda case: case.passes)
    chosen = {(case.size, case.votes, case.rule): case for case in grid}.values()
    rows = list(checks.convolution(dtype))
    for case in tqdm(chosen, "Checking", disable=None, leave=False):
        rows += checks.routing(case, dtype)
    return rows
