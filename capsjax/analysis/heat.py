"""Where a model looked: how much of its evidence is lost when each place is hidden."""

import functools
import itertools
import os
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage

from capsjax.data.formats import pictures
from capsjax.errors import InputError, require_one_of
from capsjax.files import PathLike
from capsjax.inference.trained import TrainedModel
from capsjax.views.arrays import sides_of

Heat = Float[np.ndarray, "*sides"]

PLACES, _BOX = 12, 1 / 4  # Along each axis: where the box is put, and its share of the side.
_MOST_BLUR = 100


class Explained(NamedTuple):
    """The heat is for the class or target of this `number`, among the case's `scores`."""

    heat: Heat
    number: int
    scores: Float[np.ndarray, " classes"]


def heat_map(
    model: TrainedModel, image: ArrayLike | PathLike | Image.Image, class_name: str | None = None
) -> Heat:
    """Hides each part of an image in turn, and measures what the model loses by that.

    This is the occlusion of Zeiler and Fergus (2014). It needs only the scores, and so works for
    every classifier and regression. It costs as much as predicting 145 images, or 49 signals.

    Args:
        model: from `load`.
        image: one file, Pillow image or array, as for `predict`.
        class_name: by default, the class with the highest score, or a regression's first target.

    Returns:
        At the image's own height and width, how far the log-odds of the class fall when that place
        is hidden, beyond the median fall. A place that speaks against the class is negative.
        A regression gives the fall of its value, and a signal has one entry for each sample.

    Example:
        >>> import numpy as np, capsjax
        >>> from capsjax import analysis
        >>> analysis.heat_map(capsjax.load("cifar10"), np.zeros((32, 32, 3), np.uint8)).shape
        (32, 32)
    """
    require_heat_maps(model)
    others: list[Any]
    if isinstance(image, str | os.PathLike):
        [(pixels, _, _, files), *others] = model.read([image])
    else:
        [pixels, *others], files = model.view.each_input(image), None
    if others:
        raise InputError(f"A heat map is of one image, not of {len(others) + 1}.")
    heat = at_the_models_size(model, pixels, class_name).heat
    if not model.view.case_format.sides:  # The model has seen it at its own size.
        return heat
    return pictures.conform(heat[..., None], (*(files.sides if files else sides_of(image)), 1))[
        ..., 0
    ]


def require_heat_maps(model: TrainedModel) -> None:
    model.labelling("Heat maps")
    if model.preprocessing.axes == 3:
        raise InputError("Heat maps are for images and signals, and this model takes volumes.")


def at_the_models_size(
    model: TrainedModel,
    pixels: Shaped[np.ndarray, "*sides channels"],
    class_name: str | None = None,
    places: int = PLACES,
) -> Explained:
    task, sides = model.labelling("Heat maps"), pixels.shape[:-1]
    if class_name is not None:
        require_one_of(model.class_names, class_name, "class")
    # A signal has all its places along one axis, and so can afford a shorter box.
    places, share = (places, _BOX) if len(sides) > 1 else (4 * places, _BOX / 3)
    boxes = [_boxes(side, min(places, side), share) for side in sides]
    background = np.median(pixels, range(len(sides))).astype(pixels.dtype)
    each = (functools.reduce(np.logical_and.outer, x) for x in itertools.product(*boxes))
    hidden = [np.where(box[..., None], background, pixels) for box in each]
    scores = model.scorer().scores(np.stack([pixels, *hidden]))
    number = task.leading(scores[0]) if class_name is None else model.class_names.index(class_name)
    evidence = task.evidence(scores, number, model.calibration)
    heat = (evidence[0] - evidence[1:]).reshape(list(map(len, boxes)))
    heat -= np.median(heat)  # A plain box is strange to a model wherever it lies.
    for box in boxes:  # Each pixel gets the mean over the boxes that hide it.
        heat = np.tensordot(heat, box / box.sum(0), (0, 0))
    blur = np.minimum(np.array(sides) / places / 3, _MOST_BLUR)  # Or the boxes' edges would show.
    heat = ndimage.gaussian_filter(heat, blur, mode="nearest").astype(np.float32)
    return Explained(heat, number, scores[0])


def _boxes(side: int, places: int, share: float) -> np.ndarray:
    """For each place of the box along an axis, which pixels it hides."""
    centres = (np.arange(places)[:, None] + 0.5) * side / places
    return abs(np.arange(side) + 0.5 - centres) <= max(share * side / 2, 0.5)
