"""Time the routing rules on this machine's CPU, GPU or TPU."""

import argparse
from pathlib import Path

import jax

import capsjax
from capsjax.bench import routing, timing
from capsjax.errors import InputError
from capsjax.files import write_json
from capsjax.ops import forms


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rules", nargs="+", default=capsjax.list_rules(), help="default: all")
    add(
        "--sizes",
        nargs="+",
        default=routing.USUAL_SIZES + routing.OTHER_SIZES,
        help="as in 640x8-10x32, 4x4x32x8-8x32",
    )
    add("--passes", nargs="+", type=int, default=[1, 3], help="default: 1 3")
    add("--batch", type=int, default=64, help="default: 64")
    add("--no-sweeps", action="store_true", help="skip the layers up to ten times as large")
    add("--dtype", default="auto", help="float32 or bfloat16 (default: as in training)")
    add("--form", default="auto", choices=("auto", *forms.ROUTING_FORMS))
    add("--seconds", type=float, default=0.5, help="the least time spent timing each case")
    add("--output", type=Path, default="bench.json", help="the plot goes beside it, as a PNG")


def run(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from capsjax.bench import report

    cases = routing.plan(
        options.rules, options.sizes, options.passes, options.batch, not options.no_sweeps
    )
    dtype, output = forms.compute_dtype(options.dtype), options.output.expanduser()
    if output.suffix.lower() != ".json" or output.is_dir():
        raise InputError(f"--output must name a .json file, not {output}.")
    output.parent.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_compilation_cache", False)  # It would hide the compile times.
    environment = timing.environment(dtype) | {"form": options.form}
    print(report.caption(environment), flush=True)
    rows: list[dict] = []
    with capsjax.use_forms(routing=options.form):
        for sweep, case in tqdm(cases, disable=None, leave=False):
            rows += routing.measure(
                sweep, case, dtype, environment["matrix_gflops"], options.seconds
            )
            write_json(output, {"environment": environment, "routing": rows})
    report.plot_routing(output.with_suffix(".png"), rows, environment)
    print(report.table(rows), f"Wrote {output} and {output.with_suffix('.png')}.", sep="\n")
