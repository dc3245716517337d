"""Which layers a model has. It is found by tracing, and so allocates nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.layers.routed import RoutedCaps
from capsjax.models.contract import LAST_LAYER, Model


class Layer(NamedTuple):
    name: str  # With the modules around it, as in "block1/classes".
    rule: str | None


def layers_of(model: Model, image_shape: Sequence[int]) -> list[Layer]:
    """The layers that have weights of their own, in the order in which they finish."""
    layers = []

    def note(call: Callable[..., Any], arguments: tuple, options: dict, context: Any) -> Any:
        result, layer = call(*arguments, **options), context.module
        if context.method_name == "__call__" and layer.path and _has_weights(layer):
            rule = layer.rule if isinstance(layer, RoutedCaps) else None
            layers.append(Layer("/".join(layer.path), rule))
        return result

    images = jax.ShapeDtypeStruct((1, *image_shape), np.float32)
    with nn.intercept_methods(note):
        # A new function, or JAX would reuse an earlier trace.
        jax.eval_shape(lambda x: model.init(jax.random.key(0), x), images)
    return layers


def head_of(model: Model, image_shape: Sequence[int]) -> str | None:
    """The name of the layer that gives the classes, if there is one."""
    if model.head_layer != LAST_LAYER:
        return model.head_layer
    layers = layers_of(model, image_shape)
    layers = [x for x in layers if not is_within(x.name, *model.decoder_layers)]
    candidates = [layer for layer in layers if layer.rule] or layers
    return candidates[-1].name if candidates else None


def weights_of(params: PyTree, without: Sequence[str] = ()) -> int:
    """Their number, apart from those of some layers."""
    weights = traverse_util.flatten_dict(params, sep="/")
    return sum(x.size for name, x in weights.items() if not is_within(name, *without))


def is_within(name: str, *layers: str) -> bool:
    """Whether a layer or a weight is one of these layers, or part of one."""
    return any(f"{name}/".startswith(f"{layer}/") for layer in layers)


def _has_weights(layer: nn.Module) -> bool:
    return any(not isinstance(x, dict) for x in layer.variables.get("params", {}).values())
