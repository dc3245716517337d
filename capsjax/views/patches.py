"""A model that sees cases of any size a patch at a time."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, cast

import jax
import numpy as np
from jaxtyping import Float

from capsjax.data import boxes
from capsjax.data.dataset import Dataset, Split
from capsjax.data.formats import pictures
from capsjax.data.read.array_checks import Images, as_array, as_images
from capsjax.data.read.case import Case, CaseFormat
from capsjax.data.reading import along_each_axis
from capsjax.errors import InputError, require_examples
from capsjax.messages import times
from capsjax.ops import forms
from capsjax.ops.counting import divide_up, round_up
from capsjax.ragged import Ragged, together
from capsjax.resampling import Sides, resized
from capsjax.settings.keys import Data
from capsjax.tasks.task import Scores
from capsjax.views import arrays, sliding
from capsjax.views.patch_sampler import PatchSampler
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.scorer import Scorer
from capsjax.views.stops import axes_of
from capsjax.views.view import Batch, BatchReader, View

_MULTIPLE = 8  # The built-in segmenters halve a map three times.
_LARGEST_PATCH, _MOST_IN_AN_EPOCH = 2**25, 2**26
_VALIDATIONS, _MOST_PATCHES_TO_A_VOLUME = 10, 30

# By the number of axes.
_PATCHES_IN_A_BATCH = {2: 8, 3: 2}
_MOST_PIXELS_ON_A_CPU, _MOST_PIXELS = {2: 96**2, 3: 2**17}, {2: 256**2, 3: 128**3}


class Patches(View):
    """The preprocessing has a patch's shape and spacing. If it `resizes`, a patch is a case."""

    @classmethod
    def choices(cls, dataset: Dataset) -> dict[str, Any]:
        return {"batch_size": _PATCHES_IN_A_BATCH[dataset.axes], "augment.crop": 0.0}

    @classmethod
    def geometry(cls, data: Data, dataset: Dataset) -> dict[str, Any]:
        """By default, the median spacing."""
        if data.centre_crop:
            raise InputError("data.centre_crop is for a classifier. Set data.patch instead.")
        train, axes = dataset.splits["train"], dataset.axes
        if not (spacing := data.spacing):
            median = np.median(train.pixel_sizes, 0)
            longest = usual_sides(train, median).max()
            spacing = (median * longest / data.image_size if data.image_size else median).tolist()
        spacing = along_each_axis(spacing, axes, "data.spacing")
        most = (_MOST_PIXELS_ON_A_CPU if forms.on_cpu() else _MOST_PIXELS)[axes]
        sides = along_each_axis(
            data.patch or choose_sides(train, spacing, most), axes, "data.patch"
        )
        if math.prod(sides) > _LARGEST_PATCH:
            raise InputError(
                f"A patch of {times(sides)} is over the limit of {_LARGEST_PATCH:,} pixels."
            )
        return {"data.spacing": spacing, "data.patch": sides}

    @classmethod
    def fitted(cls, preprocessing: Preprocessing, data: Data) -> Self:
        shape = (*data.patch, preprocessing.shape[-1])
        return cls(dataclasses.replace(preprocessing, shape=shape, spacing=data.spacing))

    @property
    def sides(self) -> tuple[int, ...]:
        return self.preprocessing.shape[:-1]

    def describe(self, train: Split) -> Iterator[str]:
        spacing, unit = self.preprocessing.spacing, "pixels" if train.spacings is None else "mm"
        if self.preprocessing.resizes:
            yield f"It sees each case stretched to {times(self.sides)}."
            return
        at = "" if train.spacings is None else f", with voxels of {times(spacing)} mm"
        yield f"It sees patches of {times(self.sides)}{at}, half of them placed on a structure."
        if resampled := sum(tuple(x) != self.sides for x in self._windows(train)):
            yield (
                f"Those of {resampled:,} training cases are resampled to {times(spacing)} {unit}. "
                "Masks are measured and written at each case's own spacing."
            )
        if len(self.sides) == 3 and self._in_the_median_case(train) > _MOST_PATCHES_TO_A_VOLUME:
            yield "A patch is a small part of a volume. For large organs, raise data.spacing."

    def smaller(self) -> str:
        return f"--config.data.patch={','.join(str(max(side // 2, 1)) for side in self.sides)}"

    @property
    def case_format(self) -> CaseFormat:
        scanning = self.preprocessing.scanning._replace(spacing=())
        return CaseFormat(self.preprocessing.shape[-1], (), scanning)

    def cases_in(self, given: Any) -> Iterator[Case]:
        """One array, an array of cases, or a list of cases that may differ in size."""
        preprocessing = self.preprocessing
        given, axes, channels = arrays.listed(given), preprocessing.axes, preprocessing.shape[-1]
        if not isinstance(given, list):
            given = as_array(given, "images")
            has_channels = given.ndim == axes + 1 and given.shape[-1] in (channels, 1)
            is_colour = axes == 2 and given.ndim == 3 and given.shape[-1] <= 4
            given = [given] if given.ndim <= axes or has_channels or is_colour else given
        for number, case in enumerate(given):
            name, sides = f"images[{number}]", arrays.sides_of(case)
            [image] = as_images(arrays.pixels_of(case, (*sides, channels))[None], name, axes)
            if axes == 2 and {image.shape[-1], channels} == {1, 3}:
                image = pictures.conform(image, (*image.shape[:2], channels))
            preprocessing.check(image[None], name, any_size=True)
            yield Case(preprocessing.of_arrays(image[None])[0], preprocessing.spacing_of_arrays)

    def as_split(self, images: Any, labels: Any) -> Split:
        """They are taken to have the spacing of training."""
        masks = Ragged.listed(np.asarray(mask, np.uint8) for mask in labels)
        return dataclasses.replace(_split_of(list(self.cases_in(images))), labels=masks)

    def model_inputs(self, images: Any) -> Images:
        """The middle of each."""
        patches = []
        for case in self.cases_in(images):
            whole, floats = case.pixels.shape[:-1], self.preprocessing.as_floats(case.pixels)
            box = boxes.Box.centred(self._window(whole, case.spacing), whole)
            patches.append(resized(box.of_image(Ragged.listed([floats]), 0), self.sides))
        require_examples((len(patches),))
        return np.stack(patches)

    def epoch_size(self, train: Split) -> int:
        """As many patches from each case as would fill the median one."""
        count = len(train) * self._in_the_median_case(train)
        if count > _MOST_IN_AN_EPOCH:
            raise InputError(
                f"The data makes {count:,} patches, and the limit is {_MOST_IN_AN_EPOCH:,}. Choose "
                "a larger data.patch or data.spacing."
            )
        return count

    def validation_interval(self, steps: int, steps_per_epoch: int, fewest: int) -> int:
        """An epoch of patches may be a few steps, or longer than the run."""
        return max(divide_up(steps, _VALIDATIONS), fewest)

    def example_shapes(self, split: Split) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        patch = jax.ShapeDtypeStruct(self.preprocessing.shape, np.float32)
        return patch, jax.ShapeDtypeStruct(self.sides, np.uint8)

    def held_bytes(self, split: Split) -> float:
        """Each epoch has new patches."""
        return math.inf

    def batches(self, split: Split) -> BatchReader:
        sampler = PatchSampler(split, self.preprocessing, self._windows(split))

        def read(numbers: np.ndarray, seeds: Sequence[Sequence[int]]) -> Batch:
            drawn = map(sampler.draw, numbers % len(split), map(np.random.RandomState, seeds))
            images, masks = map(np.stack, zip(*drawn, strict=True))
            return images, masks

        return read

    def answers(self, scorer: Scorer, split: Split) -> Iterator[sliding.Slab]:
        images = cast(Ragged, split.images)
        return sliding.slabs_of(scorer.patches, self.preprocessing, images, self._windows(split))

    def answer_bytes(self, split: Split, classes: int) -> int:
        """The scores of one layer of windows, and its pixels."""
        cases = set(
            zip(map(tuple, _sides_of(split)), map(tuple, self._windows(split)), strict=True)
        )
        rooms = (math.prod(x.room for x in axes_of(*case, self.sides)) for case in cases)
        return 4 * (classes + self.preprocessing.shape[-1]) * max(rooms, default=0)

    def pieces_of(self, scorer: Scorer, case: Case) -> Iterator[sliding.Slab]:
        return self.answers(scorer, _split_of([case]))

    def scores_of_cases(
        self, scorer: Scorer, cases: Iterable[Case]
    ) -> Iterator[tuple[Case, Scores]]:
        for case in cases:
            slabs = self.pieces_of(scorer, case)
            rows = [x.taken_from(np.moveaxis(np.asarray(x.scores), 0, -1)) for x in slabs]
            yield case, case.as_stored(np.concatenate(rows))

    def scores_of_arrays(self, scorer: Scorer, images: Any) -> Scores:
        self.preprocessing.warn_of_arrays()
        return together([x for _, x in self.scores_of_cases(scorer, self.cases_in(images))])

    def _window(self, whole: Sides, spacing: boxes.Spacing) -> Sides:
        """A patch's sides, in the pixels of a case of these sides and this spacing."""
        if self.preprocessing.resizes:
            return whole
        return boxes.covered(self.sides, self.preprocessing.spacing, spacing)

    def _windows(self, split: Split) -> list[Sides]:
        return list(map(self._window, _sides_of(split), split.pixel_sizes))

    def _in_the_median_case(self, split: Split) -> int:
        if self.preprocessing.resizes:
            return 1
        return math.ceil(
            usual_sides(split, self.preprocessing.spacing).prod() / math.prod(self.sides)
        )


def _sides_of(split: Split) -> list[list[int]]:
    return cast(Ragged, split.images).shapes[:, :-1].tolist()


def _split_of(cases: Sequence[Case]) -> Split:
    spacings = np.array([case.spacing for case in cases])
    return Split(Ragged.listed(case.pixels for case in cases), None, spacings=spacings)


def usual_sides(split: Split, spacing: boxes.Spacing) -> Float[np.ndarray, " axes"]:
    """Those of the median case, at this spacing."""
    extents = split.labels.shapes * split.pixel_sizes
    return np.asarray(np.median(extents, 0) / spacing)


def choose_sides(split: Split, spacing: Sequence[float], most_pixels: int) -> tuple[int, ...]:
    """The median case or, if that is too large, as much of it as fits, as a cube in millimetres."""
    sides = np.array([round_up(max(round(x), 1), _MULTIPLE) for x in usual_sides(split, spacing)])
    while sides.prod() > most_pixels:
        sides[np.argmax(np.where(sides > _MULTIPLE, sides * spacing, 0))] -= _MULTIPLE
    return tuple(sides.tolist())
