"""Where a classifier looked: how much of its evidence is lost when each place is hidden."""

import os
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage, special

from capsjax.data.formats import pictures
from capsjax.data.read.case import CaseFiles
from capsjax.errors import InputError, require_one_of
from capsjax.files import PathLike
from capsjax.inference.trained import TrainedModel
from capsjax.views.arrays import sides_of

Heat = Float[np.ndarray, "height width"]

PLACES, _BOX = 12, 1 / 4  # Along each axis: where the box is put, and its share of the side.
_RED, _BLUE = np.array([(1, 0.1, 0), (0, 0.4, 1)], np.float32)


def heat_map(
    model: TrainedModel, image: ArrayLike | PathLike | Image.Image, class_name: str | None = None
) -> Heat:
    """Hides each part of an image in turn, and measures what the model loses by that.

    This is the occlusion of Zeiler and Fergus (2014). It needs only the scores, and so works for
    every classifier. It costs as much as predicting 145 images.

    Args:
        model: from `load`.
        image: one file, Pillow image or array, as for `predict`.
        class_name: by default, the class with the highest score.

    Returns:
        At the image's own height and width, how far the log-odds of the class fall when that place
        is hidden, beyond the median fall. A place that speaks against the class is negative.

    Example:
        >>> import numpy as np, capsjax
        >>> from capsjax import analysis
        >>> analysis.heat_map(capsjax.load("cifar10"), np.zeros((32, 32, 3), np.uint8)).shape
        (32, 32)
    """
    require_heat_maps(model)
    sides: tuple[int, ...]
    others: list[Any]
    if isinstance(image, str | os.PathLike):
        [(pixels, _, _, files), *others] = model.read([image])
        sides = cast(CaseFiles, files).sides
    else:
        [pixels, *others], sides = model.view.model_inputs(cast(ArrayLike, image)), sides_of(image)
    if others:
        raise InputError(f"A heat map is of one image, not of {len(others) + 1}.")
    heat, _ = at_the_models_size(model, pixels, class_name)
    return pictures.conform(heat[..., None], (*sides, 1))[..., 0]


def require_heat_maps(model: TrainedModel) -> None:
    model.classification("Heat maps")
    if model.preprocessing.axes != 2:
        raise InputError("Heat maps are for images, and this model takes volumes.")


def at_the_models_size(
    model: TrainedModel,
    pixels: pictures.Picture,
    class_name: str | None = None,
    places: int = PLACES,
) -> tuple[Heat, int]:
    """With the number of the class."""
    task = model.classification("Heat maps")
    if class_name is not None:
        require_one_of(model.class_names, class_name, "class")
    rows, columns = (_boxes(side, min(places, side)) for side in pixels.shape[:2])
    background = np.median(pixels, (0, 1)).astype(pixels.dtype)
    hidden = [
        np.where(np.outer(y, x)[..., None], background, pixels) for y in rows for x in columns
    ]
    scores = model.scorer().scores(np.stack([pixels, *hidden]))
    number = scores[0].argmax() if class_name is None else model.class_names.index(class_name)
    logits = model.calibration.logits(scores, task.is_exclusive)
    rivals = special.logsumexp(np.delete(logits, number, 1), 1) if task.is_exclusive else 0
    odds = logits[:, number] - rivals
    falls = (odds[0] - odds[1:]).reshape(len(rows), len(columns))
    falls -= np.median(falls)  # A plain box is strange to a model wherever it lies.
    # Each pixel gets the mean over the boxes that hide it.
    heat = (rows / rows.sum(0)).T @ falls @ (columns / columns.sum(0))
    blur = np.array(heat.shape) / places / 3  # Or the boxes' edges would show.
    return ndimage.gaussian_filter(heat, blur, mode="nearest").astype(np.float32), int(number)


def overlay(pixels: pictures.Picture, heat: Heat) -> Float[np.ndarray, "height width 3"]:
    """The image in grey, with red where it speaks for the class and blue where against."""
    grey = pixels.astype(np.float32).mean(-1, keepdims=True)
    grey = (grey - grey.min()) / max(np.ptp(grey), 1e-12)
    strength = heat[..., None] / max(abs(heat).max(), 1e-6)
    colour = np.where(strength > 0, _RED, _BLUE)
    return grey + 0.6 * abs(strength) * (colour - grey)


def _boxes(side: int, places: int) -> np.ndarray:
    """For each place of the box along an axis, which pixels it hides."""
    centres = (np.arange(places)[:, None] + 0.5) * side / places
    return abs(np.arange(side) + 0.5 - centres) <= max(_BOX * side / 2, 0.5)
