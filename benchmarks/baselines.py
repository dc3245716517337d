"""capsjax against the baselines, in float32. Each must give our numbers before it is timed."""

import functools
import importlib
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict

from benchmarks import plain_jax
from benchmarks.training import Step
from capsjax.bench.routing import Workload
from capsjax.bench.timing import Job, compile_job, time_interleaved
from capsjax.ops import forms

Row = dict[str, Any]


def routing(sizes: Sequence[str], batch: int, torch_compile: bool, seconds: float) -> Iterator[Row]:
    """Dynamic routing with three passes, forward and backward."""
    for size in sizes:
        workload = Workload.parse(size, batch=batch)
        variables, children = workload.arguments()
        transforms = variables["params"]["transforms"]
        plain = functools.partial(plain_jax.total_length, passes=workload.passes)
        jobs = {
            "capsjax": workload.job(backward=True),
            "plain JAX": compile_job(jax.value_and_grad(plain, (0, 1)), transforms, children),
        }
        for name, torch, compiled in _torch_baselines(torch_compile):
            jobs[name] = torch.routing_job(transforms, children, workload.passes, compiled)
        require_agreement({name: job.run() for name, job in jobs.items()})
        yield from _compare(size, jobs, seconds)


def step(config: ConfigDict, torch_compile: bool, seconds: float) -> Iterator[Row]:
    """A training step of `cifar10_paper`, at any width."""
    ours = Step.of(config)
    params, batch = ours.state.variables["params"], (ours.images, ours.labels)
    adam = optax.adam(config.optimizer.learning_rate)

    def plain(state: PyTree, images: Array, labels: Array) -> tuple[PyTree, Array]:
        params, moments = state
        loss, gradients = jax.value_and_grad(plain_jax.paper_loss)(
            params, images, labels, config.model
        )
        updates, moments = adam.update(gradients, moments)
        return (optax.apply_updates(params, updates), moments), loss

    jobs = {
        "capsjax": ours.job(),
        "plain JAX": compile_job(plain, (params, adam.init(params)), *batch, carry=True),
    }
    for name, torch, compiled in _torch_baselines(torch_compile):
        jobs[name] = torch.step_job(params, *batch, config, compiled)
    # The second loss depends on every gradient, and on the optimiser.
    require_agreement({name: [job.run(), job.run()] for name, job in jobs.items()})
    yield from _compare("training step", jobs, seconds)


def require_agreement(results: Mapping[str, PyTree]) -> None:
    tolerance = 1e-3 if forms.on_cpu() else 5e-2  # Accelerators round the inputs of products.
    for name, result in results.items():
        leaves = jax.tree.leaves(result), jax.tree.leaves(results["capsjax"])
        for theirs, ours in zip(*leaves, strict=True):
            theirs = theirs.cpu() if hasattr(theirs, "cpu") else theirs
            error = np.abs(np.asarray(theirs) - np.asarray(ours)).max() / np.abs(ours).max()
            if not error <= tolerance:
                raise AssertionError(f"{name} differs from capsjax by {error:.1e}.")


def _torch_baselines(torch_compile: bool) -> Iterator[tuple[str, Any, bool]]:
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("benchmarks.plain_torch")
        if torch.device():
            yield "PyTorch", torch, False
            if torch_compile:
                yield "torch.compile", torch, True


def _compare(work: str, jobs: Mapping[str, Job], seconds: float) -> Iterator[Row]:
    times = time_interleaved(jobs, seconds)
    for name, job in jobs.items():
        yield {
            "work": work,
            "code": name,
            "ms": times[name] * 1e3,
            "ratio": times[name] / times["capsjax"],
            "temporary_mib": job.temporary_bytes and job.temporary_bytes / 2**20,
            "compile_s": job.compile_seconds,
        }
