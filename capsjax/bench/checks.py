"""Holding each fast form to the plain one, in values and gradients, on the device at hand."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from capsjax.bench.routing import Workload
from capsjax.ops import forms
from capsjax.ops.conv import convolve
from capsjax.ops.trials.contest import TOLERANCE, relative_error
from capsjax.ops.windows import Window

_MOST_EXAMPLES = 4  # The plain form holds all their votes.
Row = dict[str, Any]


def routing(workload: Workload, dtype: DTypeLike) -> Iterator[Row]:
    """A row for each form that the workload has."""
    examples = min(workload.batch, _MOST_EXAMPLES)
    # Tiles shrink with the batch, so that there are about as many as when it is timed.
    tile_size = max(forms.tile_size() * examples // workload.batch, 1)
    arguments = dataclasses.replace(workload, batch=examples).arguments()

    def run(dtype: DTypeLike, form: str | None = None) -> list[np.ndarray]:
        def parents(variables: PyTree, children: Array) -> PyTree:
            return workload.layer(dtype, plain=not form).apply(variables, children)[:2]

        with forms.use_forms(routing=form or "auto", tile_size=tile_size):
            return _with_gradients(parents, arguments, dtype)

    work = f"{workload.size}, {workload.votes} votes, {workload.rule}"
    expected = run(jnp.float32)
    for form in workload.forms(dtype):
        yield _row(work, form, {x: run(x, form) for x in _types(dtype)}, expected)


def convolution(dtype: DTypeLike) -> Iterator[Row]:
    """A row for each form but `lax`, which is the plain one."""
    random = np.random.default_rng(0)
    arguments = [random.standard_normal(x, np.float32) for x in ((4, 9, 8, 32), (3, 3, 32, 24))]

    def run(dtype: DTypeLike, form: str, stride: int) -> list[np.ndarray]:
        def in_that_type(x: Array, kernel: Array) -> Array:
            return convolve(x.astype(dtype), kernel.astype(dtype), Window(3, stride))

        with forms.use_forms(conv=form):
            return _with_gradients(in_that_type, arguments, dtype)

    has_kernels = forms.on_cpu() and not forms.why_no_kernel(arguments)
    left_out = ("lax",) if has_kernels else ("lax", "fused")
    for stride in (1, 2):
        expected = run(jnp.float32, "lax", stride)
        for form in (form for form in forms.CONV_FORMS if form not in left_out):
            results = {x: run(x, form, stride) for x in _types(dtype)}
            yield _row(f"3x3 convolution, stride {stride}", form, results, expected)


def _types(dtype: DTypeLike) -> list[jnp.dtype]:
    return list(dict.fromkeys([jnp.dtype(jnp.float32), jnp.dtype(dtype)]))


def _with_gradients(
    function: Callable[..., PyTree], arguments: Any, dtype: DTypeLike
) -> list[np.ndarray]:
    """The results, and the gradient of a random projection of them for each argument."""

    def both(*arguments: PyTree) -> list[Array]:
        results, pull_back = jax.vjp(function, *arguments)
        random = np.random.default_rng(1)
        direction = jax.tree.map(lambda x: random.normal(size=x.shape).astype(x.dtype), results)
        gradients = [jax.tree.leaves(tree) for tree in pull_back(direction)]
        return jax.tree.leaves(results) + [
            jnp.concatenate(list(map(jnp.ravel, x))) for x in gradients
        ]

    with forms.as_configured("auto", dtype):
        return [np.asarray(x, np.float64) for x in jax.jit(both)(*arguments)]


def _row(
    work: str, form: str, results: Mapping[jnp.dtype, list[np.ndarray]], expected: list[np.ndarray]
) -> Row:
    """Float32 gives the verdict. A shorter type shows what it rounds away, and must stay finite."""
    errors = {f"{x.name}_error": relative_error(result, expected) for x, result in results.items()}
    passed = errors["float32_error"] <= TOLERANCE and all(map(math.isfinite, errors.values()))
    return {"work": work, "form": form, **errors, "passed": passed}
