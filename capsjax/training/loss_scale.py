"""Training in float16, whose range is too small for gradients as they are (Micikevicius, 2018).

The loss is multiplied by a power of two, and its gradient is divided by it. A state holds the
exponent with a fraction, which counts the steps towards the next doubling.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree

Exponent = Float[Array, ""]

FIRST_EXPONENT, _LARGEST_EXPONENT = 15.0, 24.0
_STEPS_TO_DOUBLE = 256


def scale_of(exponent: Exponent) -> Float[Array, ""]:
    return (1 << exponent.astype(jnp.int32)).astype(jnp.float32)


def unscaled(gradients: PyTree, exponent: Exponent) -> PyTree:
    return jax.tree.map(lambda x: (x / scale_of(exponent)).astype(x.dtype), gradients)


def judge(gradients: PyTree, exponent: Exponent) -> tuple[Bool[Array, ""], Exponent]:
    """Whether to skip this update, and the next step's exponent.

    At a scale of one, the scale is not to blame. That update is made, for the watchdog to see.
    """
    skips = ~jnp.isfinite(optax.tree.norm(gradients, ord=1)) & (exponent >= 1)
    raised = jnp.minimum(exponent + 1 / _STEPS_TO_DOUBLE, _LARGEST_EXPONENT)
    return skips, jnp.where(skips, jnp.floor(exponent) - 1, raised)
