"""Capsule length and the squash non-linearity, safe at zero and in half precision."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# Keeps the gradient of a norm finite at zero, and is too small to move any other value.
_EPSILON = 1e-20

# Squash is quadratic near zero, so a layer maps a length ℓ to g²ℓ² / (1 + g²ℓ²). Below g² = 4,
# where the usual initialisers lie, lengths collapse to zero within a few layers.
SQUARED_GAIN = 7.0


def at_least_float32(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def with_full_range(x: Array) -> Array:
    """Widens float16, which ends at 65,504: too soon for sums and products of votes."""
    return x.astype(jnp.float32) if x.dtype == jnp.float16 else x


def _squared_norm(s: ArrayLike, axis: int | tuple[int, ...]) -> Array:
    return jnp.sum(jnp.square(at_least_float32(s)), axis, keepdims=True)


def length(s: Float[ArrayLike, "... dim"], axis: int = -1) -> Float[Array, "..."]:
    """The length of each capsule. Unlike a plain norm's, its gradient is finite at zero.

    Args:
        s: the poses.
        axis: the axis along which a pose lies.

    Returns:
        ‖s‖, without that axis, in at least float32.

    Example:
        >>> import capsjax
        >>> print(f"{capsjax.length([3.0, 4.0]):.1f}")
        5.0
    """
    squared = _squared_norm(s, axis).squeeze(axis)
    return squared * jax.lax.rsqrt(squared + _EPSILON)


def normalize(
    s: Float[Array, "... dim"], axis: int | tuple[int, ...] = -1
) -> Float[Array, "... dim"]:
    """Scales vectors to unit length. Zero stays zero."""
    return s * jax.lax.rsqrt(_squared_norm(s, axis) + _EPSILON)


def squash(s: Float[ArrayLike, "... dim"], axis: int = -1) -> Float[Array, "... dim"]:
    """Shrinks vectors to a length below one and keeps their direction (Sabour et al., 2017).

        squash(s) = s · ‖s‖ / (1 + ‖s‖²)

    Args:
        s: the vectors.
        axis: the axis along which a vector lies. Its norm is taken in at least float32.

    Returns:
        An array of the shape and type of `s`.

    Example:
        >>> import capsjax
        >>> print(capsjax.squash([0.0, 1.0]))
        [0.  0.5]
    """
    s = jnp.asarray(s)
    squared = _squared_norm(s, axis)
    squashed = s * (jnp.sqrt(squared + _EPSILON) / (1 + squared))
    return squashed.astype(jnp.result_type(s, float))


def exponential_squash(s: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    """(1 − exp(−‖s‖)) · s / ‖s‖, which is linear near zero (Mazzia et al., 2021)."""
    norms = jnp.maximum(length(s), 1e-10)[..., None]
    return s * (-jnp.expm1(-norms) / norms)
