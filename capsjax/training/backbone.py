"""What a run on a pretrained body decides, and what it says of that."""

import dataclasses
import math
from typing import Any

import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.data.preprocessing import Preprocessing
from capsjax.models.backbones import published
from capsjax.models.on_backbone import OnBackbone, passes_for
from capsjax.ops import forms
from capsjax.runs.description import Description
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed

_FEWEST_TO_FINE_TUNE = 1_000
_SIZES = (224, 168, 112)
_MOST_PIXELS_ON_A_CPU = 160e6  # The default body takes a few minutes of two cores for these.
_USUAL_MEAN, _USUAL_DEVIATION = 0.45, 0.225  # Of the photos on which the bodies were trained.
_FEWEST_WITHOUT_ADVICE, _SMALLEST_SIDE_FOR_ADVICE = 50_000, 28


def has_one(settings: Settings) -> bool:
    return issubclass(settings.model.model_class, OnBackbone)


def with_architecture(settings: Settings, earlier: Description | None) -> Settings:
    """A run that has started knows its body, and needs neither a folder nor a network."""
    options = settings.model.options
    if not has_one(settings) or settings.init_from:
        return settings
    known = earlier.settings.model.options if earlier and has_one(earlier.settings) else {}
    is_known = known.get("backbone") == options["backbone"]
    found = known["architecture"] if is_known else published.read_architecture(options["backbone"])
    return changed(settings, {"model.architecture": found})


def choices(settings: Settings, dataset: Dataset) -> dict[str, Any]:
    """The values of the keys that the config may leave open."""
    frozen = settings.model.options["frozen"]
    if "model.frozen" in settings.undecided:
        frozen = forms.on_cpu() or len(dataset.splits["train"]) < _FEWEST_TO_FINE_TUNE
    chosen = {"model.frozen": frozen, "model.size": settings.data.image_size or _size_for(dataset)}
    # Augmented images would have to go through the body anew at each step.
    return chosen | ({"augment.crop": 0.0, "augment.flip": False} if frozen else {})


def runs_once(settings: Settings) -> bool:
    """Whether the body's features are the same at every step."""
    is_frozen = has_one(settings) and settings.model.options["frozen"]
    return is_frozen and not any(amount for _, amount in settings.augment)


def scaling_for(settings: Settings, fitted: Preprocessing, dtype: np.dtype) -> Preprocessing:
    """Ordinary images stay as they are. Others, such as 12 bits in 16, get a photo's levels."""
    mean, std, channels = np.array(fitted.mean), np.array(fitted.std), fitted.shape[-1]
    fills_its_range = dtype == np.uint8 or np.hypot(mean, std).max() > _USUAL_DEVIATION / 2
    is_ordinary = fitted.conventional and channels in (1, 3) and fills_its_range
    if is_ordinary or not settings.data.standardize:
        return dataclasses.replace(fitted, mean=(0.0,) * channels, std=(1.0,) * channels)
    std = std / _USUAL_DEVIATION
    mean = mean - _USUAL_MEAN * std
    return dataclasses.replace(fitted, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


def describe(settings: Settings, model: OnBackbone, scaling: Preprocessing) -> list[str]:
    height, width = model.seen_sides(*scaling.shape[:2])
    times = passes_for(scaling.shape[-1])
    lines = [
        f"Its body is {model.backbone}, which sees {height}×{width} pixels"
        + (f" {times} times, for three channels each." if times > 1 else ".")
    ]
    if not model.frozen:
        factor = settings.optimizer.body_rate_factor
        lines.append(
            f"The body is fine-tuned, at {factor:g} of the rate. --config.model.frozen=true is "
            "much faster."
        )
    else:
        work = "each image once" if runs_once(settings) else "every augmented batch, which is slow"
        lines.append(
            f"The body is frozen, and runs on {work}. --config.model.frozen=false fine-tunes it."
        )
    if set(scaling.std) != {1}:
        lines.append("Each channel is given the brightness and contrast of a usual photo.")
    return lines


def advice(settings: Settings, dataset: Dataset) -> list[str]:
    """For a run from scratch, on data where a pretrained body usually wins."""
    images = dataset.splits["train"].images
    suits = dataset.task.suits(OnBackbone.tasks) and dataset.axes == 2 and not dataset.is_standard
    gains = (
        len(images) < _FEWEST_WITHOUT_ADVICE and min(images.shape[1:3]) >= _SMALLEST_SIDE_FOR_ADVICE
    )
    if has_one(settings) or not (suits and gains):
        return []
    return [f"On {len(images):,} images, a pretrained body is likely to do better: try --backbone."]


def _size_for(dataset: Dataset) -> int:
    *sides, channels = dataset.splits["train"].images.shape[1:]
    squares = (
        sum(map(len, dataset.splits.values())) * passes_for(channels) * min(sides) / max(sides)
    )
    most = _MOST_PIXELS_ON_A_CPU if forms.on_cpu() else math.inf
    return next((size for size in _SIZES if squares * size**2 <= most), _SIZES[-1])
