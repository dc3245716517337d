"""Losses, one value per example."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from capsjax.ops.squash import at_least_float32


def presence(
    labels: Shaped[ArrayLike, "*batch"], shape: tuple[int, ...]
) -> Bool[Array, "*batch classes"]:
    """Which classes are present, from class numbers, or from booleans that say so already."""
    labels = jnp.asarray(labels)
    if labels.dtype == bool and labels.shape == shape:
        return labels
    chex.assert_shape(labels, shape[:-1])
    return labels[..., None] == jnp.arange(shape[-1])


def margin_loss(
    lengths: Float[ArrayLike, "*batch classes"],
    labels: Int[ArrayLike, "*batch"] | Bool[ArrayLike, "*batch classes"],
    *,
    upper: ArrayLike = 0.9,
    lower: ArrayLike = 0.1,
    present_weight: ArrayLike = 1.0,
    absent_weight: ArrayLike = 0.5,
) -> Float[Array, "*batch"]:
    """The margin loss, summed over the classes (Sabour et al., 2017).

        L = Σ_c present_weight · T_c · max(0, upper − ‖v_c‖)²
              + absent_weight · (1 − T_c) · max(0, ‖v_c‖ − lower)²

    T_c is 1 for the labelled class and 0 for the others.

    Args:
        lengths: ‖v_c‖, the lengths of the class capsules.
        labels: class numbers. For several labels to an example, give T as booleans.
        upper, lower: a present class should be longer than `upper`, and an absent one shorter
            than `lower`.
        present_weight, absent_weight: the weights of those two terms.

    Returns:
        One loss for each example. A class number outside the classes gives NaN.

    Example:
        >>> import capsjax
        >>> print(f"{capsjax.margin_loss([0.8, 0.3, 0.05], 0):.2f}")
        0.03
    """
    lengths, labels = at_least_float32(lengths), jnp.asarray(labels)
    present = presence(labels, lengths.shape)
    too_short = present_weight * jnp.square(jax.nn.relu(upper - lengths))
    too_long = absent_weight * jnp.square(jax.nn.relu(lengths - lower))
    loss = jnp.where(present, too_short, too_long).sum(-1)
    return jnp.where(present.any(-1) | (labels.ndim == lengths.ndim), loss, jnp.nan)


def spread_loss(
    activations: Float[Array, "*batch classes"], labels: Int[Array, "*batch"], margin: ArrayLike
) -> Float[Array, "*batch"]:
    """L = Σ_{c ≠ t} max(0, margin − (a_t − a_c))², for the true class t (Hinton et al., 2018)."""
    present = presence(labels, activations.shape)
    lead = (activations * present).sum(-1, keepdims=True) - activations
    return (jnp.square(jax.nn.relu(margin - lead)) * ~present).sum(-1)


def reconstruction_loss(
    reconstruction: Float[Array, "batch *sides channels"],
    images: Float[Array, "batch *sides channels"],
) -> Float[Array, " batch"]:
    """The squared error, summed over each image."""
    chex.assert_equal_shape([reconstruction, images])
    return jnp.square(at_least_float32(reconstruction) - images).sum(tuple(range(1, images.ndim)))
