"""A running mean of the weights. It stands for the model, so nothing else needs to know of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from capsjax.runs.state import State

# Until the decay that was asked for is reached, the mean reaches back about a tenth of the run.
_WARM_UP = 9


class Latest(NamedTuple):
    """A state's `optimizer` when its variables are the mean: the latest ones, and their own."""

    variables: dict[str, PyTree]
    optimizer: PyTree


def follow(mean: dict[str, PyTree], latest: State, decay: float) -> State:
    """Batch statistics are averaged too, so that they suit the mean weights."""
    kept = jnp.minimum(decay, (latest.step - 1) / (latest.step + _WARM_UP))

    def blend(old: Array, new: Array) -> Array:
        is_float = jnp.issubdtype(new.dtype, jnp.floating)
        return (new + kept * (old - new)).astype(new.dtype) if is_float else new

    variables = jax.tree.map(blend, mean, latest.variables)
    return latest._replace(
        variables=variables, optimizer=Latest(latest.variables, latest.optimizer)
    )
