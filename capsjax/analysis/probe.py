"""Running any model while watching, or changing, what its layers do."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import reduce
from jaxtyping import Array, Float, Int, PyTree

from capsjax.data.read.array_checks import Images
from capsjax.inference.trained import TrainedModel
from capsjax.layers.conv import ConvSquash
from capsjax.layers.decoder import ApartDecoder
from capsjax.layers.routed import DenseCaps, RoutedCaps
from capsjax.models.contract import Output
from capsjax.models.layout import head_of
from capsjax.routing.capsules import Capsules
from capsjax.routing.registry import get_rule


class Call(NamedTuple):
    """One use of a layer."""

    name: str
    layer: Any
    variables: PyTree
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any

    def again(self, *arguments: Any, **options: Any) -> Any:
        """With other first arguments, or other options."""
        arguments += self.arguments[len(arguments) :]
        layer = self.layer.clone(parent=None, **options)
        return layer.apply(self.variables, *arguments, **self.keywords)


def trace(
    model: TrainedModel,
    variables: PyTree,
    images: Array,
    change: Callable[[Call], Any] = lambda call: call.result,
) -> tuple[Output, dict[str, Call]]:
    """The output, and the calls of the layers by name, in order.

    The layers are the model's own parts, and the capsule layers inside those. `change` may replace
    a layer's result.
    """
    calls: dict[str, Call] = {}

    def watch(call: Callable[..., Any], arguments: tuple, options: dict, context: Any) -> Any:
        result, layer = call(*arguments, **options), context.module
        is_watched = len(layer.path) == 1 or isinstance(layer, RoutedCaps | ConvSquash)
        name = "/".join(layer.path)
        if context.method_name != "__call__" or not is_watched or name in calls:
            return result
        if not _is_called_plainly(layer, model):
            return result
        calls[name] = Call(name, layer, layer.variables, arguments, options, result)
        return change(calls[name])

    with nn.intercept_methods(watch):
        output = model.module.apply(variables, model.preprocessing(images))
    return output, calls


def _is_called_plainly(layer: nn.Module, model: TrainedModel) -> bool:
    """It is not if `Call.again` runs it on its own, or if it is under a transform such as remat."""
    outermost: Any = layer
    while isinstance(outermost.parent, nn.Module):
        outermost = outermost.parent
    return outermost is not layer and isinstance(outermost, type(model.module))


def _run(model: TrainedModel, images: Images, look: Callable[..., Any]) -> Any:
    run = jax.jit(lambda variables, images: look(*trace(model, variables, images)))
    return jax.tree.map(np.asarray, run(model.variables, model.view.model_inputs(images)))


def outputs(model: TrainedModel, images: Images) -> Output:
    return _run(model, images, lambda output, _: output)


def pose_sweep(
    model: TrainedModel, image: np.ndarray, changes: Float[np.ndarray, " steps"]
) -> Float[np.ndarray, "dim steps height width channels"] | None:
    """The decoder's images as each entry of the winning pose is changed, if it decodes a pose."""

    def look(output: Output, calls: dict[str, Call]) -> Array | None:
        decoder = calls.get(next(iter(model.module.decoder_layers), ""))
        if not decoder or output.poses is None or not _decodes(decoder, output.poses, output):
            return None
        code, dim = decoder.arguments[0], output.poses.shape[-1]
        start = dim * output.scores[0].argmax() if code.shape[1] > dim else 0
        entries = jax.nn.one_hot(start + jnp.arange(dim), code.shape[1])
        codes = code + entries[:, None] * changes[:, None]
        drawn = decoder.again(jax.lax.collapse(codes, 0, 2))
        return drawn.reshape(dim, -1, *drawn.shape[1:])

    return _run(model, image[None], look)


def drawn_apart(
    model: TrainedModel, images: Images
) -> tuple[Int[np.ndarray, "2 count"], Float[np.ndarray, "2 count ..."]] | None:
    """The two classes with the highest scores, and each one's drawing, if the decoder has them."""

    def look(output: Output, calls: dict[str, Call]) -> tuple[Array, Array] | None:
        decoder = next((x for x in calls.values() if isinstance(x.layer, ApartDecoder)), None)
        if not decoder or output.poses is None:
            return None
        classes = jax.lax.top_k(output.scores, 2)[1].T
        codes = output.poses * jax.nn.one_hot(classes, output.scores.shape[1])[..., None]
        return classes, jnp.stack([decoder.again(jax.lax.collapse(x, 1)) for x in codes])

    return _run(model, images, look)


def class_couplings(
    model: TrainedModel, images: Images
) -> Float[np.ndarray, "count passes rows columns"] | None:
    """The share that each position gives to the predicted class in each pass, if that is routed."""
    head_name = head_of(model.module, model.preprocessing.model_shape)

    def look(output: Output, calls: dict[str, Call]) -> Array | None:
        head = calls.get(head_name or "")
        if not head or not isinstance(head.layer, DenseCaps):
            return None
        if head.result.activations.shape != output.scores.shape:
            return None
        passes = range(1, head.layer.iterations + 1) if iterates(head.layer) else [1]
        shares = jnp.stack([head.again(iterations=n).couplings for n in passes], 1)
        shares = jnp.take_along_axis(shares, output.scores.argmax(-1)[:, None, None, None], -1)
        if not (grid := _grid_of_children(head, calls.values())):
            return None
        rows, columns, types = grid
        last_map = shares[:, :, -rows * columns * types :, 0]
        return reduce(last_map, "b passes (h w types) -> b passes h w", "mean", h=rows, w=columns)

    return _run(model, images, look)


def iterates(layer: nn.Module) -> bool:
    """Whether a layer routes in several passes that differ."""
    return isinstance(layer, RoutedCaps) and get_rule(layer.rule).iterates and layer.iterations > 1


def _decodes(decoder: Call, poses: Array, output: Output) -> bool:
    """Whether this layer draws the whole image, from one class's pose or from those of all."""
    if poses.ndim != 3 or not decoder.arguments:
        return False
    count, classes, dim = poses.shape
    takes_poses = np.shape(decoder.arguments[0]) in ((count, dim), (count, classes * dim))
    return takes_poses and decoder.result is output.reconstruction


def _grid_of_children(head: Call, calls: Iterable[Call]) -> tuple[int, int, int] | None:
    """The rows, columns and types of the map whose capsules are the head's last children."""

    def shape_of(x: Any) -> tuple[int, ...]:
        return getattr(x.poses if isinstance(x, Capsules) else x, "shape", ())

    given = shape_of(head.arguments[0]) if head.arguments else ()
    if len(given) != 3:
        return (given[1], given[2], given[3]) if given else None
    # The model has flattened a map. It is taken to be the last one that a layer gave.
    _, children, dim = given
    before = itertools.takewhile(lambda call: call is not head, calls)
    maps = [shape for call in before if len(shape := shape_of(call.result)) in (4, 5)]
    if not maps:
        return None
    _, rows, columns, *channels = maps[-1]
    types, spare = divmod(math.prod(channels), dim)
    # Capsule maps may be joined end to end, but a plain map must account for every child.
    count = rows * columns * types
    fits = count == children or (len(channels) == 2 and count < children)
    return (rows, columns, types) if fits and not spare else None
