"""capsjax against the baselines. Each must give our numbers before it is timed."""

import functools
import importlib
import importlib.util
import statistics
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
from capsjax.bench.timing import Job, compile_job
from capsjax.messages import times
from capsjax.models.backbones.dinov2 import DinoV2
from capsjax.models.unet import UNet
from capsjax.ops import forms
from capsjax.ops.timing import in_turns

Row = dict[str, Any]

_PAUSE = 0.02  # Seconds.


def routing(workloads: Sequence[Workload], torch_compile: bool, seconds: float) -> Iterator[Row]:
    """Dynamic routing with three passes, forward and backward."""
    for workload in workloads:
        variables, children = workload.arguments()
        transforms = variables["params"]["transforms"]
        plain = functools.partial(plain_jax.total_length, passes=workload.passes)
        jobs = {
            "capsjax": workload.job(backward=True),
            "plain JAX": compile_job(jax.value_and_grad(plain, (0, 1)), transforms, children),
        }
        for manner in _manners(torch_compile):
            job = _torch().routing_job(transforms, children, workload.passes, manner)
            jobs[manner.name] = job
        require_agreement({name: job.run() for name, job in jobs.items()})
        yield from _compare(f"{workload.size}, batch {workload.batch}", jobs, seconds)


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
    for manner in _manners(torch_compile):
        jobs[manner.name] = _torch().step_job(params, *batch, config, manner)
    # The second loss depends on every gradient, and on the optimiser.
    require_agreement({name: [job.run(), job.run()] for name, job in jobs.items()})
    yield from _compare("training step", jobs, seconds)


def unet(shape: Sequence[int], torch_compile: bool, seconds: float) -> Iterator[Row]:
    """The loss and the gradients of `unet`, on a batch of grey volumes."""
    random, model = np.random.default_rng(0), UNet(num_classes=3)
    volumes, labels = (
        random.standard_normal((*shape, 1), np.float32),
        random.integers(3, size=shape),
    )
    variables = jax.jit(model.init)(jax.random.key(0), volumes)

    def loss(params: PyTree, volumes: Array, labels: Array) -> Array:
        with_params = {**variables, "params": params}
        output, _ = model.apply(with_params, volumes, train=True, mutable=["batch_stats"])
        return optax.softmax_cross_entropy_with_integer_labels(output.logits, labels).mean()

    arguments = variables["params"], volumes, labels
    jobs = {"capsjax": compile_job(jax.value_and_grad(loss), *arguments)}
    for manner in _manners(torch_compile):
        jobs[manner.name] = _torch("torch_networks").unet_job(*arguments, manner)
    require_agreement({name: jax.tree.leaves(job.run())[0] for name, job in jobs.items()})
    yield from _compare(f"unet on {times(shape)}", jobs, seconds)


def dinov2(count: int, side: int, torch_compile: bool, seconds: float) -> Iterator[Row]:
    """The features of DINOv2 small, with random weights, in the type that a run would choose."""
    body = DinoV2(grid=side // DinoV2.patch, dtype=forms.compute_dtype("auto"))
    images = np.random.default_rng(0).standard_normal((count, side, side, 3), np.float32)
    variables = jax.jit(body.init)(jax.random.key(0), images)
    jobs = {}
    for name, rounds in {"capsjax": forms.may_round("auto"), "capsjax, to predict": False}.items():
        with forms.rounding(rounds):
            jobs[name] = compile_job(lambda *x: body.apply(*x)[1], variables, images)
    for manner in _manners(torch_compile):
        job = _torch("torch_networks").dinov2_job(variables["params"], images, body, manner)
        jobs[manner.name] = job
    require_agreement(
        {name: job.run() for name, job in jobs.items()}, "capsjax, to predict", rounded=["capsjax"]
    )
    yield from _compare(f"DINOv2 on {count} images of {side} pixels", jobs, seconds)


def summary(rows: Sequence[Row]) -> Iterator[Row]:
    """For each baseline, the geometric mean of its ratios, and the least."""
    for code in dict.fromkeys(row["code"] for row in rows if row["code"] != "capsjax"):
        ratios = [row["ratio"] for row in rows if row["code"] == code]
        yield {"work": "geometric mean", "code": code, "ratio": statistics.geometric_mean(ratios)}
        yield {"work": "worst case", "code": code, "ratio": min(ratios)}


def require_agreement(
    results: Mapping[str, PyTree], reference: str = "capsjax", rounded: Sequence[str] = ()
) -> None:
    for name, result in results.items():
        tolerance = 1e-3 if forms.on_cpu() else 5e-2  # Accelerators round the inputs of products.
        if "bfloat16" in name or name in rounded:
            tolerance = 1e-1
        leaves = jax.tree.leaves(result), jax.tree.leaves(results[reference])
        for theirs, ours in zip(*leaves, strict=True):
            theirs = theirs.float().cpu() if hasattr(theirs, "cpu") else theirs
            error = np.abs(np.asarray(theirs) - np.asarray(ours)).max() / np.abs(ours).max()
            if not error <= tolerance:
                raise AssertionError(f"{name} differs from capsjax by {error:.1e}.")


def _manners(torch_compile: bool) -> list[Any]:
    """There are none without PyTorch, or if it cannot use the device."""
    if not (importlib.util.find_spec("torch") and _torch().device()):
        return []
    return list(_torch().manners(torch_compile, forms.multiplies_in_bfloat16()))


def _torch(module: str = "plain_torch") -> Any:
    return importlib.import_module(f"benchmarks.{module}")


def _compare(work: str, jobs: Mapping[str, Job], seconds: float) -> Iterator[Row]:
    taken = in_turns({name: job.run for name, job in jobs.items()}, seconds, _PAUSE)
    for name, job in jobs.items():
        yield {
            "work": work,
            "code": name,
            "ms": taken[name] * 1e3,
            "ratio": taken[name] / taken["capsjax"],
            "temporary_mib": job.temporary_bytes and job.temporary_bytes / 2**20,
            "compile_s": job.compile_seconds,
        }
