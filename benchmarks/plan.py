"""Compiles layers and whole steps for GPUs that need not be there, and prints what they would do.

The figures are counts, and no times. Bytes are those of each launch's operands and results, so they
leave out what a launch reads twice.
"""

import argparse
import functools
import os
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from tabulate import tabulate

import capsjax
from benchmarks import plain_jax, shapes
from benchmarks.cards import CARDS, Card
from benchmarks.training import on_noise
from capsjax.bench.routing import Workload
from capsjax.messages import only_warnings

Row = dict[str, Any]

# The kernels were written with these in view.
_KNOWN = {"1152x8-10x16": 256, "256x8-100x16": 256, "4x4x32x8-8x32": 256, "14x14x10x8-12x8": 64}


def layer(workload: Workload, card: Card) -> Row:
    """Three passes of dynamic routing, forward and backward, in float32, beside plain JAX."""
    variables, children = workload.shapes()
    work = jax.value_and_grad(functools.partial(plain_jax.total_length, passes=3), (0, 1))
    with capsjax.use_forms(backend="gpu", routing="fused"):
        ours = card.counts(workload.work(backward=True), variables, children)
        plain = card.counts(work, variables["params"]["transforms"], children)
    shares = {f"{x}_share": ours[f"{x}_mib"] / plain[f"{x}_mib"] for x in ("moved", "temporary")}
    named = {"votes": workload.votes, "size": workload.size, "batch": workload.batch}
    return {**named, **ours, **shares}


def step(name: str, card: Card) -> Row:
    """One step of a config, from choosing its batch to the new weights."""
    config = capsjax.get_config(name)
    config.dtype = card.dtype
    if config.augment.flip is None:  # As on the real data.
        config.augment.flip = config.data.source == "cifar10"
    with capsjax.use_forms(backend="gpu"), only_warnings():
        plan = on_noise(config, 8 * config.batch_size)
        whole, own = plan.feed.shapes()
        arguments = plan.trainer.state_shapes, *whole, *own
        counts = card.counts(plan.feed.step.function, *arguments, donated=(0,))
    return {"config": name, "dtype": card.dtype, **counts}


def means(rows: Sequence[Row]) -> Iterator[Row]:
    for votes in dict.fromkeys(row["votes"] for row in rows):
        for share in ("moved_share", "temporary_share"):
            values = [row[share] for row in rows if row["votes"] == votes]
            mean = statistics.geometric_mean(values)
            yield {"votes": votes, "of": share, "geometric_mean": mean, "worst": max(values)}


def show(title: str, rows: Sequence[Row]) -> None:
    if rows:
        table = tabulate(rows, "keys", floatfmt=".3f", missingval="-")
        print(f"\n{title}\n{table}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plan", description=__doc__)
    add = parser.add_argument
    add("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    add("--sizes", nargs="*", help="as for capsjax bench: dense, or by 3D convolution")
    add("--batch", type=int, default=256, help="for those sizes")
    add("--drawn", type=int, default=24, help="how many random layers of each kind")
    add("--seed", type=int, default=1)
    add("--configs", nargs="*", default=["cifar10_pooled", "cifar10_wide"], help="for whole steps")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Orbax brings in google-auth, which would probe.
    sizes = _KNOWN if options.sizes is None else dict.fromkeys(options.sizes, options.batch)
    print(f"JAX {jax.__version__}. A share is of what plain JAX needs.")
    try:
        for card in map(CARDS.__getitem__, options.cards):
            named = [
                layer(Workload.parse(size, batch=batch), card) for size, batch in sizes.items()
            ]
            show(f"{card.name}: layers", named)
            rows = [
                layer(workload, card)
                for workload in shapes.drawn_for_a_gpu(options.seed, options.drawn)
            ]
            show(f"{card.name}: layers drawn with seed {options.seed}", rows)
            show(f"{card.name}: their means", list(means(rows)))
            show(f"{card.name}: steps", [step(name, card) for name in options.configs])
    except capsjax.InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
