"""How a model fares when its images are moved, made noisy or attacked."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from capsjax.analysis.attacks import Attacker, require_a_size
from capsjax.data.dataset import Split
from capsjax.errors import InputError
from capsjax.inference.trained import TrainedModel
from capsjax.ragged import Ragged
from capsjax.rows import Rows
from capsjax.tasks.evaluation import Evaluation

Amounts = Mapping[str, Sequence[float]]

UNITS = {
    "fgsm": "size of FGSM",
    "pgd": "size of PGD",
    "rotation": "rotation, degrees",
    "noise": "deviation of the noise",
    "shift": "shift, of a side",
    "scale": "scale",
}


def robustness(
    model: TrainedModel,
    images: ArrayLike,
    labels: ArrayLike,
    rotation: Sequence[float] = (0, 15, 30, 45, 60, 90, 135, 180),
    shift: Sequence[float] = (0, 0.05, 0.1, 0.2, 0.3),
    scale: Sequence[float] = (0.5, 0.7, 0.85, 1, 1.2, 1.5),
    noise: Sequence[float] = (),
) -> dict[str, dict[float, float]]:
    """Scores a model on images that are turned, shifted or scaled. Masks move with their images.

    A volume moves within its planes.

    Args:
        model: from `load`.
        images, labels: as `test_split` gives them.
        rotation: angles in degrees, anticlockwise.
        shift: moves down and to the right, as fractions of each side.
        scale: factors by which the images' contents grow.
        noise: deviations of Gaussian noise, where an image runs from 0 to 1.

    Returns:
        The accuracy, or Dice for masks, by the name of the change and then by its amount.

    Example:
        >>> analysis.robustness(model, images, labels)["rotation"][45]  # doctest: +SKIP
    """
    amounts = {"rotation": rotation, "shift": shift, "scale": scale, "noise": noise}
    require_sound(amounts)
    require_robustness(model)
    curves: dict[str, dict[float, float]] = {}
    for name, amount, evaluation in evaluations(
        model, model.view.as_split(images, labels), amounts
    ):
        curves.setdefault(name, {})[amount] = evaluation.headline
    return curves


def has_robustness(model: TrainedModel) -> bool:
    return model.description.task.survives_augmentation and model.preprocessing.axes > 1


def require_robustness(model: TrainedModel) -> None:
    if not has_robustness(model):
        raise InputError(
            "Robustness is measured on images and volumes with classes or masks. A signal cannot "
            "be turned, and moving an image may change a regression's target."
        )


def require_sound(amounts: Amounts) -> None:
    for size in (x for name in ("fgsm", "pgd", "noise") for x in amounts.get(name, ())):
        require_a_size(size)
    if min(amounts.get("scale", ()), default=1) <= 0:
        raise InputError("A scale must be more than 0.")


def evaluations(
    model: TrainedModel, split: Split, amounts: Amounts, steps: int = 1
) -> Iterator[tuple[str, float, Evaluation]]:
    """One for each change and each amount of it. The `steps` are those of PGD."""

    @functools.cache
    def attacker(fold: int) -> Attacker:
        return Attacker(model, [model.members[fold - 1]] if fold else model.members)

    def changed(name: str, amount: float) -> Split:
        if name in ("fgsm", "pgd"):
            return _attacked(attacker, split, amount, steps if name == "pgd" else 1)
        if name == "noise":
            return _noisy(model, split, amount)
        return _all_moved(split, model.preprocessing.axes, **{name: amount})

    unchanged = functools.cache(lambda: model.evaluate(split))
    for name, values in amounts.items():
        for x in values:
            is_a_change = x != (1 if name == "scale" else 0)
            yield name, x, model.evaluate(changed(name, x)) if is_a_change else unchanged()


def _attacked(attacker: Callable[[int], Attacker], split: Split, size: float, steps: int) -> Split:
    """In a cross-validation, each case is made to fool the member that will score it."""
    folds = split.truth.roster.folds
    parts = ((attacker(int(x)), split.take(np.flatnonzero(folds == x))) for x in np.unique(folds))
    images = np.concatenate([attack(x.images[:], x.labels, size, steps) for attack, x in parts])
    return dataclasses.replace(split, images=Rows.of(images))


def _noisy(model: TrainedModel, split: Split, deviation: float) -> Split:
    """All models and deviations get the same draws."""
    low, high = np.array(model.preprocessing.range_of_floats, np.float32)
    random = np.random.default_rng(0)

    def noisy(image: np.ndarray) -> np.ndarray:
        noise = (
            np.float32(deviation) * (high - low) * random.standard_normal(image.shape, np.float32)
        )
        return np.asarray((model.preprocessing.as_floats(image) + noise).clip(low, high))

    images = type(split.images).listed(map(noisy, split.images.each()))
    return dataclasses.replace(split, images=images)


def _all_moved(split: Split, axes: int, **change: Any) -> Split:
    images = type(split.images).listed(_moved_one(x, axes, **change) for x in split.images.each())
    if isinstance(truth := split.labels, Ragged):
        truth = Ragged.listed(_moved_one(x, axes, order=0, **change) for x in truth.each())
    return dataclasses.replace(split, images=images, labels=truth)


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
