"""The values of the keys that a config leaves to the run."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from capsjax import devices
from capsjax.data import patches
from capsjax.data.dataset import Dataset
from capsjax.data.readers.reading import along_each_axis
from capsjax.errors import InputError
from capsjax.messages import log, times
from capsjax.ops import forms
from capsjax.ops.counting import round_up
from capsjax.runs.description import Description
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed, values_of
from capsjax.training import backbone

_MIRRORED = ("cifar10", "fashion_mnist")  # Here a mirror image is known to keep its class.
_SMALLEST_SIDE_TO_CROP = 64  # A smaller image, such as a digit, has little around its subject.
_LARGEST_PATCH = 2**25
# By the number of axes.
_PATCHES_IN_A_BATCH = {2: 8, 3: 2}
_MOST_PIXELS_ON_A_CPU, _MOST_PIXELS = {2: 96**2, 3: 2**17}, {2: 256**2, 3: 128**3}
# The recipe for users' images, as runs of formats 1 and 2 had it and as it is today.
_EARLIER_RECIPE = {"epochs": (10, 30), "model.decoder_side": (0, 32)}


def decide(settings: Settings, dataset: Dataset, earlier: Description | None) -> Settings:
    started_with = values_of(earlier.settings) if earlier else {}
    if settings.data.patch and not dataset.task.is_patched:
        raise InputError("data.patch is for a model that segments structures, such as ucaps.")
    choices = _choices(settings, dataset) | started_with
    decided = {key: choices[key] for key in settings.undecided}
    if dataset.task.is_patched:
        decided |= _geometry(settings, dataset, started_with)
    found = {f"data.{key}": x for key, x in {"source": dataset.source, **dataset.said}.items()}
    if earlier and earlier.decoding.is_early:  # The command that started it must still resume it.
        asked = values_of(settings)
        for key, (then, today) in _EARLIER_RECIPE.items():
            if (started_with.get(key), asked.get(key)) == (then, today):
                decided[key] = then
                log.info(f"This run began under an earlier recipe, and keeps its {key} of {then}.")
    return changed(settings, decided | found)


def _choices(settings: Settings, dataset: Dataset) -> dict[str, Any]:
    count, *sides, _ = dataset.splits["train"].images.shape
    batch = 16 if count < 500 else 32 if count < 20_000 else 64
    if dataset.task.is_patched:
        batch = _PATCHES_IN_A_BATCH[dataset.axes]
    is_a_picture = dataset.axes == 2 and not dataset.task.is_patched
    is_a_large_picture = is_a_picture and min(sides) >= _SMALLEST_SIDE_TO_CROP
    fields = settings.model.model_class.fields_for_examples(count)
    return {
        "batch_size": round_up(batch, devices.count()),
        "accumulation": 1,
        "augment.flip": dataset.source in _MIRRORED,
        "augment.crop": 0.5 if is_a_large_picture else 0.0,
        **{f"model.{name}": value for name, value in fields.items()},
        **(backbone.choices(settings, dataset) if backbone.has_one(settings) else {}),
    }


def _geometry(
    settings: Settings, dataset: Dataset, started_with: Mapping[str, Any]
) -> dict[str, Any]:
    """The spacing at which a model sees its patches, by default the median one, and their sides."""
    data, train, axes = settings.data, dataset.splits["train"], dataset.axes
    if not (spacing := data.spacing or started_with.get("data.spacing")):
        median = np.median(train.pixel_sizes, 0)
        longest = patches.usual_sides(train, median).max()
        spacing = (median * longest / data.image_size if data.image_size else median).tolist()
    spacing = along_each_axis(spacing, axes, "data.spacing")
    most = (_MOST_PIXELS_ON_A_CPU if forms.on_cpu() else _MOST_PIXELS)[axes]
    sides = (
        data.patch or started_with.get("data.patch") or patches.choose_sides(train, spacing, most)
    )
    if math.prod(sides := along_each_axis(sides, axes, "data.patch")) > _LARGEST_PATCH:
        raise InputError(
            f"A patch of {times(sides)} is over the limit of {_LARGEST_PATCH:,} pixels."
        )
    return {"data.spacing": spacing, "data.patch": sides}
