"""A generated data set: five shapes at random positions, sizes, angles and colours."""

import numpy as np
from jaxtyping import Float

from capsjax.data.dataset import Dataset, Split
from capsjax.ragged import Ragged
from capsjax.rows import Rows
from capsjax.tasks.one_label import OneLabel
from capsjax.tasks.structures import BACKGROUND, FOREGROUND, Structures

_SIDE = 24
_CLASSES = ("cross", "ring", "square", "star", "triangle")

Plane = Float[np.ndarray, "count height width"]


def _depths(x: Plane, y: Plane) -> list[Plane]:
    """For each class, about how far each point lies inside the shape of radius one."""
    radius, angle = np.hypot(x, y), np.arctan2(y, x)

    def angle_from_nearest(spokes: int) -> Plane:
        return np.abs(angle % (2 * np.pi / spokes) - np.pi / spokes)

    near, far = np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y))
    return [
        np.minimum(0.22 - near, 1 - far),
        0.2 - abs(radius - 0.75),
        0.7 - far,
        0.31 - radius * np.cos(angle_from_nearest(5) - 2 * np.pi / 5),
        0.5 - radius * np.cos(angle_from_nearest(3)),
    ]


def _draw(count: int, seed: int, with_masks: bool = False) -> Split:
    random = np.random.RandomState(seed)

    def uniform(low: float, high: float, *shape: int) -> np.ndarray:
        return random.uniform(low, high, (count, 1, 1, *shape)).astype(np.float32)

    labels = np.arange(count, dtype=np.int32) % len(_CLASSES)
    size, turn = uniform(6, 9), uniform(0, 2 * np.pi)
    pixels = np.arange(_SIDE, dtype=np.float32) - (_SIDE - 1) / 2
    points = (pixels - uniform(-3, 3)) + 1j * (pixels[:, None] - uniform(-3, 3))
    points = points * np.exp(1j * turn) / size
    depth = np.choose(labels[:, None, None], _depths(points.real, points.imag))
    cover = np.clip(depth * size + 0.5, 0, 1)[..., None]
    images = cover * uniform(0.5, 1, 3) + (1 - cover) * uniform(0, 0.3, 3)
    images += random.normal(0, 0.03, images.shape)
    pixels = np.clip(images * 255, 0, 255).astype(np.uint8)
    if not with_masks:
        return Split(Rows.of(pixels), labels)
    pixels[::2] = 255 - pixels[::2]  # So that brightness alone does not give the mask away.
    return Split(Ragged.listed(pixels), Ragged.listed((depth > 0).view(np.uint8)))


def generate_shapes() -> Dataset:
    splits = {"train": _draw(5000, seed=0), "test": _draw(1000, seed=1)}
    return Dataset(splits, OneLabel(_CLASSES), "shapes")


def generate_masks() -> Dataset:
    splits = {
        "train": _draw(2000, seed=0, with_masks=True),
        "test": _draw(200, seed=1, with_masks=True),
    }
    return Dataset(splits, Structures((BACKGROUND, FOREGROUND), (0, 255)), "shape_masks")
