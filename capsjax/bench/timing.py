"""Timing that waits for results and keeps compilation apart."""

import dataclasses
import os
import platform
import time
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

import capsjax
from capsjax.ops import forms
from capsjax.ops.timing import in_turns


@dataclasses.dataclass(frozen=True)
class Job:
    """Compiled work. `run` returns only when the result is ready.

    The memory is XLA's own plan. The peak is the temporaries, arguments and results together.
    """

    run: Callable[[], Any]
    compile_seconds: float | None = None
    temporary_bytes: int | None = None
    peak_bytes: int | None = None


def compile_job(function: Callable[..., Any], *arguments: Any, carry: bool = False) -> Job:
    """With `carry`, the first result takes the place of the first argument, which is donated."""
    started = time.perf_counter()
    compiled = jax.jit(function, donate_argnums=(0,) if carry else ()).lower(*arguments).compile()
    return job_of(compiled, compiled, time.perf_counter() - started, *arguments, carry=carry)


def job_of(
    function: Callable[..., Any], compiled: Any, seconds: float, *arguments: Any, carry: bool
) -> Job:
    """For a function whose program has been `compiled` in these `seconds`."""
    first, *rest = jax.tree.map(jnp.array, arguments)

    def run() -> Any:
        nonlocal first
        result = jax.block_until_ready(function(first, *rest))
        if carry:
            first, result = result
        return result

    if (memory := compiled.memory_analysis()) is None:
        return Job(run, seconds)
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return Job(run, seconds, memory.temp_size_in_bytes, memory.temp_size_in_bytes + held)


def time_interleaved(jobs: Mapping[str, Job], seconds: float) -> dict[str, float]:
    return in_turns({name: job.run for name, job in jobs.items()}, seconds)


def matrix_rate(dtype: DTypeLike) -> float:
    """The device's operations per second in a large matrix product."""
    side = 1024 if forms.on_cpu() else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)
    job = compile_job(jnp.matmul, matrix, matrix)
    return 2 * side**3 / time_interleaved({"product": job}, 0.3)["product"]


def environment(dtype: DTypeLike) -> dict[str, Any]:
    """What a reader needs to know to compare figures."""
    device = jax.local_devices()[0]
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib", "flax")}
    return {
        "device": _processor() if device.platform == "cpu" else device.device_kind,
        "dtype": jnp.dtype(dtype).name,
        "matmul_precision": jax.config.jax_default_matmul_precision or "default",  # type: ignore[attr-defined]
        "matrix_gflops": matrix_rate(dtype) / 1e9,
        "python": platform.python_version(),
        "capsjax": capsjax.__version__,
        **versions,
    }


def are_results(record: object) -> bool:
    """Whether a benchmark has written this, judged by its `environment`."""
    return isinstance(record, dict) and "matrix_gflops" in str(record.get("environment"))


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    units = "with" if forms.multiplies_in_bfloat16() else "without"
    return f"{next(names, platform.machine())}, {os.cpu_count()} cores, {units} bfloat16"
