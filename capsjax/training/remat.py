"""Rematerialisation of any model, layer by layer."""

import contextlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn

from capsjax.models.backbones.body import Body


def remat_each_layer() -> contextlib.AbstractContextManager[None]:
    """In this block a model keeps only its layers' inputs, and redoes the rest on the way back."""
    inside = False

    def intercept(call: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        nonlocal inside
        is_a_layer = context.method_name == "__call__" and _is_a_layer(context.module)
        if inside or not is_a_layer or not args:
            return call(*args, **kwargs)
        inside = True
        try:
            return nn.remat(lambda layer, x: layer(x, *args[1:], **kwargs))(context.module, args[0])
        finally:
            inside = False

    return nn.intercept_methods(intercept)


def _is_a_layer(module: nn.Module) -> bool:
    """A pretrained body is nearly the whole model, so its own parts count in its place."""
    if isinstance(module, Body):
        return False
    return len(module.path) == 1 or isinstance(module.parent, Body)
