"""How the figures show an image and a name."""

from typing import Any

import numpy as np

from capsjax.messages import printable


def show(axes: Any, image: np.ndarray) -> None:
    image = np.atleast_3d(image).astype(float).clip(0, 1)
    axes.imshow(image if image.shape[2] == 3 else image.mean(2), cmap="gray", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])


def short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= 18 else f"{text[:17]}…"
