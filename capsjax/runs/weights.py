"""Checking stored arrays against the model that is to use them."""

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.errors import InputError


def require_like(stored: PyTree, expected: PyTree, origin: object) -> None:
    """Refuses arrays that are missing, extra or of another shape."""
    have, need = (
        traverse_util.flatten_dict(jax.tree.map(lambda x: str(list(np.shape(x))), tree), sep="/")
        for tree in (stored, expected)
    )
    for name in sorted(have.keys() | need.keys()):
        if have.get(name) != need.get(name):
            raise InputError(
                f"{origin} is damaged or was edited, or its model's code has changed: {name} is "
                f"{have.get(name, 'absent')} in its weights, and {need.get(name, 'absent')} in the "
                "model that its config describes."
            )
