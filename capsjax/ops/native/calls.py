"""Calling a compiled kernel from JAX."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from capsjax.ops.native import compiler
from capsjax.ops.native.library import Library

Shape = Sequence[int]
_MOST_THREADS = 32

# Within `with only_shapes(True)`, what is traced may never run, and so no kernel is built early.
only_shapes = jax.make_user_context(False)

_traced: dict[str, Library] = {}


def call(
    source: Path,
    function: str,
    constants: Mapping[str, compiler.Constant],
    arguments: Sequence[Any],
    results: Sequence[Shape],
) -> list[Array]:
    """Runs a function of a C++ file, in which the constants are macros. Its results are float32.

    This only names the kernel. `substitute` sees to it that it is built, tried and loaded.
    """
    macros = compiler.as_macros({"lanes": compiler.compiler().lanes, **constants})
    kernel = Library(compiler.compiler(), source, function, macros)
    _traced[kernel.name] = kernel
    shapes = [jax.ShapeDtypeStruct(tuple(shape), jnp.float32) for shape in results]
    return list(jax.ffi.ffi_call(kernel.name, shapes)(np.int32(threads()), *arguments))


def kernels_in(jaxpr: Any) -> Iterator[Library]:
    """Those that a traced function calls."""
    for equation in jaxpr.eqns:
        if kernel := _traced.get(equation.params.get("target_name")):
            yield kernel
        for inner in programs_in(equation):
            yield from kernels_in(inner)


def programs_in(equation: Any) -> list[Any]:
    """The jaxprs of a call, a loop or some branches."""
    parameters = jax.tree.leaves(list(equation.params.values()))
    return [getattr(x, "jaxpr", x) for x in parameters if hasattr(x, "eqns")]


def threads() -> int:
    """The most that one kernel uses. XLA's pool may have fewer."""
    return min(os.cpu_count() or 1, _MOST_THREADS)
