"""What follows a convolution: a norm's sums and scaling, ReLU and the squash, fused on a CPU."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from capsjax.ops import forms
from capsjax.ops.counting import divide_up
from capsjax.ops.native.calls import Shape, call
from capsjax.ops.native.compiler import compiler
from capsjax.ops.native.library import HERE
from capsjax.ops.native.substitution import substitute_one
from capsjax.ops.squash import squash

Map = Float[Array, "*rows channels"]
PerChannel = Float[Array, " channels"]

_FEWEST_LANES = 4
_NUMBERS_IN_A_PART, _MOST_PARTS = 2**16, 256
_ROWS_OF_A_TRIAL = 37


@dataclasses.dataclass(frozen=True)
class Activation:
    """A `gain`, any ReLU, and then the squash if the channels are capsules `[dim, types]`."""

    relu: bool = False
    dim: int | None = None
    gain: float = 1.0

    def __call__(self, x: Map) -> Map:
        if self.dim and self.has_kernels(x):
            return self.after_scaling(x, jnp.ones(x.shape[-1]), jnp.zeros(x.shape[-1]))
        return self._by_arrays(x * self.gain if self.gain != 1 else x)

    def has_kernels(self, x: Map) -> bool:
        return forms.fuses_activation(x) and self._lanes(x) >= _FEWEST_LANES

    def after_scaling(self, x: Map, factor: PerChannel, offset: PerChannel) -> Map:
        """Of x · factor + offset, by kernels."""

        def plain(x: Map, factor: PerChannel, offset: PerChannel) -> Map:
            return self._by_arrays(x * factor + offset)

        scaling = [(self.gain * y).astype(x.dtype) for y in (factor, offset)]
        return _substituted(functools.partial(_activate, self), plain, x, *scaling)

    def moments(self, x: Map) -> Float[Array, "2 channels"]:
        """The means of x and of x², by kernels."""

        def plain(x: Map) -> Array:
            return jnp.stack([y.sum(range(x.ndim - 1)) for y in (x, x * x)])

        return _substituted(functools.partial(_sums, self), plain, x) / math.prod(x.shape[:-1])

    def _by_arrays(self, x: Map) -> Map:
        x = jax.nn.relu(x) if self.relu else x
        if not self.dim:
            return x
        capsules = x.reshape(*x.shape[:-1], self.dim, x.shape[-1] // self.dim)
        return squash(capsules, axis=-2).reshape(x.shape)

    def _lanes(self, x: Map) -> int:
        """The types fill whole vectors, which may be narrower than the processor's."""
        return math.gcd(x.shape[-1] // (self.dim or 1), compiler().lanes)

    def _run(
        self, kernel: str, x: Map, arguments: Sequence[ArrayLike], results: Sequence[Shape]
    ) -> list[Array]:
        return call(HERE / "activate.cc", kernel, {"lanes": self._lanes(x)}, arguments, results)

    def _inputs(self, x: Map, *scaling: PerChannel) -> list[ArrayLike]:
        steps = np.array([self.relu, bool(self.dim)], np.int32)
        return [steps, x.reshape(math.prod(x.shape[:-1]), self.dim or 1, -1), *scaling]


def _substituted(fast: Callable[..., Array], plain: Callable[..., Array], *arrays: Array) -> Array:
    shapes = [(_ROWS_OF_A_TRIAL, arrays[0].shape[-1]), *(x.shape for x in arrays[1:])]
    return substitute_one(fast, plain, arrays, shapes)


def _two_sums_in_parts(x: Map) -> Shape:
    return min(divide_up(x.size, _NUMBERS_IN_A_PART), _MOST_PARTS), 2, x.shape[-1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sums(activation: Activation, x: Map) -> Float[Array, "2 channels"]:
    rows = x.reshape(-1, x.shape[-1])
    return activation._run("moments", x, [rows], [_two_sums_in_parts(x)])[0].sum(0)


_sums.defvjp(
    lambda activation, x: (_sums(activation, x), x),
    lambda _, x, d_sums: (d_sums[0] + 2 * d_sums[1] * x,),
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _activate(activation: Activation, x: Map, factor: PerChannel, offset: PerChannel) -> Map:
    return activation._run("activate", x, activation._inputs(x, factor, offset), [x.shape])[0]


def _backward(activation: Activation, saved: Sequence[Array], d_y: Map) -> tuple[Array, ...]:
    arguments, shapes = [*activation._inputs(*saved), d_y], [d_y.shape, _two_sums_in_parts(d_y)]
    d_x, d_scaling = activation._run("activate_backward", d_y, arguments, shapes)
    return d_x, *d_scaling.sum(0)


_activate.defvjp(lambda *all: (_activate(*all), all[1:]), _backward)
