"""Running one function on all local devices. No other module knows that this is `pmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from capsjax.errors import InputError

T = TypeVar("T")

AXIS = "devices"


def count() -> int:
    return jax.local_device_count()


def describe() -> str:
    return f"{count()} × {jax.local_devices()[0].device_kind}"


def require_divisible(batch_size: int) -> None:
    if batch_size % count():
        raise InputError(
            f"A batch of {batch_size} does not divide among {count()} devices. "
            f"Try --config.batch_size={batch_size + -batch_size % count()}."
        )


def on_all(function: Callable[..., T], donate_first: bool = False) -> Callable[..., T]:
    """Compiles a function whose arguments and results are the same on every device.

    Inside it, `share` gives each device its part of the work and the collectives join the parts.
    """
    mapped = jax.pmap(
        lambda _, arguments, rest: function(*arguments, *rest),
        AXIS,
        in_axes=(0, None, None),
        out_axes=None,
        donate_argnums=(1,) if donate_first else (),
    )
    return lambda *arguments: mapped(np.zeros(count(), np.int8), arguments[:1], arguments[1:])


def replicate(tree: T) -> T:
    """Copies arrays to every device, so that later calls need not."""
    return on_all(lambda tree: tree)(tree)


def share(x: Array) -> Array:
    """This device's equal part of the first axis."""
    return x.reshape(count(), -1, *x.shape[1:])[jax.lax.axis_index(AXIS)]


def gather(x: Array) -> Array:
    """Undoes `share`."""
    return jnp.reshape(jax.lax.all_gather(x, AXIS), (-1, *x.shape[1:]))


def mean(tree: Any) -> Any:
    return jax.lax.pmean(tree, AXIS)
