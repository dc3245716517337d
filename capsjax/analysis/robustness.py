"""How a model fares when its images are turned, shifted or scaled."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from capsjax.inference.trained import TrainedModel
from capsjax.ragged import Ragged


def robustness(
    model: TrainedModel,
    images: ArrayLike,
    labels: ArrayLike,
    rotation: Sequence[float] = (0, 15, 30, 45, 60, 90, 135, 180),
    shift: Sequence[float] = (0, 0.05, 0.1, 0.2, 0.3),
    scale: Sequence[float] = (0.5, 0.7, 0.85, 1, 1.2, 1.5),
) -> dict[str, dict[float, float]]:
    """Scores a model on images that are turned, shifted or scaled. Masks move with their images.

    A volume moves within its planes.

    Args:
        model: from `load`.
        images, labels: as `test_split` gives them.
        rotation: angles in degrees, anticlockwise.
        shift: moves down and to the right, as fractions of each side.
        scale: factors by which the images' contents grow.

    Returns:
        The accuracy, or Dice for masks, by the name of the change and then by its amount.

    Example:
        >>> analysis.robustness(model, images, labels)["rotation"][45]  # doctest: +SKIP
    """
    split = model.view.as_split(images, labels)
    axes, kind = model.preprocessing.axes, type(split.images)

    @functools.cache
    def unchanged() -> float:
        return model.evaluate(split).headline

    def measure(**change: Any) -> float:
        if change in ({"rotation": 0}, {"shift": 0}, {"scale": 1}):
            return unchanged()
        pixels, truth = (
            kind.listed(_moved_one(x, axes, **change) for x in split.images.each()),
            split.labels,
        )
        if isinstance(truth, Ragged):
            truth = Ragged.listed(_moved_one(x, axes, order=0, **change) for x in truth.each())
        return model.evaluate(dataclasses.replace(split, images=pixels, labels=truth)).headline

    amounts = {"rotation": rotation, "shift": shift, "scale": scale}
    return {name: {x: measure(**{name: x}) for x in xs} for name, xs in amounts.items() if len(xs)}


def _moved_one(x: np.ndarray, axes: int, **change: Any) -> np.ndarray:
    x = x.astype(np.float32) if x.dtype == np.float16 else x  # SciPy has no half precision.
    return moved(x, **change) if axes == 3 else moved(x[None], **change)[0]


def moved(
    images: np.ndarray, rotation: float = 0, shift: float = 0, scale: float = 1, order: int = 1
) -> np.ndarray:
    """Moves images or masks about their centre. Pixels from outside repeat the nearest one."""
    sides = np.array(images.shape[1:3])
    cos, sin = np.cos(np.radians(rotation)), np.sin(np.radians(rotation))
    matrix = np.array([[cos, sin], [-sin, cos]]) / scale
    offset = (sides - 1) / 2 - matrix @ ((sides - 1) / 2 + shift * sides)
    result = np.empty_like(images)
    for number, *channel in np.ndindex(len(images), *images.shape[3:]):
        plane = (number, ..., *channel)  # In four dimensions at once, SciPy takes much longer.
        result[plane] = ndimage.affine_transform(
            images[plane], matrix, offset, order=order, mode="nearest"
        )
    return result
