"""A trained model, with its class names and preprocessing."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from PIL import Image

from capsjax import devices
from capsjax.cases import Cases, together
from capsjax.data import boxes, pictures
from capsjax.data.dataset import Split
from capsjax.data.digests import Record
from capsjax.data.masks import palette
from capsjax.data.pictures import Decoding
from capsjax.data.preprocessing import Images, Preprocessing
from capsjax.data.sources import Source
from capsjax.errors import InputError, require_examples
from capsjax.files import PathLike, local_path
from capsjax.inference import case_inputs, held_out, inputs, segmenting, sliding
from capsjax.inference.scorer import Scorer, Scores, outcomes_from
from capsjax.models.contract import Model
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.rows import Rows
from capsjax.runs.description import Description
from capsjax.runs.saved_model import read_description, read_folds, read_model
from capsjax.settings.parsing import as_config
from capsjax.tasks import calibration
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.outcomes import Outcomes
from capsjax.tasks.tally import Tally, tally_of

Input = ArrayLike | PathLike | Image.Image


class Classifier:
    """What `load` returns.

    Attributes:
        class_names: in the order of the scores.
        task: "one_label", "multi_label", "two_labels", "masks" or "structures".
        config: the config that trained the model.
        module, variables: the Flax module and its weights.
        preprocessing: turns pixels into the module's input when called.
        calibration: turns scores into probabilities. Its `images` are those it was fitted on.
    """

    def __init__(
        self,
        run: Description,
        variables: dict[str, PyTree],
        record: Record | None = None,
        origin: Path | None = None,
        calibration: Calibration = Calibration(),
    ) -> None:
        self.calibration = calibration
        self.description, self.record, self.origin = run, record, origin and origin.absolute()
        self.class_names: list[str] = list(run.class_names)
        self.task: str = run.task.name
        self.config: ConfigDict = as_config(run.settings)
        self.module: Model = run.build_model()
        self.variables = devices.replicate(variables)
        self.preprocessing: Preprocessing = run.preprocessing
        self._batch_size = run.settings.batch_size // run.settings.accumulation
        if isinstance(self.module, OnBackbone) and forms.on_cpu():
            self._batch_size = self.module.bare_body.batch_on_a_cpu
        self._scorer = Scorer(
            self.module, run.task, run.preprocessing, self._batch_size, run.settings.routing_form
        )

    def predict(self, images: Input | Iterable[Input]) -> Scores:
        """The model's scores for some images.

        Args:
            images: files, folders or Pillow's images, which are read as in training; or an array
                `[count, height, width, channels]` of uint8, uint16, or floats in [0, 1]. A model
                that was trained on another scale takes that scale. One image gives one row.
                A model for volumes takes NIfTI files, DICOM series, or arrays with a depth.

        Returns:
            Scores from 0 to 1: `[count, classes]`, or `[count, height, width]` for masks. For
            structures they are `[count, *sides, classes]`, with each input's own sides and axes, or
            an array of arrays if those differ.

        Example:
            >>> import numpy as np, capsjax
            >>> capsjax.load("cifar10").predict(np.zeros((32, 32, 3), np.uint8)).shape
            (1, 10)
        """
        if self.description.task.is_patched:
            each = ((x, segmenting.scores_of(self._slabs(x))) for x in self._cases_in(images))
            return together([case.as_stored(scores) for case, scores in each])
        if inputs.are_paths(given := inputs.listed(images)):
            results = self.predict_files(inputs.find_files(given, self.description))
            return np.stack([scores for _, scores in results])
        batch = inputs.as_batch(given, self.preprocessing)
        if self.preprocessing.modalities and len(batch):
            inputs.warn_of_a_missing_geometry(self.preprocessing)
        return self.scores_of(batch)

    def segment(self, images: Input | Iterable[Input]) -> list[np.ndarray]:
        """The masks that a model for structures finds. It never holds all the scores of one.

        Args:
            images: as for `predict`.

        Returns:
            A mask for each input, with its sides and axes, and the training masks' values.

        Example:
            >>> [mask] = model.segment("new_case.nii.gz")  # doctest: +SKIP
        """
        if not self.description.task.is_patched:
            raise InputError(f"segment is for structures, and this is a model for {self.task}.")
        return [self.mask_of(case) for case in self._cases_in(images)]

    def mask_of(self, case: case_inputs.Given) -> np.ndarray:
        values = palette(self.description.mask_values)
        return case.as_stored(values[segmenting.mask_of(self._slabs(case))])

    def _cases_in(self, images: Input | Iterable[Input]) -> Iterator[case_inputs.Given]:
        if not inputs.are_paths(given := inputs.listed(images)):
            inputs.warn_of_a_missing_geometry(self.preprocessing)
            return case_inputs.of_arrays(given, self.preprocessing)
        paths = inputs.find_files(given, self.description)
        return (case_inputs.of_file(path, self.description) for path in paths)

    def _slabs(self, case: case_inputs.Given) -> Iterator[tuple[sliding.Slab, sliding.Sums]]:
        images, spacings = Cases.listed([case.image]), np.array([case.spacing])
        return sliding.slabs_of(self.score_patches, self.preprocessing, images, spacings)

    def probabilities(self, images: Input | Iterable[Input]) -> Scores:
        """The calibrated probability of each class, in the same order of merit as the scores.

        Args:
            images: as for `predict`.

        Returns:
            `[count, classes]`. Where each image has one class, a row sums to 1.

        Example:
            >>> print(model.probabilities("new_scans").max(1))  # doctest: +SKIP
        """
        return self.calibrated().probabilities(self.description.task, self.predict(images))

    def calibrated(self) -> Calibration:
        """The stored calibration. A model that has none is fitted now, on its validation images."""
        if (task := self.description.task).is_per_pixel:
            raise InputError(
                "Probabilities are for classifiers. A mask's scores are not calibrated."
            )
        if not self.calibration.images:
            split = held_out.validation_split(self.description)
            self.calibration = calibration.fit(task, self.scores_of(split.images), split.labels)
        return self.calibration

    @property
    def members(self) -> list["Classifier"]:
        """The models whose scores are averaged: those of the folds, or else this one alone."""
        return [self]

    def judges_of(self, split: Split) -> list[tuple["Classifier", Split]]:
        """The split in parts, each with the model that must score it."""
        return [(self, split)]

    def score_batches(self, images: Rows | Images) -> Iterator[Scores]:
        return self._scorer.batches(self.variables, images)

    def score_patches(self, patches: Iterator[sliding.Patch]) -> Iterator[sliding.PatchScores]:
        return Scorer.of_patches([(x._scorer, x.variables) for x in self.members], patches)

    def conform(self, images: ArrayLike) -> Images:
        """At least one image, checked, in the shape that the module takes."""
        if self.description.task.is_patched:
            return case_inputs.middle_patches(images, self.preprocessing)
        batch = inputs.as_batch(images, self.preprocessing)
        require_examples(batch.shape)
        return batch

    def predict_files(
        self, paths: Iterable[Path], skip_unreadable: bool = False
    ) -> Iterator[tuple[Path, np.ndarray]]:
        """Each file with its scores. The unreadable ones are named together, at the end."""
        paths, failures = list(paths), []
        for start in range(0, len(paths), self._batch_size):
            read = []
            for path in paths[start : start + self._batch_size]:
                try:
                    read.append((path, self.read(path)))
                except InputError as error:
                    failures.append(str(error))
            if read and (skip_unreadable or not failures):
                scores = self.scores_of(inputs.stacked([x for _, x in read], self.preprocessing))
                yield from zip((path for path, _ in read), scores, strict=True)
        inputs.report_failures(failures, len(paths), skip_unreadable)

    def test_split(
        self,
        data: Source | None = None,
        skip_unreadable: bool = False,
        *,
        images: str = "",
        masks: str = "",
        label: str = "",
        foreground: str = "",
        within: str = "",
    ) -> Split:
        """The images to score the model on, none of which it has seen.

        Args:
            data: by default the run's own. From that or a copy of it, the run's test images are
                taken, wherever they now lie. From other data, it is the test split, or all if
                there is none, less the images that the run has seen. If it has seen them all, or
                they are a small part of its own data, they stay, with a warning and a `role`.
            skip_unreadable: leaves out broken image files.
            images, masks, label, foreground, within: as the flags of those names. Without them, the
                data is read with the run's own, if they fit it.

        Returns:
            A split, with `images` that are read when they are sliced, and `labels`.

        Example:
            >>> images = model.test_split().images[:16]  # doctest: +SKIP
        """
        said = {"images": images, "masks": masks, "label": label, "foreground": foreground}
        said = {key: str(x) for key, x in (said | {"within": within}).items() if x != ""}
        split = held_out.choose(self.description, self.record, data, skip_unreadable, said)
        for chunk in split.images.chunks():
            self.preprocessing.check(chunk, "The data to score", self.description.task.is_patched)
        return split

    def evaluate(self, data: Source | Split | None = None) -> Tally:
        """Scores the model on test images.

        Args:
            data: as for `test_split`, or what that has returned.

        Returns:
            An object with the `accuracy`, each class's `precision` and `recall`, and the
            `confusion` matrix. If some images are `copies` of ones that the model has seen,
            `without_copies` has the same for the others. For structures it also has `dice` and
            `hausdorff95`, for each case and structure.

        Example:
            >>> print(model.evaluate("new_scans").accuracy)  # doctest: +SKIP
        """
        split = data if isinstance(data, Split) else self.test_split(data)
        if self.description.task.is_patched:
            parts = [(model.score_patches, part) for model, part in self.judges_of(split)]
            return segmenting.tally_of_cases(parts, self.preprocessing, self.class_names)
        batches = (
            x for model, part in self.judges_of(split) for x in model.score_batches(part.images)
        )
        return tally_of(self.description.task, batches, split.labels, split.copies)

    def outcomes(self, split: Split) -> Outcomes:
        """What a classifier says of each image, from which `tasks.measures` works."""
        task, parts = self.description.task, []
        for model, part in self.judges_of(split):
            scores = model.scores_of(part.images)
            parts.append(outcomes_from(task, scores, part, model.calibration))
        return Outcomes.joined(parts)

    def read(self, path: Path) -> pictures.Picture:
        """A file's pixels, as training would have had them."""
        if self.preprocessing.axes == 3:
            case, sides = case_inputs.of_file(path, self.description), self.preprocessing.shape[:-1]
            return boxes.middle_of(case.image, case.spacing, sides, self.preprocessing.spacing)
        decoding = self.description.decoding if self.description.decoding.drafts else Decoding.FULL
        pixels = pictures.read_picture(path, self.preprocessing.shape, decoding)
        self.preprocessing.check(pixels[None], str(path))
        return pixels

    def scores_of(self, images: Rows | Images) -> Scores:
        """For images that have the model's shape already."""
        return np.concatenate(list(self.score_batches(images)))


def load(path: PathLike) -> Classifier:
    """Opens a trained model. If it has a model or a rule of your own, register that first.

    Args:
        path: a run folder, which is opened at its best checkpoint; a `.safetensors` file that
            `export` wrote; or "cifar10", for the shipped model. The folds of a cross-validation
            open as one model, whose scores are the mean of theirs.

    Returns:
        The model, with its class names and preprocessing.

    Raises:
        InputError: if the path holds no model, or a damaged one.

    Example:
        >>> import capsjax
        >>> capsjax.load("cifar10").class_names[:3]
        ['airplane', 'automobile', 'bird']
    """
    if (run := read_description(path := local_path(path))).is_ensemble:
        from capsjax.inference.ensemble import Ensemble

        return Ensemble(run, [Classifier(*saved) for saved in read_folds(path)], path)
    return Classifier(*read_model(path))
