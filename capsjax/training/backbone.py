"""What depends on whether a model has a pretrained body."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from jaxtyping import PyTree

from capsjax.data.dataset import Dataset
from capsjax.messages import figures
from capsjax.models.backbones import published
from capsjax.models.on_backbone import OnBackbone, passes_for
from capsjax.ops import forms
from capsjax.runs.description import Description
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed
from capsjax.training.origins import Origins
from capsjax.views.features import Features
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.view import View

_FEWEST_TO_FINE_TUNE = 1_000
_SIZES = (224, 168, 112)
_MOST_PIXELS_ON_A_CPU = 160e6  # The default body takes a few minutes of two cores for these.
_USUAL_MEAN, _USUAL_DEVIATION = 0.45, 0.225  # Of the photos on which the bodies were trained.
_FEWEST_WITHOUT_ADVICE, _SMALLEST_SIDE_FOR_ADVICE = 50_000, 28


def body_of(settings: Settings) -> "OwnBody":
    is_pretrained = issubclass(settings.model.model_class, OnBackbone)
    return PretrainedBody(settings) if is_pretrained else OwnBody(settings)


@dataclasses.dataclass(frozen=True)
class OwnBody:
    """That of a model which learns all its weights.

    Attributes:
        free_options: those that say how the model is trained, and not what it is.
    """

    settings: Settings

    free_options: ClassVar[tuple[str, ...]] = ()

    def with_architecture(self, earlier: Description | None) -> Settings:
        return self.settings

    def choices(self, dataset: Dataset) -> dict[str, Any]:
        """The values of the keys that the config may leave open."""
        return {}

    def scaling(self, fitted: Preprocessing, dtype: np.dtype) -> Preprocessing:
        return fitted

    def view(self, view: View, dataset: Dataset, model: Any, origins: Origins) -> View:
        """The one to train in."""
        return view

    def first_variables(self, origins: Origins) -> dict[str, PyTree]:
        return {}

    def describe(self, model: Any, scaling: Preprocessing, dataset: Dataset) -> list[str]:
        """With advice, on data where a pretrained body usually wins."""
        lines, images = [], dataset.splits["train"].images
        if self.settings.data.standardize:
            mean, deviation = map(figures, scaling.statistics)
            lines.append(f"Inputs have mean {mean}; deviation {deviation}.")
        suits = (
            dataset.task.suits(OnBackbone.tasks) and dataset.axes == 2 and not dataset.is_standard
        )
        is_large_enough = min(images.usual_shape[:2]) >= _SMALLEST_SIDE_FOR_ADVICE
        if suits and is_large_enough and len(images) < _FEWEST_WITHOUT_ADVICE:
            lines.append(
                f"On {len(images):,} images, a pretrained body may well do better: try --backbone."
            )
        return lines


class PretrainedBody(OwnBody):
    free_options = ("frozen",)

    def with_architecture(self, earlier: Description | None) -> Settings:
        """A run that has started knows its body, and needs neither a folder nor a network."""
        if self.settings.init_from:
            return self.settings
        name, known = self._options["backbone"], earlier.settings.model.options if earlier else {}
        is_known = known.get("backbone") == name
        found = known["architecture"] if is_known else published.read_architecture(name)
        return changed(self.settings, {"model.architecture": found})

    def choices(self, dataset: Dataset) -> dict[str, Any]:
        frozen = self._options["frozen"]
        if "model.frozen" in self.settings.undecided:
            frozen = forms.on_cpu() or len(dataset.splits["train"]) < _FEWEST_TO_FINE_TUNE
        size = self.settings.data.image_size or _size_for(dataset)
        # Augmented images would have to go through the body anew at each step.
        unaugmented = {"augment.crop": 0.0, "augment.flip": False} if frozen else {}
        return {"model.frozen": frozen, "model.size": size} | unaugmented

    def scaling(self, fitted: Preprocessing, dtype: np.dtype) -> Preprocessing:
        """Ordinary images stay as they are. Others, such as 12 bits in 16, get a photo's levels."""
        mean, std, channels = np.array(fitted.mean), np.array(fitted.std), fitted.shape[-1]
        fills_its_range = dtype == np.uint8 or np.hypot(mean, std).max() > _USUAL_DEVIATION / 2
        is_ordinary = fitted.conventional and channels in (1, 3) and fills_its_range
        if is_ordinary or not self.settings.data.standardize:
            return dataclasses.replace(fitted, mean=(0.0,) * channels, std=(1.0,) * channels)
        std = std / _USUAL_DEVIATION
        mean = mean - _USUAL_MEAN * std
        return dataclasses.replace(fitted, mean=tuple(mean.tolist()), std=tuple(std.tolist()))

    def view(self, view: View, dataset: Dataset, model: OnBackbone, origins: Origins) -> View:
        if not self._runs_once:
            return view
        # In a cross-validation, every image is a test image.
        rounds = forms.may_round(self.settings.dtype) and not self.settings.data.folds
        return Features(
            view.preprocessing, model, dataset, lambda: origins.body, origins.body_digest, rounds
        )

    def first_variables(self, origins: Origins) -> dict[str, PyTree]:
        return {} if self._runs_once else origins.body

    def describe(self, model: OnBackbone, scaling: Preprocessing, dataset: Dataset) -> list[str]:
        height, width = model.seen_sides(*scaling.shape[:2])
        times = passes_for(scaling.shape[-1])
        lines = [
            f"Its body is {model.backbone}, which sees {height}×{width} pixels"
            + (f" {times} times, for three channels each." if times > 1 else ".")
        ]
        if not model.frozen:
            factor = self.settings.optimizer.body_rate_factor
            lines.append(
                f"The body is fine-tuned, at {factor:g} of the rate. --config.model.frozen=true is "
                "much faster."
            )
        else:
            work = "each image once" if self._runs_once else "every augmented batch, which is slow"
            lines.append(
                f"The body is frozen, and runs on {work}. "
                "--config.model.frozen=false fine-tunes it."
            )
        if set(scaling.std) != {1}:
            lines.append("Each channel is given the brightness and contrast of a usual photo.")
        return lines

    @property
    def _options(self) -> Mapping[str, Any]:
        return self.settings.model.options

    @property
    def _runs_once(self) -> bool:
        """Whether the body's features are the same at every step."""
        return self._options["frozen"] and not any(amount for _, amount in self.settings.augment)


def _size_for(dataset: Dataset) -> int:
    *sides, channels = dataset.splits["train"].images.usual_shape
    squares = (
        sum(map(len, dataset.splits.values())) * passes_for(channels) * min(sides) / max(sides)
    )
    most = _MOST_PIXELS_ON_A_CPU if forms.on_cpu() else math.inf
    return next((size for size in _SIZES if squares * size**2 <= most), _SIZES[-1])
