"""What every model takes, gives and declares. Training and analysis rely on nothing else."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

from capsjax.layers.routed import RoutedCaps

Images = Float[Array, "batch *sides channels"]
Labels = Shaped[Array, "batch ..."]  # As the task encodes them.

LOGITS_PER_SCORE = 10  # Scores lie in [0, 1), too narrow a range for logits.
LAST_LAYER = "(the last layer)"
# Where a model may `sow` the scores of a second head, which then gets the same loss as the first.
SIDE_SCORES = ("intermediates", "side_scores")


class Output(NamedTuple):
    """What a model returns.

    Attributes:
        scores: from 0 to 1: `[batch, classes]`, or `[batch, *sides, classes]` for structures. A
            segmenter of one structure may give its scores alone, as `[batch, *sides]`.
        poses: the capsules whose activations the scores are, if there are any.
        reconstruction: the images as a decoder redraws them, from 0 to 1. Their error is added to
            the loss.
        logits: what cross-entropy takes. Without them, it takes 10 · (scores − 0.5).

    Example:
        >>> import jax, capsjax
        >>> classes = capsjax.route(jax.numpy.ones((2, 5, 3, 4)))
        >>> capsjax.Output(classes.activations, classes.poses).scores.shape
        (2, 3)
    """

    scores: Float[Array, "batch ..."]
    poses: Float[Array, "batch ... dim"] | None = None
    reconstruction: Images | None = None
    logits: Float[Array, "batch ..."] | None = None


class Model(nn.Module):
    """The base of every model, and of yours.

    A model is called as `model(images, labels=None, *, train=False)`, and returns an `Output`.
    The images are standardised. The labels are given in training only, for a decoder. Each field
    is a config key, except `num_classes` and the two below, which the run sets.

    Attributes:
        axis_name: the `pmap` axis over which batch statistics are shared. Pass it to batch norm.
        dtype: the type of the products. Pass it to the layers.

    A subclass may declare these, without annotations:
        tasks: the names of the tasks that it can learn. A segmenter has `("structures",)`, or
            `("masks",)` if it finds one structure and takes boolean labels. For "values", a
            classifier needs no change: `num_classes` is then twice the number of targets.
        takes_volumes: whether it also takes `[batch, depth, height, width, channels]`.
        takes_signals: whether it takes `[batch, length, channels]`, where a shorter signal ends in
            NaN. A model for those alone sets `takes_images` to False.
        head_layer: the name of the layer that gives the classes, which starts anew in fine-tuning.
            By default it is the last routed layer, or else the last layer. None declares no head.
        decoder_layers: the names of the layers that only serve the reconstruction.
        rule_fields, pass_fields: the fields that set its layers' rule and pass count, which
            `compare` varies. If it lacks `rule` or `iterations`, that config key is there all the
            same, and sets every routed layer.

    Example:
        >>> import flax.linen as nn, capsjax
        >>> class Patches(capsjax.Model):
        ...     num_classes: int = 10
        ...
        ...     @nn.compact
        ...     def __call__(self, images, labels=None, *, train=False):
        ...         poses = nn.Conv(8, (4, 4), 4)(images)[:, :, :, None]
        ...         classes = capsjax.DenseCaps(self.num_classes, 16)(capsjax.squash(poses))
        ...         return capsjax.Output(classes.activations, classes.poses)
    """

    axis_name: str | None = dataclasses.field(default=None, kw_only=True)
    dtype: DTypeLike | None = dataclasses.field(default=None, kw_only=True)
    # Fields of `RoutedCaps` and their values, which take the place of every layer's own.
    forced_routing: tuple[tuple[str, Any], ...] = dataclasses.field(default=(), kw_only=True)

    tasks: ClassVar[tuple[str, ...]] = ("one_label", "multi_label", "values")
    takes_images: ClassVar[bool] = True
    takes_volumes: ClassVar[bool] = False
    takes_signals: ClassVar[bool] = False
    head_layer: ClassVar[str | None] = LAST_LAYER
    decoder_layers: ClassVar[tuple[str, ...]] = ()
    rule_fields: ClassVar[tuple[str, ...]] = ("rule",)
    pass_fields: ClassVar[tuple[str, ...]] = ("iterations",)

    @classmethod
    def fields_for_task(cls, task: str) -> dict[str, Any]:
        """The fields, besides `num_classes`, that follow from the task and are no config keys."""
        return {}

    @classmethod
    def fields_for_classes(cls, count: int) -> dict[str, Any]:
        """The same for those that follow from the number of classes."""
        return {}

    @classmethod
    def fields_for_examples(cls, count: int) -> dict[str, Any]:
        """The fields that a config may set to None, with their values for this many images."""
        return {}

    @classmethod
    def fields_for_sides(cls, sides: Sequence[int]) -> dict[str, Any]:
        """The same for the sides of the median case."""
        return {}

    @nn.nowrap
    def differentiable(self) -> Self:
        """The same function, with all of its gradient. Training may have stopped some."""
        forced = (*self.forced_routing, ("stop_gradients", False))
        return self.clone(forced_routing=forced)

    @nn.nowrap
    def init_with_output(self, *arguments: Any, **options: Any) -> Any:
        with self._forcing():
            return super().init_with_output(*arguments, **options)

    @nn.nowrap
    def apply(self, *arguments: Any, **options: Any) -> Any:
        with self._forcing():
            return super().apply(*arguments, **options)

    @nn.nowrap
    def _forcing(self) -> contextlib.AbstractContextManager[None]:
        def force(call: Callable[..., Any], arguments: tuple, options: dict, context: Any) -> Any:
            # A layer without a path is being run on its own, as analysis does with other options.
            if isinstance(layer := context.module, RoutedCaps) and layer.path:
                for name, value in self.forced_routing:
                    object.__setattr__(layer, name, value)  # This bound copy lasts for one call.
            return call(*arguments, **options)

        return nn.intercept_methods(force) if self.forced_routing else contextlib.nullcontext()
