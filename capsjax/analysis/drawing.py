"""How the figures are laid out, and show an image and a name."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from capsjax.messages import printable

WIDTH = 7


def panels(
    rows: int, columns: int, height: float, width: float = WIDTH, **options: Any
) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


@contextlib.contextmanager
def drawing(**settings: object) -> Iterator[None]:
    """For saving a figure, whose names may have letters that the font lacks."""
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def show(axes: Any, image: np.ndarray) -> None:
    image = np.atleast_3d(image).astype(float).clip(0, 1)
    axes.imshow(image if image.shape[2] == 3 else image.mean(2), cmap="gray", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])


def rows_of_images(
    rows: Mapping[str, Sequence[np.ndarray] | np.ndarray], room_for_titles: float = 0
) -> tuple[Figure, Any]:
    count, height, width = np.shape(next(iter(rows.values())))[:3]
    inches = len(rows) * np.clip(1.1 * height / width, 0.7, 2) + room_for_titles
    figure, grid = panels(len(rows), count, inches)
    for row, (name, images) in zip(grid, rows.items(), strict=True):
        for axes, image in zip(row, images, strict=True):
            show(axes, image)
        row[0].set_ylabel(name)
    return figure, grid


def flat(images: Any) -> np.ndarray:
    """Images as they are, and of each volume its middle plane."""
    images = np.asarray(images)
    return images[:, images.shape[1] // 2] if images.ndim > 4 else images


def short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= 18 else f"{text[:17]}…"
