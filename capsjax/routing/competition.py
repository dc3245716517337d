"""How logits become couplings."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.ops.short_axes import add_up, largest, repeat
from capsjax.ops.squash import at_least_float32


@dataclasses.dataclass(frozen=True)
class Competition:
    """The options of the softmax.

    Attributes:
        leaky: adds a parent with logit 0, whose share is thrown away.
        stop_gradients: makes the couplings constants, so that only the last pass is differentiated.
        across_positions: parents at all positions of a map compete, not only those at one.
    """

    leaky: bool = False
    stop_gradients: bool = False
    across_positions: bool = False

    def softmax(self, logits: Array, axis: int) -> Array:
        """`axis` runs over all the parents that compete for a child."""
        logits = at_least_float32(logits)
        if self.stop_gradients:
            logits = jax.lax.stop_gradient(logits)
        return _softmax(logits, axis, self.leaky)

    def softmax_of_map(self, logits: Array) -> Array:
        """For `[..., children, parents]`, with rows and columns before those in a map."""
        if not self.across_positions:
            return self.softmax(logits, -1)
        by_child = jnp.moveaxis(logits, -2, -4)
        couplings = self.softmax(by_child.reshape(*by_child.shape[:-3], -1), -1)
        return jnp.moveaxis(couplings.reshape(by_child.shape), -4, -2)


def _shares(logits: Array, axis: int, leaky: bool) -> tuple[Array, Array]:
    """The numerators of the softmax, and their total."""
    peak = jax.lax.stop_gradient(largest(logits, axis))
    if leaky:
        peak = jnp.maximum(peak, 0)
    shares = jnp.exp(logits - peak)
    return shares, add_up(shares, axis) + (jnp.exp(-peak) if leaky else 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _softmax(logits: Array, axis: int, leaky: bool) -> Array:
    shares, total = _shares(logits, axis, leaky)
    return shares / total


@_softmax.defjvp
def _softmax_jvp(axis: int, leaky: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """dc = c · (db − Σ c · db), written to begin and end with a division.

    On a CPU, XLA stores the result of a division. It would recompute anything cheaper for each use,
    and with it the agreement that feeds the softmax.
    """
    shares, total = _shares(primals[0], axis, leaky)
    couplings, root = shares / total, repeat(jnp.sqrt(total), shares.shape[axis], axis)
    change = tangents[0] / root
    mean = repeat(add_up(couplings * change, axis), shares.shape[axis], axis)
    return couplings, shares * (change - mean) / root
