"""How much the scores differ between the images of a batch, without moving them between devices."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax import devices
from capsjax.ops.counting import divide_up

_MOST_TO_COMPARE = 256


def spread_of(scores: Float[Array, "batch ..."]) -> Float[Array, ""]:
    """The most that a score differs between two images, given this device's share of them.

    A segmenter has too many scores to compare them all between devices. Then the result is the
    true difference of some score, and at least that of any score within one device.
    """
    scores = jax.lax.collapse(jax.lax.stop_gradient(scores), 1)
    highs, lows = scores.max(0), scores.min(0)
    own = (highs - lows).max()
    if devices.is_alone():
        return own
    while len(highs) > _MOST_TO_COMPARE:
        highs, lows = _most_unlike_stretch(highs, lows)
    highs, negated_lows, own = devices.largest((highs, -lows, own))
    return jnp.maximum(own, (highs + negated_lows).max())


def _most_unlike_stretch(
    highs: Float[Array, " scores"], lows: Float[Array, " scores"]
) -> tuple[Float[Array, " fewer"], Float[Array, " fewer"]]:
    """Cuts both into stretches, and keeps the one whose checksum differs most between devices."""
    width = divide_up(len(highs), _MOST_TO_COMPARE)
    highs, lows = (
        jnp.pad(x, (0, _MOST_TO_COMPARE * width - len(x))).reshape(-1, width) for x in (highs, lows)
    )
    # A plain sum would miss a mask that has moved, and any change in scores that add up to one.
    sums = (highs * jax.random.normal(jax.random.key(0), (width,))).sum(1)
    most, negated_least = devices.largest((sums, -sums))
    chosen = (most + negated_least).argmax()
    return highs[chosen], lows[chosen]
