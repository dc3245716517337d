"""From whatever a caller gives to `predict` to a list of files, or a batch that a model takes."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from capsjax.data import boxes, pictures
from capsjax.data.preprocessing import Images, Preprocessing, as_array, as_images
from capsjax.data.readers.walk import walk
from capsjax.data.scans import intensities
from capsjax.data.scans.files import is_dicom
from capsjax.errors import InputError
from capsjax.files import PathLike, local_path
from capsjax.inference.scan_inputs import find_volumes
from capsjax.messages import log, times
from capsjax.runs.description import Description

_MOST_CHANNELS_OF_A_PICTURE = 4


def listed(given: Any) -> Any:
    """An array as it is, and anything else that holds paths or images as a list."""
    if isinstance(given, str | os.PathLike | Image.Image):
        return [given]
    is_array = len(getattr(given, "shape", ())) > 1
    return list(given) if np.iterable(given) and not is_array else given


def are_paths(given: Any) -> bool:
    return isinstance(given, list) and any(isinstance(x, str | os.PathLike) for x in given)


def find_files(paths: Iterable[PathLike], run: Description) -> list[Path]:
    """A path for each image or volume, whichever the model takes."""
    return find_volumes(paths, run) if run.preprocessing.axes == 3 else find_pictures(paths)


def find_pictures(paths: Iterable[PathLike]) -> list[Path]:
    """The files themselves, and the pictures in the folders or else their DICOM files."""
    found = []
    for path in map(local_path, paths):
        if not path.is_dir():
            found.append(path)
            continue
        files = walk(path).files
        if not (inside := [*filter(pictures.is_picture, files)] or [*filter(is_dicom, files)]):
            raise InputError(f"{path} holds no images.")
        found += inside
    return found


def report_failures(reasons: Sequence[str], count: int, skip_unreadable: bool) -> None:
    """They are an error, unless they may be skipped and some of the `count` files are left."""
    if reasons and not (skip_unreadable and len(reasons) < count):
        raise pictures.unreadable_error(reasons)
    for reason in reasons:
        log.warning(f"Skipped {reason}")


def as_batch(given: Any, preprocessing: Preprocessing) -> Images:
    """Checked, and resized if the training images were. Each image keeps its own scale."""
    if isinstance(given := listed(given), list):
        if not given:
            return np.zeros((0, *preprocessing.shape), np.uint8)
        arrays = [pixels_of(image, preprocessing.shape) for image in given]
        if len({(x.shape, x.dtype) for x in arrays}) > 1 and all(x.ndim > 1 for x in arrays):
            each = [_fitted(x[None], preprocessing, f"images[{n}]") for n, x in enumerate(arrays)]
            return stacked([batch[0] for batch in each], preprocessing)
        given = arrays
    array = as_array(given, "images")
    is_one = _is_one_image(array.shape, tuple(preprocessing.shape))
    return _fitted(array[None] if is_one else array, preprocessing, "images")


def stacked(images: Sequence[pictures.Picture], preprocessing: Preprocessing) -> Images:
    """NumPy would give images of several types one type, and so one scale."""
    if len({image.dtype for image in images}) > 1:
        images = [preprocessing.as_floats(image) for image in images]
    return np.stack(images)


def pixels_of(image: Any, shape: Sequence[int]) -> np.ndarray:
    """One of Pillow's images is read as its file would be, if the model takes such files."""
    if not isinstance(image, Image.Image) or shape[2:] not in ((1,), (3,)):
        return as_array(image, "images")
    if image.mode == "I" and image.format != "PPM":  # Whole numbers, on the scale of training.
        return np.asarray(image)
    return pictures.pixels_of(image, shape)


def sides_of(image: Any) -> tuple[int, ...]:
    """The height and width of one image, as it is shown."""
    if isinstance(image, Image.Image):
        return ImageOps.exif_transpose(image).size[::-1]
    shape = as_array(image, "image").shape
    return shape[1:3] if len(shape) == 4 else shape[:2]


def on_the_scale_of_scans(volume: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """For a model that was trained on scans. One that is on their scale already stays as it is."""
    modalities = preprocessing.modalities
    return intensities.normalised(volume, modalities) if modalities else volume


def warn_of_a_missing_geometry(preprocessing: Preprocessing) -> None:
    if preprocessing.modalities:
        log.warning(
            "An array has no geometry, so it is taken to be upright, with voxels of "
            f"{times(preprocessing.spacing)} mm. Give the path of a scan to have it read rightly."
        )


def _is_one_image(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Three axes are either one image with its channels, or several grey images."""
    if len(shape) == 4:
        return len(given) == 3 or (len(given) == 4 and given[-1] == shape[-1])
    if len(given) != 3:
        return len(given) == 2
    if given[1:] == shape[:2] and shape[2] == 1:
        return False
    if given == shape or given[2] <= _MOST_CHANNELS_OF_A_PICTURE:
        return True
    if given[0] == shape[2] == 3:
        raise InputError(
            f"An array of shape {list(given)} may be one image with its channels first, or three "
            "grey ones. Pass images.transpose(1, 2, 0), or else images[..., None]."
        )
    return False


def _fitted(images: np.ndarray, preprocessing: Preprocessing, name: str) -> Images:
    batch, shape = as_images(images, name, preprocessing.axes), preprocessing.shape
    channels = {batch.shape[-1], shape[-1]}
    channels_fit = len(channels) == 1 or (channels == {1, 3} and preprocessing.axes == 2)
    if preprocessing.resizes and channels_fit:
        resized = [boxes.conform(image, shape) for image in batch]
        batch = np.array(resized, batch.dtype).reshape(-1, *shape)
    preprocessing.check(batch, name)
    if preprocessing.modalities:
        scaled = [on_the_scale_of_scans(volume, preprocessing) for volume in batch]
        return np.array(scaled, np.float32).reshape(batch.shape)
    return batch
