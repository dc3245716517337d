"""Running any model while watching, or changing, what its layers do."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from capsjax.data.images import Images
from capsjax.inference.classifier import Classifier
from capsjax.layers.decoder import ConvDecoder, Decoder
from capsjax.layers.routed import DenseCaps, RoutedCaps
from capsjax.models.common import Output
from capsjax.routing.capsules import Capsules
from capsjax.routing.registry import get_rule


class Call(NamedTuple):
    """One use of a layer."""

    layer: Any
    variables: PyTree
    arguments: tuple[Any, ...]
    result: Any

    def again(self, *arguments: Any, **options: Any) -> Any:
        """With other first arguments, or other options."""
        arguments += self.arguments[len(arguments) :]
        return self.layer.clone(parent=None, **options).apply(self.variables, *arguments)


def trace(
    model: Classifier,
    variables: PyTree,
    images: Array,
    change: Callable[[Call], Any] = lambda call: call.result,
) -> tuple[Output, dict[str, Call]]:
    """The output, and the calls of the layers in order. `change` may replace a layer's result."""
    calls: dict[str, Call] = {}

    def watch(call: Callable[..., Any], arguments: tuple, options: dict, context: Any) -> Any:
        result, layer = call(*arguments, **options), context.module
        if context.method_name != "__call__" or len(layer.path) != 1 or layer.name in calls:
            return result
        if not isinstance(layer.parent, type(model.module)):
            return result  # A layer within a layer that `again` runs on its own.
        calls[layer.name] = Call(layer, layer.variables, arguments, result)
        return change(calls[layer.name])

    with nn.intercept_methods(watch):
        output: Any = model.module.apply(variables, model.preprocessing(images))
    return output, calls


def _run(model: Classifier, images: Images, look: Callable[..., Any]) -> Any:
    run = jax.jit(lambda variables, images: look(*trace(model, variables, images)))
    return jax.tree.map(np.asarray, run(model.variables, model.conform(images)))


def outputs(model: Classifier, images: Images) -> Output:
    return _run(model, images, lambda output, _: output)


def pose_sweep(
    model: Classifier, image: np.ndarray, changes: Float[np.ndarray, " steps"]
) -> Float[np.ndarray, "dim steps height width channels"] | None:
    """The decoder's images as each entry of the winning pose is changed, if it decodes a pose."""

    def look(output: Output, calls: dict[str, Call]) -> Array | None:
        if "decode" not in calls or not isinstance(calls["decode"].layer, Decoder | ConvDecoder):
            return None
        code, dim = calls["decode"].arguments[0], calls["classes"].result.poses.shape[-1]
        start = dim * output.scores[0].argmax() if code.shape[1] > dim else 0
        entries = jax.nn.one_hot(start + jnp.arange(dim), code.shape[1])
        codes = code + entries[:, None] * changes[:, None]
        return calls["decode"].again(jax.lax.collapse(codes, 0, 2)).reshape(dim, -1, *image.shape)

    return _run(model, image[None], look)


def class_couplings(
    model: Classifier, images: Images
) -> Float[np.ndarray, "count passes rows columns"] | None:
    """The share that each position gives to the predicted class in each pass, if that is routed."""

    def look(output: Output, calls: dict[str, Call]) -> Array | None:
        if "classes" not in calls or not isinstance((call := calls["classes"]).layer, DenseCaps):
            return None
        maps = [x.result for x in calls.values()] + [call.arguments[0]]
        maps = [x.poses if isinstance(x, Capsules) else x for x in maps]
        count, rows, columns, types, _ = [x for x in maps if x.ndim == 5][-1].shape
        passes = range(1, call.layer.iterations + 1) if iterates(call.layer) else [1]
        shares = jnp.stack([call.again(iterations=n).couplings for n in passes], 1)
        shares = jnp.take_along_axis(shares, output.scores.argmax(-1)[:, None, None, None], -1)
        last_map = shares[:, :, -rows * columns * types :]
        return last_map.reshape(count, -1, rows, columns, types).mean(-1)

    return _run(model, images, look)


def iterates(layer: nn.Module) -> bool:
    """Whether a layer routes in several passes that differ."""
    return isinstance(layer, RoutedCaps) and get_rule(layer.rule).iterates and layer.iterations > 1
