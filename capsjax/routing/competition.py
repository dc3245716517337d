"""How logits become couplings."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops.short_axes import add_up, largest, repeat
from capsjax.ops.squash import at_least_float32
from capsjax.ops.windows import Join, Window, extract_windows, fold_windows

FAR_BELOW_ANY_LOGIT = -1e30


@dataclasses.dataclass(frozen=True)
class Reach:
    """The positions that a child votes at: those whose `window` holds it, or else all."""

    window: Window | None = None

    def pool(
        self, x: Float[Array, "batch *positions children"], join: Join, identity: float
    ) -> Float[Array, "batch *positions children"]:
        """Joins the values that belong to one capsule of the map, in whichever windows it lies."""
        assert self.window
        by_offset = rearrange(
            x, "... (offsets types) -> ... offsets types", offsets=self.window.offsets
        )
        on_map = fold_windows(by_offset, self.window, join, identity)
        return extract_windows(on_map, self.window._replace(padding="VALID")).reshape(x.shape)


@dataclasses.dataclass(frozen=True)
class Competition:
    """The options of the softmax.

    Attributes:
        leaky: adds a parent with logit 0, whose share is thrown away.
        stop_gradients: makes the couplings constants, so that only the last pass is differentiated.
        reach: parents at all of these positions compete, not only those at one.
    """

    leaky: bool = False
    stop_gradients: bool = False
    reach: Reach | None = None

    def softmax(self, logits: Array, axis: int) -> Array:
        """`axis` runs over all the parents that compete for a child."""
        return _softmax(self._prepared(logits), axis, self.leaky)

    def softmax_of_map(self, logits: Float[Array, "... parents children"]) -> Array:
        """With a reach, the leading axes are the batch and those of the map."""
        if self.reach is None:
            return self.softmax(logits, -2)
        if self.reach.window is None:
            rivals = logits.reshape(logits.shape[0], -1, logits.shape[-1])
            return self.softmax(rivals, -2).reshape(logits.shape)
        logits = self._prepared(logits)
        peak = largest(jax.lax.stop_gradient(logits), logits.ndim - 2).squeeze(-2)
        peak = self.reach.pool(peak, jnp.maximum, -jnp.inf)
        peak = jnp.maximum(peak, 0) if self.leaky else peak
        shares = jnp.exp(logits - peak[..., None, :])
        total = self.reach.pool(shares.sum(-2), jnp.add, 0) + (jnp.exp(-peak) if self.leaky else 0)
        return shares / total[..., None, :]

    def _prepared(self, logits: Array) -> Array:
        logits = at_least_float32(logits)
        return jax.lax.stop_gradient(logits) if self.stop_gradients else logits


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
    mean = repeat(add_up(shares * change, axis) / total, shares.shape[axis], axis)
    return couplings, shares * (change - mean) / root
