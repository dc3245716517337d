"""Small changes to an image that are chosen to fool a model."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree
from numpy.typing import ArrayLike

from capsjax.errors import InputError, require_count
from capsjax.inference.trained import TrainedModel
from capsjax.models.contract import Images
from capsjax.ops import forms
from capsjax.ops.counting import round_up
from capsjax.runs.model_file import Member
from capsjax.tasks.losses import logits_of

Flags = Bool[Array, "batch classes"]

_REACH = 2.5  # All steps together cover this many budgets, so they can cross the box and turn.


def attack(
    model: TrainedModel, images: ArrayLike, labels: ArrayLike, size: float, steps: int = 1
) -> Float[np.ndarray, "count *sides channels"]:
    """Changes each pixel by at most `size`, in the direction in which the cross-entropy rises.

    One step is FGSM (Goodfellow et al., 2015). More are PGD (Madry et al., 2018), which starts from
    the image, takes steps of 2.5 · size / steps, and keeps the most harmful image on its way.

    Args:
        model: a classifier, from `load`.
        images, labels: as `test_split` gives them.
        size: the budget, where an image runs from 0 to 1. So 8 grey levels are 8 / 255.
        steps: how many gradients are taken.

    Returns:
        The changed images, as floats from 0 to 1, which `predict` takes. For a model that was
        trained on another scale they are on that scale, and `size` is a share of its range.

    Example:
        >>> changed = analysis.attack(model, images, labels, 8 / 255, steps=10)  # doctest: +SKIP
        >>> print((model.predict(changed).argmax(1) == labels).mean())  # doctest: +SKIP
    """
    return Attacker(model, model.members)(model.view.model_inputs(images), labels, size, steps)


def require_a_size(size: float) -> None:
    if not 0 <= size <= 1:
        raise InputError(
            f"A size is a share of an image's range, from 0 to 1, and {size:g} is none. For 8 grey "
            "levels, give 8/255."
        )


class Attacker:
    """Attacks some members of a model together. It compiles once, for all sizes and steps."""

    def __init__(self, model: TrainedModel, members: Sequence[Member]) -> None:
        self._task, self._model, self._members = model.classification("Attacks"), model, members
        if model.preprocessing.axes == 1:
            raise InputError("Attacks are for images and volumes, since a signal has no set range.")
        self._module = model.module.differentiable()
        self._variables = [jax.tree.map(jnp.asarray, x.variables) for x in members]
        self._batch_size = model.scorer().batch_size
        self._harm_and_gradient = jax.jit(jax.grad(self._loss, has_aux=True))

    def __call__(
        self, images: np.ndarray, labels: ArrayLike, size: float, steps: int
    ) -> np.ndarray:
        require_a_size(size)
        require_count(steps=steps)
        flags = self._as_flags(np.asarray(labels), len(images))
        pixels = self._model.preprocessing.as_floats(images)
        batch = min(self._batch_size, round_up(len(pixels), 16))
        changed = np.empty_like(pixels)
        for start in range(0, len(pixels), batch):
            # The last batch repeats its last image, so that all have one shape.
            numbers = np.arange(start, start + batch).clip(max=len(pixels) - 1)
            changed[numbers] = self._climb(pixels[numbers], flags[numbers], size, steps)
        return changed

    def _climb(self, pixels: np.ndarray, flags: np.ndarray, size: float, steps: int) -> np.ndarray:
        low, high = np.array(self._model.preprocessing.range_of_floats, np.float32)
        budget = np.float32(size) * (high - low)
        lowest = np.maximum(pixels - budget, np.minimum(low, pixels))
        highest = np.minimum(pixels + budget, np.maximum(high, pixels))
        gradient, _ = self._harm_and_gradient(pixels, self._variables, flags)
        worst, most_harm = pixels.copy(), np.full(len(pixels), -np.inf)
        for _ in range(steps):
            if not np.isfinite(gradient).all():
                raise InputError("This model's gradient is not finite, so no attack can follow it.")
            pixels = (pixels + min(_REACH / steps, 1) * budget * np.sign(gradient)).clip(
                lowest, highest
            )
            gradient, harm = self._harm_and_gradient(pixels, self._variables, flags)
            is_worse = np.asarray(harm) > most_harm
            worst[is_worse], most_harm = pixels[is_worse], np.maximum(harm, most_harm)
        return worst

    def _loss(self, pixels: Images, variables: PyTree, flags: Flags) -> tuple[Array, Array]:
        """Also gives each image's harm: how far the worst wrong class is ahead of the truth."""
        settings = self._model.description.settings
        with forms.as_configured(settings.routing_form, self._module.dtype):
            each = [
                logits_of(self._module.apply(weights, x.description.preprocessing(pixels)))
                for x, weights in zip(self._members, variables, strict=True)
            ]
        logits = jnp.stack(each).astype(jnp.float32).mean(0)

        def lead(largest: Callable[..., Any]) -> Array:
            if not self._task.has_fixed_count:  # Each class is judged alone, against zero.
                return largest(jnp.where(flags, -logits, logits), -1)
            wrong, right = jnp.where(flags, -jnp.inf, logits), jnp.where(flags, -logits, -jnp.inf)
            return largest(wrong, -1) + largest(right, -1)

        # For one label this rises with the cross-entropy, and has its direction. But the gradient
        # of that is lost in rounding when a model is sure, and would make the model seem robust.
        return lead(jax.nn.logsumexp).sum(), lead(jnp.max)

    def _as_flags(self, labels: np.ndarray, count: int) -> np.ndarray:
        classes, is_exclusive = self._task.classes, self._task.is_exclusive
        shape, values = ((count,), range(classes)) if is_exclusive else ((count, classes), (0, 1))
        if labels.shape != shape or not np.isin(labels, values).all():
            raise InputError(
                f"labels must have the shape {list(shape)}, and hold whole numbers from 0 to "
                f"{values[-1]}, as test_split gives them."
            )
        return self._task.as_flags(labels).astype(bool)
