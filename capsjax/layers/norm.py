"""Batch norm, in the form that suits the back end."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from capsjax.ops import forms
from capsjax.ops.activation import Activation, Map, PerChannel
from capsjax.ops.squash import at_least_float32

# Flax's momentum of 0.99 would leave the initial statistics in a short run's model.
_MOMENTUM, _EPSILON = 0.9, 1e-5


def batch_norm(x: Map, train: bool, axis_name: str | None, then: Activation = Activation()) -> Map:
    if then.has_kernels(x):
        return _ByKernels(axis_name, name="norm")(x, train, then)
    if train and forms.on_gpu():
        return then(_InFewLaunches(axis_name, name="norm")(x))
    norm = nn.BatchNorm(
        not train,
        momentum=_MOMENTUM,
        epsilon=_EPSILON,
        axis_name=axis_name,
        dtype=x.dtype,
        name="norm",
    )
    return then(norm(x))


class _Norm(nn.Module):
    """Has the variables of `flax.linen.BatchNorm`."""

    axis_name: str | None

    @nn.nowrap
    def scaling(
        self, channels: int, moments: Float[Array, "2 channels"] | tuple[Array, Array] | None
    ) -> tuple[PerChannel, PerChannel]:
        """The factor and the offset, from the means of x and x², or else the running statistics."""
        running = [
            self.variable("batch_stats", name, first, (channels,), jnp.float32)
            for name, first in (("mean", jnp.zeros), ("var", jnp.ones))
        ]
        mean, variance = (x.value for x in running)
        if moments is not None:
            if self.axis_name and not self.is_initializing():
                moments = jax.lax.pmean(moments, self.axis_name)
            mean, variance = moments[0], jnp.maximum(moments[1] - moments[0] ** 2, 0)
            if not self.is_initializing():
                for kept, now in zip(running, (mean, variance), strict=True):
                    kept.value = _MOMENTUM * kept.value + (1 - _MOMENTUM) * now
        scale = self.param("scale", nn.initializers.ones, (channels,), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (channels,), jnp.float32)
        factor = scale * jax.lax.rsqrt(variance + _EPSILON)
        return factor, bias - mean * factor


class _ByKernels(_Norm):
    @nn.compact
    def __call__(self, x: Map, train: bool, then: Activation) -> Map:
        return then.after_scaling(x, *self.scaling(x.shape[-1], then.moments(x) if train else None))


class MaskedNorm(_Norm):
    """For a map that holds zeros wherever `places` is false. They count for nothing, and stay."""

    @nn.compact
    def __call__(self, x: Map, train: bool, places: Bool[Array, "batch *sides 1"]) -> Map:
        wide, count = at_least_float32(x), places.sum(dtype=jnp.float32)
        if self.axis_name and train and not self.is_initializing():
            count = jax.lax.pmean(count, self.axis_name)
        sums = jnp.stack([y.sum(range(x.ndim - 1)) for y in (wide, wide * wide)])
        moments = sums / jnp.where(count > 0, count, 1) if train else None
        factor, offset = self.scaling(x.shape[-1], moments)
        return jnp.where(places, wide * factor + offset, 0).astype(x.dtype)


class _InFewLaunches(_Norm):
    """For training on a GPU.

    Each direction needs two sums over the batch. As the parts of one complex number they are one
    reduction, which XLA would not make of them by itself.
    """

    @nn.compact
    def __call__(self, x: Map) -> Map:
        wide, count = at_least_float32(x), math.prod(x.shape[:-1])
        sums = jax.lax.complex(wide, wide * wide).sum(range(x.ndim - 1))
        scaling = self.scaling(x.shape[-1], (sums.real / count, sums.imag / count))
        both = jnp.broadcast_to(jax.lax.complex(*scaling), x.shape)
        return (wide * both.real + both.imag).astype(x.dtype)
