"""A transformer's dense layers and attention. On a CPU, without a gradient, they are kernels."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.counting import divide_up
from capsjax.ops.native.calls import Shape, call
from capsjax.ops.native.compiler import compiler
from capsjax.ops.native.library import HERE
from capsjax.ops.native.substitution import substitute_one
from capsjax.ops.squash import at_least_float32

Heads = Float[Array, "batch tokens heads width"]

_SOURCE = HERE / "transformer.cc"


def dense(
    x: Float[Array, "... inputs"],
    weights: Float[Array, "inputs outputs"],
    bias: Float[Array, " outputs"],
    gelu: bool = False,
) -> Float[Array, "... outputs"]:
    """x · weights + bias, and then any GELU."""

    def finished(y: Array, bias: Array) -> Array:
        return jax.nn.gelu(y + bias, approximate=False) if gelu else y + bias

    if not forms.fuses_transformer(x, weights):
        return finished(x @ weights, bias)
    rounds = forms.rounds_products()

    def plain(x: Array, weights: Array, bias: Array) -> Array:
        if rounds:
            x, weights = (y.astype(jnp.bfloat16) for y in (x, weights))
        return finished(jnp.matmul(x, weights, preferred_element_type=jnp.float32), bias)

    def fast(x: Array, weights: Array, bias: Array) -> Array:
        rows, lanes = x.reshape(-1, len(weights)), compiler().lanes
        room = (len(rows), divide_up(len(weights), 2 * lanes) * lanes) if rounds else (1,)
        arguments, shapes = [np.int32(gelu), rows, weights, bias], [(len(rows), len(bias)), room]
        y, _ = call(_SOURCE, "dense", {"rounded": rounds}, arguments, shapes)
        return y.reshape(*x.shape[:-1], len(bias))

    return _for_values(fast, plain, [(41, 51), (51, 83), (83,)], x, weights, bias)


def attend(queries: Heads, keys: Heads, values: Heads) -> Heads:
    """softmax(queries · keysᵀ / √width) · values, for each head."""

    def plain(queries: Heads, keys: Heads, values: Heads) -> Heads:
        logits = jnp.einsum("bqhd,bkhd->bhqk", queries / math.sqrt(queries.shape[-1]), keys)
        shares = jax.nn.softmax(at_least_float32(logits)).astype(values.dtype)
        return jnp.einsum("bhqk,bkhd->bqhd", shares, values)

    def fast(*arrays: Heads) -> Heads:
        return call(_SOURCE, "attend", {"rounded": False}, arrays, [arrays[0].shape])[0]

    if not forms.fuses_transformer(jax.lax.collapse(queries, 2), keys):
        return plain(queries, keys, values)
    return _for_values(fast, plain, [(2, 71, 2, 19)] * 3, queries, keys, values)


def _for_values(
    fast: Callable[..., Array], plain: Callable[..., Array], small: Sequence[Shape], *arrays: Array
) -> Array:
    """The kernel has no backward pass, so any derivative is that of the plain function."""

    @jax.custom_jvp
    def function(*arrays: Array) -> Array:
        return substitute_one(fast, plain, arrays, small)

    function.defjvp(functools.partial(jax.jvp, plain))
    return function(*arrays)
