"""Losses, one value per example."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from capsjax.ops.squash import at_least_float32


def margin_loss(
    lengths: Float[ArrayLike, "*batch classes"],
    labels: Int[ArrayLike, "*batch"],
    *,
    upper: ArrayLike = 0.9,
    lower: ArrayLike = 0.1,
    absent_weight: ArrayLike = 0.5,
) -> Float[Array, "*batch"]:
    """The margin loss, summed over the classes (Sabour et al., 2017).

        L = Σ_c T_c · max(0, upper − ‖v_c‖)² + absent_weight · (1 − T_c) · max(0, ‖v_c‖ − lower)²

    T_c is 1 for the labelled class and 0 for the others. A label outside the classes gives NaN.
    """
    lengths, labels = at_least_float32(lengths), jnp.asarray(labels)
    chex.assert_shape(labels, lengths.shape[:-1])
    present = jax.nn.one_hot(labels, lengths.shape[-1], dtype=bool)
    too_short = jnp.square(jax.nn.relu(upper - lengths))
    too_long = jnp.square(jax.nn.relu(lengths - lower))
    loss = jnp.where(present, too_short, absent_weight * too_long).sum(-1)
    return jnp.where(present.any(-1), loss, jnp.nan)


def reconstruction_loss(
    reconstruction: Float[Array, "batch height width channels"],
    images: Float[Array, "batch height width channels"],
) -> Float[Array, " batch"]:
    """The squared error, summed over each image."""
    chex.assert_equal_shape([reconstruction, images])
    return jnp.square(at_least_float32(reconstruction) - images).sum((1, 2, 3))
