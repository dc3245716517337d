"""From whatever a caller gives to a segmenter of structures to cases at their own size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsjax.data import boxes, pictures
from capsjax.data.preprocessing import Preprocessing, as_array, as_images
from capsjax.data.scans.volumes import Volume
from capsjax.errors import require_examples
from capsjax.inference import inputs, scan_inputs
from capsjax.runs.description import Description


class Given(NamedTuple):
    """One case, upright. `volume` is the scan that it was read from, if there is one."""

    image: np.ndarray
    spacing: tuple[float, ...]
    volume: Volume | None = None

    def as_stored(self, upright: np.ndarray) -> np.ndarray:
        """Scores or a mask, with their axes in the order and direction of the file's."""
        return self.volume.grid.as_stored(upright) if self.volume else upright


def require_a_header(path: Path, run: Description) -> None:
    if run.preprocessing.axes == 3:
        scan_inputs.open_volume(path, run)
    else:
        pictures.read_header(path)


def of_file(path: Path, run: Description) -> Given:
    if run.preprocessing.axes == 3:
        volume = scan_inputs.open_volume(path, run)
        return Given(scan_inputs.read_volume(volume, run), volume.grid.spacing, volume)
    shape = (*pictures.read_header(path)[:2], run.preprocessing.shape[-1])
    pixels = pictures.read_picture(path, shape)
    run.preprocessing.check(pixels[None], str(path), any_size=True)
    return Given(pixels, (1, 1))


def of_arrays(given: Any, preprocessing: Preprocessing) -> Iterator[Given]:
    """One case, an array of cases, or a list of cases that may differ in size."""
    given, axes, channels = inputs.listed(given), preprocessing.axes, preprocessing.shape[-1]
    if not isinstance(given, list):
        given = as_array(given, "images")
        has_channels = given.ndim == axes + 1 and given.shape[-1] in (channels, 1)
        is_colour = axes == 2 and given.ndim == 3 and given.shape[-1] <= 4
        given = [given] if given.ndim <= axes or has_channels or is_colour else given
    spacing = preprocessing.spacing if preprocessing.modalities else (1,) * axes
    for number, case in enumerate(given):
        name, sides = f"images[{number}]", inputs.sides_of(case)
        [image] = as_images(inputs.pixels_of(case, (*sides, channels))[None], name, axes)
        if axes == 2 and {image.shape[-1], channels} == {1, 3}:
            image = pictures.conform(image, (*image.shape[:2], channels))
        preprocessing.check(image[None], name, any_size=True)
        yield Given(inputs.on_the_scale_of_scans(image, preprocessing), spacing)


def middle_patches(given: Any, preprocessing: Preprocessing) -> np.ndarray:
    """One from each case, for a look inside the model."""
    sides, patches = preprocessing.shape[:-1], []
    for image, spacing, _ in of_arrays(given, preprocessing):
        floats = preprocessing.as_floats(image)
        patches.append(boxes.middle_of(floats, spacing, sides, preprocessing.spacing))
    require_examples((len(patches),))
    return np.stack(patches)
