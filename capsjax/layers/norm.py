"""Batch norm, in the form that suits the back end."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.squash import at_least_float32

# Flax's momentum of 0.99 would leave the initial statistics in a short run's model.
_MOMENTUM, _EPSILON = 0.9, 1e-5


def batch_norm(x: Array, train: bool, axis_name: str | None) -> Array:
    if train and forms.on_gpu():
        return _InFewLaunches(axis_name, name="norm")(x)
    return nn.BatchNorm(
        not train,
        momentum=_MOMENTUM,
        epsilon=_EPSILON,
        axis_name=axis_name,
        dtype=x.dtype,
        name="norm",
    )(x)


class _InFewLaunches(nn.Module):
    """`flax.linen.BatchNorm` in training, with its variables.

    Each direction needs two sums over the batch. As the parts of one complex number they are one
    reduction, which XLA would not make of them by itself.
    """

    axis_name: str | None

    @nn.compact
    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        wide, shape = at_least_float32(x), x.shape[-1:]
        sums = jax.lax.complex(wide, wide * wide).sum(range(x.ndim - 1))
        moments = sums.real / math.prod(x.shape[:-1]), sums.imag / math.prod(x.shape[:-1])
        if self.axis_name and not self.is_initializing():
            moments = jax.lax.pmean(moments, self.axis_name)
        mean, variance = moments[0], jnp.maximum(moments[1] - moments[0] ** 2, 0)
        for name, first, now in (("mean", jnp.zeros, mean), ("var", jnp.ones, variance)):
            running = self.variable("batch_stats", name, first, shape)
            if not self.is_initializing():
                running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * now
        factor = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(
            variance + _EPSILON
        )
        offset = self.param("bias", nn.initializers.zeros, shape) - mean * factor
        both = jnp.broadcast_to(jax.lax.complex(factor, offset), x.shape)
        return (wide * both.real + both.imag).astype(x.dtype)
