"""Sheets of cases, and of where a model looked: as pictures, or as curves."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from capsjax.analysis.drawing import WIDTH, drawing, flat, panels, rows_of_images, short, show
from capsjax.data.formats import pictures
from capsjax.data.read.case import Case, CaseFiles, CaseFormat
from capsjax.ops.counting import divide_up
from capsjax.outputs import write_plot

Cases = Sequence[np.ndarray] | np.ndarray
Captions = Sequence[Sequence[str]]  # The lines above or below each case.

_RED, _BLUE = np.array([(1, 0.1, 0), (0, 0.4, 1)], np.float32)
_MOST_CURVES, _MOST_POINTS = 12, 1000


class Gallery(abc.ABC):
    @abc.abstractmethod
    def sheet(self, cases: Cases, captions: Captions, width: float = WIDTH) -> Figure:
        """All on one scale, so that a case on another stands out."""

    @abc.abstractmethod
    def heat_maps(self, cases: Cases, heats: Cases, above: Captions, below: Captions) -> Figure: ...

    @abc.abstractmethod
    def write_heat_map(self, path: Path, case: Case, form: CaseFormat, heat: np.ndarray) -> None:
        """As a PNG file."""


def gallery_for(axes: int) -> Gallery:
    return _Curves() if axes == 1 else _Pictures()


class _Pictures(Gallery):
    """Of a volume it shows the middle plane, and of many bands the first three."""

    def sheet(self, cases: Cases, captions: Captions, width: float = WIDTH) -> Figure:
        images, columns = _visible(flat(cases)), round(3.2 + 0.4 * width)
        rows, (tall, wide) = divide_up(len(images), columns), images.shape[1:3]
        height = width / columns * np.clip(tall / wide, 0.3, 2) + 0.45
        figure = Figure((width, height * rows))
        top = 1 - 0.42 / height / rows
        figure.subplots_adjust(0.01, 0.01, 0.99, top, 0.06, 0.45 / (height - 0.45))
        for place, (image, lines) in enumerate(zip(images, captions, strict=True), 1):
            show(axes := figure.add_subplot(rows, columns, place), image)
            _write(axes.set_title, lines)
        return figure

    def heat_maps(self, cases: Cases, heats: Cases, above: Captions, below: Captions) -> Figure:
        images, overlays = _visible(np.asarray(cases)), list(map(overlay, cases, heats))
        figure, grid = rows_of_images({"image": images, "evidence": overlays}, 0.45)
        for upper, lower, title, label in zip(*grid, above, below, strict=True):
            _write(upper.set_title, title)
            _write(lower.set_xlabel, label)
        return figure

    def write_heat_map(self, path: Path, case: Case, form: CaseFormat, heat: np.ndarray) -> None:
        """At the file's own size."""
        own = cast(CaseFiles, case.files)
        enlarged = pictures.conform(heat[..., None], (*own.sides, 1))[..., 0]
        shown = overlay(own.pixels(form._replace(sides=())), enlarged)
        pictures.write_png(path, (255 * shown).round().astype(np.uint8))


class _Curves(Gallery):
    def sheet(self, cases: Cases, captions: Captions, width: float = WIDTH) -> Figure:
        columns = min(round(width / 2.2), len(cases))
        rows = divide_up(len(cases), columns)
        figure, grid = panels(rows, columns, 1.5 * rows + 0.3, width, sharey=True)
        for axes in grid.flat[len(cases) :]:
            axes.remove()
        for axes, signal, lines in zip(grid.flat, cases, captions, strict=False):
            axes.plot(*_outline(signal[:, :_MOST_CURVES]), linewidth=0.8)
            axes.tick_params(labelsize=7)
            _write(axes.set_title, lines)
        return figure

    def heat_maps(self, cases: Cases, heats: Cases, above: Captions, below: Captions) -> Figure:
        figure = self.sheet(cases, [(*x, *y) for x, y in zip(above, below, strict=True)])
        for axes, heat in zip(figure.axes, heats, strict=True):
            for line in axes.lines:
                line.set_color("black")
            band, reach = heat[None, :: divide_up(len(heat), _MOST_POINTS)], abs(heat).max() or 1
            extent = (-0.5, len(heat) - 0.5, *axes.get_ylim())
            axes.imshow(
                band / reach, "bwr", aspect="auto", alpha=0.55, vmin=-1, vmax=1, extent=extent
            )
        return figure

    def write_heat_map(self, path: Path, case: Case, form: CaseFormat, heat: np.ndarray) -> None:
        figure = self.heat_maps([case.pixels], [heat], [()], [()])
        figure.set_figheight(3)
        path.parent.mkdir(parents=True, exist_ok=True)
        with drawing():
            write_plot(path, figure)


def overlay(
    pixels: pictures.Picture, heat: Float[np.ndarray, "height width"]
) -> Float[np.ndarray, "height width 3"]:
    """The image in grey, with red where it speaks for the class and blue where against."""
    grey = pixels.astype(np.float32).mean(-1, keepdims=True)
    grey = (grey - grey.min()) / max(np.ptp(grey), 1e-12)
    strength = heat[..., None] / max(abs(heat).max(), 1e-6)
    colour = np.where(strength > 0, _RED, _BLUE)
    return grey + 0.6 * abs(strength) * (colour - grey)


def _outline(signal: Float[np.ndarray, "length channels"]) -> tuple[np.ndarray, np.ndarray]:
    """Its points. A long one is drawn by the extremes of each stretch, so that no spike is lost."""
    if len(signal) <= _MOST_POINTS:
        return np.arange(len(signal)), signal
    starts = np.arange(0, len(signal), divide_up(2 * len(signal), _MOST_POINTS))
    ends = np.stack([x.reduceat(signal, starts) for x in (np.minimum, np.maximum)], 1)
    return starts.repeat(2), ends.reshape(-1, signal.shape[1])


def _visible(images: np.ndarray) -> Float[np.ndarray, "count height width channels"]:
    images = images[..., :3].astype(np.float32)
    low, high = min(images.min(), 0), images.max()
    return np.asarray((images - low) / max(high - low, 1e-12))


def _write(put: Any, lines: Sequence[str]) -> None:
    put("\n".join(map(short, lines)), size=8, parse_math=False)
