"""Runs the accelerator set, or the parts named, and writes one result file."""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

import capsjax
from benchmarks import baselines, shapes, training
from capsjax.bench import report, routing, timing
from capsjax.cli import process
from capsjax.files import write_json
from capsjax.models.registry import get_model_class
from capsjax.ops import forms
from capsjax.outputs import require_replaceable

ACCELERATOR_SET = ("routing", "baselines", "step", "models")
PARTS = (*ACCELERATOR_SET, "drawn", "unet", "dinov2", "claim", "loop", "start")
_RESCAPS = "cifar10_pooled"  # The config by which that model is timed.


def measure(part: str, options: argparse.Namespace, matrix_gflops: float) -> Iterator[Any]:
    def config(name: str, **changes: Any) -> ConfigDict:
        config = capsjax.get_config(name)
        config.update(batch_size=options.batch, **changes)
        return config

    def configs(*names: str) -> dict[str, ConfigDict]:
        return {name: config(name) for name in names}

    seconds = options.seconds
    if part == "routing":
        cases = routing.plan(options.rules, options.sizes, [3], options.batch, False)
        for rivals in routing.rivals(cases):
            yield from routing.measure(*rivals, forms.compute_dtype("auto"), matrix_gflops, 0.5)
    elif part == "baselines":
        workloads = [routing.Workload.parse(x, batch=options.batch) for x in options.sizes]
        yield from baselines.routing(workloads, options.torch_compile, seconds)
    elif part == "drawn":
        workloads = shapes.drawn(options.seed, options.count)
        yield from (rows := list(baselines.routing(workloads, options.torch_compile, seconds)))
        yield from baselines.summary(rows)
    elif part == "unet":
        yield from baselines.unet((2, 40, 56, 40), options.torch_compile, 5 * seconds)
    elif part == "dinov2":
        yield from baselines.dinov2(4, 224, options.torch_compile, 5 * seconds)
    elif part == "step":
        paper = config("cifar10_paper", dtype="float32")
        yield from baselines.step(paper, options.torch_compile, 5 * seconds)
    elif part == "models":
        for name in options.configs:
            yield from training.steps(configs(name), "auto", seconds)
    elif part == "claim":
        for form in ("stored", "auto"):
            variants = configs("cifar10_paper", "cifar10_paper_modified", "capsnet_cifar10")
            yield from training.steps(variants, form, 3 * seconds)
    elif part == "loop":
        yield from training.loop(config("cifar10_small"), steps_per_epoch=100)
    else:
        yield from training.start(_RESCAPS, options.data)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=ACCELERATOR_SET)
    add("--rules", nargs="+", default=capsjax.list_rules(), help="for the part called routing")
    add("--sizes", nargs="+", default=routing.USUAL_SIZES, help="as for capsjax bench")
    add("--configs", nargs="+", default=[_RESCAPS], help='for the part called models, or "all"')
    add("--seed", type=int, default=2, help="of the layers in the part called drawn")
    add("--count", type=int, default=24, help="of those layers")
    add("--batch", type=int, default=64)
    add("--seconds", type=float, default=3, help="scales the time spent timing")
    add("--torch-compile", action="store_true", help="adds that baseline, which compiles slowly")
    add("--data", default="cifar10", help="the data for the part called start")
    add("--output", type=Path, default="benchmarks.json")
    options = parser.parse_args()
    require_replaceable(options.output, lambda x: timing.are_results(json.loads(x.read_bytes())))
    if options.configs == ["all"]:
        classifiers = capsjax.list_models("one_label", pretrained=False)
        classifiers = [x for x in classifiers if get_model_class(x).takes_images]
        options.configs = [{"rescaps": _RESCAPS}.get(x, x) for x in (*classifiers, "segcaps")]

    # PyTorch and the started commands share the GPU with this process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    process.tune()  # The baselines run in this process, and so get the same allocator settings.
    jax.config.update("jax_enable_compilation_cache", False)
    environment = timing.environment(forms.compute_dtype("auto")) | {"batch": options.batch}
    results: dict[str, Any] = {"environment": environment}
    print(report.caption(environment))
    write_json(options.output, results)
    for part in options.parts:
        results[part] = list(measure(part, options, environment["matrix_gflops"]))
        write_json(options.output, results)
        print(f"\n{part}\n{report.table(results[part])}", flush=True)


if __name__ == "__main__":
    main()
