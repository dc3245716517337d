"""Calling a compiled kernel from JAX."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from capsjax.ops.native import compiler

Shape = Sequence[int]
_MOST_THREADS = 32
_NO_TARGET = compiler.Target("capsjax_never_run", scratch_bytes=1)

# Within `with only_shapes(True)`, nothing is compiled, and what is traced cannot run.
only_shapes = jax.make_user_context(False)


def call(
    source: Path,
    function: str,
    constants: Mapping[str, compiler.Constant],
    arguments: Sequence[ArrayLike],
    results: Sequence[Shape],
    scratches: int = 1,
) -> list[Array]:
    """Runs a function of a C++ file. Its results are float32, and have these shapes.

    Each thread gets as many `scratches` in a row, of the type that the function declares.
    """
    target = _NO_TARGET if only_shapes.value else compiler.target(source, function, constants)
    shapes = [jax.ShapeDtypeStruct(tuple(shape), jnp.float32) for shape in results]
    scratch = jax.ShapeDtypeStruct((threads(), scratches * target.scratch_bytes), jnp.uint8)
    return list(jax.ffi.ffi_call(target.name, [*shapes, scratch])(*arguments))[:-1]


def threads() -> int:
    """The most that one kernel uses. XLA's pool may have fewer."""
    return min(os.cpu_count() or 1, _MOST_THREADS)


@jax.custom_vjp
def swap_axes(x: Float[Array, "count rows columns"]) -> Float[Array, "count columns rows"]:
    count, rows, columns = x.shape
    return call(compiler.HERE / "transpose.cc", "swap_axes", {}, [x], [(count, columns, rows)])[0]


swap_axes.defvjp(lambda x: (swap_axes(x), None), lambda _, gradient: (swap_axes(gradient),))
