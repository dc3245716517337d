"""A trained model, with its class names and preprocessing."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from PIL import Image

from capsjax import devices
from capsjax.data.dataset import Split
from capsjax.data.formats.masks import palette
from capsjax.data.read.case import Case
from capsjax.data.sources import Source
from capsjax.errors import InputError
from capsjax.files import PathLike, local_path
from capsjax.inference import held_out, inputs
from capsjax.inference.inputs import Inputs
from capsjax.messages import log
from capsjax.models.contract import Model
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.ragged import together
from capsjax.runs import body_file
from capsjax.runs.description import Description
from capsjax.runs.model_file import Member
from capsjax.runs.saved_model import origin_of, read_description, read_members
from capsjax.settings.parsing import as_config
from capsjax.tasks import overlap
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.classification import Classification
from capsjax.tasks.evaluation import pooled
from capsjax.tasks.labelling import Labelling
from capsjax.tasks.structures import Structures
from capsjax.tasks.task import Scores
from capsjax.views import arrays
from capsjax.views.feature_store import FeatureStore
from capsjax.views.features import unscaled
from capsjax.views.patches import Patches
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.scorer import Network, Scorer

Input = ArrayLike | PathLike | Image.Image


class TrainedModel:
    """What `load` returns. Its scores are the mean of its members', of which a cross-validation has
    one for each fold. A case of its own data is scored by the one member that never saw it.

    Attributes:
        class_names: in the order of the scores. A regression has the names of its targets.
        task: "one_label", "multi_label", "two_labels", "structures" or "values".
        config: the config that trained the model.
        module, variables: the Flax module, and the first member's weights.
        preprocessing: turns pixels into the module's input when called.
        calibration: turns scores into probabilities. Its `images` are those it was fitted on.
    """

    def __init__(
        self, run: Description, members: Sequence[Member], origin: Path | None = None
    ) -> None:
        self.description, self.view, self.origin = run, run.view, origin and origin.absolute()
        self.members = [x._replace(variables=devices.replicate(x.variables)) for x in members]
        self.class_names: list[str] = list(run.task.class_names)
        self.task: str = run.task.name
        self.config: ConfigDict = as_config(run.settings)
        self.module: Model = run.build_model()
        self.preprocessing: Preprocessing = run.preprocessing
        self.calibration = Calibration.mean_of([member.calibration for member in members])
        size, form = run.settings.batch_size // run.settings.accumulation, run.settings.routing_form
        if isinstance(self.module, OnBackbone) and forms.on_cpu():
            size = self.module.bare_body.batch_on_a_cpu
        runs = (member.description for member in members)  # Each fold has its own scalings.
        self._networks = [Network(self.module, x.task, x.preprocessing, size, form) for x in runs]

    @property
    def variables(self) -> dict[str, PyTree]:
        return self.members[0].variables

    @variables.setter
    def variables(self, variables: dict[str, PyTree]) -> None:
        self.members[0] = self.members[0]._replace(variables=variables)

    def predict(self, images: Input | Iterable[Input]) -> Scores:
        """The model's scores for some images.

        Args:
            images: files, folders or Pillow's images, which are read as in training; or an array
                `[count, height, width, channels]` of uint8, uint16, or floats in [0, 1]. A model
                that was trained on another scale takes that scale. One image gives one row.
                A model for volumes takes NIfTI files, DICOM series, or arrays with a depth. One for
                signals takes their files, `[count, length, channels]`, or a list of any lengths.

        Returns:
            Scores from 0 to 1: `[count, classes]`, or for a segmenter
            `[count, *sides, classes]`, with each input's own sides and axes, or
            an array of arrays if those differ. A regression gives `[count, targets]`, in their own
            units.

        Example:
            >>> import numpy as np, capsjax
            >>> capsjax.load("cifar10").predict(np.zeros((32, 32, 3), np.uint8)).shape
            (1, 10)
        """
        if not inputs.are_paths(given := arrays.listed(images)):
            return self.view.scores_of_arrays(self.scorer(), given)
        return together([x for _, x in self.view.scores_of_cases(self.scorer(), self.read(given))])

    def segment(self, images: Input | Iterable[Input]) -> list[np.ndarray]:
        """The masks that a segmenter finds. It never holds all the scores of one.

        Args:
            images: as for `predict`.

        Returns:
            A mask for each input, with its sides and axes, and the training masks' values.

        Example:
            >>> [mask] = model.segment("new_case.nii.gz")  # doctest: +SKIP
        """
        view = self._patches
        if inputs.are_paths(given := arrays.listed(images)):
            return list(map(self.mask_of, self.read(given)))
        self.preprocessing.warn_of_arrays()
        return list(map(self.mask_of, view.cases_in(given)))

    def probabilities(self, images: Input | Iterable[Input]) -> Scores:
        """The calibrated probability of each class, where classes are as common as in validation.

        Args:
            images: as for `predict`.

        Returns:
            `[count, classes]`. Where each image has one class, a row sums to 1.

        Example:
            >>> print(model.probabilities("new_scans").max(1))  # doctest: +SKIP
        """
        return self.as_probabilities()(self.predict(images))

    def test_split(
        self,
        data: Source | None = None,
        skip_unreadable: bool = False,
        *,
        images: str = "",
        masks: str = "",
        label: str = "",
        target: str = "",
        foreground: str = "",
        within: str = "",
        group: str = "",
    ) -> Split:
        """The images to score the model on, none of which it has seen.

        Args:
            data: by default the run's own. From that or a copy of it, the run's test images are
                taken, wherever they now lie. From other data, it is the test split, or all if
                there is none. Those that the model has seen, as copies or by their group, are left
                out. If that is all of them, or they are a small part of its own data, they stay,
                with a warning and a `role`.
            skip_unreadable: leaves out broken image files.
            images, masks, label, target, foreground, within, group: as the flags of those names.
                Without them, the data is read with the run's own, if they fit it.

        Returns:
            A split, with `images` that are read when they are sliced, and `labels`.

        Example:
            >>> images = model.test_split().images[:16]  # doctest: +SKIP
        """
        given = {"images": images, "masks": masks, "label": label, "foreground": foreground}
        given |= {"target": target, "within": within, "group": group}
        given = {key: str(x) for key, x in given.items() if x != ""}
        split = held_out.choose(self.description, self.members, data, skip_unreadable, given)
        self.preprocessing.check_all(split.images, "The data to score")
        return split

    def evaluate(self, data: Source | Split | None = None) -> Any:
        """Scores the model on test images.

        Args:
            data: as for `test_split`, or what that has returned.

        Returns:
            An object with the `accuracy`, each class's `precision` and `recall`, and the
            `confusion` matrix. They leave out any `copies` of what the model has seen, and
            `with_copies` then has the same for all images. For structures it also has `dice`,
            `iou` and `hausdorff95`, for each case and structure. A regression has `mae`, `rmse` and
            `r2` instead.

        Example:
            >>> print(model.evaluate("new_scans").accuracy)  # doctest: +SKIP
        """
        split, parts = data if isinstance(data, Split) else self.test_split(data), []
        for fold, part in _by_fold(split.with_copies or split):
            scoring = self.members[fold - 1] if fold else self
            answers = self._from_features(fold, part) or self.view.answers(self.scorer(fold), part)
            parts.append(
                scoring.description.task.evaluate(answers, part.truth, scoring.calibration)
            )
        return pooled(parts).without_copies

    def scorer(self, fold: int = 0) -> Scorer:
        """That of one fold's member, from 1, or else of all."""
        pairs = [(x, y.variables) for x, y in zip(self._networks, self.members, strict=True)]
        return Scorer([pairs[fold - 1]] if fold else pairs)

    def first_member(self) -> "TrainedModel":
        """Alone, for a look inside."""
        first, *others = self.members
        return TrainedModel(first.description, [first], self.origin) if others else self

    def read(self, paths: Iterable[PathLike], skip_unreadable: bool = False) -> Inputs:
        return Inputs(
            self.description, inputs.find_inputs(self.description, paths), skip_unreadable
        )

    def mask_of(self, case: Case) -> np.ndarray:
        task = cast(Structures, self.description.task)
        numbers = overlap.mask_of(self._patches.pieces_of(self.scorer(), case))
        return case.as_stored(palette(task.mask_values or range(task.classes))[numbers])

    def labelling(self, what: str) -> Labelling:
        """The task, for `what` a segmenter lacks."""
        if not isinstance(task := self.description.task, Labelling):
            raise InputError(
                f"{what} are for classifiers and regressions, and this is a model for {self.task}."
            )
        return task

    def classification(self, what: str) -> Classification:
        """The task, for `what` only a classifier has."""
        if not isinstance(task := self.description.task, Classification):
            raise InputError(f"{what} are for classifiers, and this is a model for {self.task}.")
        return task

    def as_probabilities(self) -> Callable[[Scores], Scores]:
        """By the stored calibration. Without one, it is fitted now, on the validation images.

        So is one from before format 7, which ignored the class weights of training.
        """
        task, loss = self.classification("Probabilities"), self.description.settings.loss
        is_skewed = not self.calibration.class_offsets and (loss.balanced or loss.class_weights)
        if is_skewed or not self.calibration.images:
            try:
                splits = list(map(held_out.validation_split, self.members))
            except InputError:
                if not self.calibration.images:
                    raise
                log.warning(
                    "This model's calibration ignores how common each class is, and its data is "
                    "not at hand to fit another. Any rare class seems too likely."
                )
            else:
                each = (
                    (self.view.answers(self.scorer(n), x), x.labels)
                    for n, x in enumerate(splits, 1)
                )
                self.calibration = Calibration.mean_of(
                    list(itertools.starmap(task.calibrate, each))
                )
        return functools.partial(self.calibration.probabilities, is_exclusive=task.is_exclusive)

    def _from_features(self, fold: int, split: Split) -> Iterator[Scores] | None:
        """The scores of the head alone, if the run has left its frozen body's in the cache."""
        if not (self.description.body_digest and len(split) and (fold or len(self.members) == 1)):
            return None
        member, module = self.members[max(fold - 1, 0)], cast(OnBackbone, self.module)
        run, body = member.description, body_file.body_in(member.variables)
        store = FeatureStore(
            module, run.preprocessing, run.settings.data.source, body_file.digest(body)
        )
        if not (held := store.found(split)):
            return None
        head, scaling = module.clone(takes_features=True), unscaled(held.images.usual_shape)
        network = Network(
            head, run.task, scaling, run.settings.batch_size, run.settings.routing_form
        )
        return Scorer([(network, member.variables)]).batches(held.images)

    @property
    def _patches(self) -> Patches:
        if not isinstance(self.view, Patches):
            raise InputError(f"segment is for structures, and this is a model for {self.task}.")
        return self.view


def _by_fold(split: Split) -> Iterator[tuple[int, Split]]:
    if split.folds is None:
        yield 0, split
        return
    for fold, numbers in itertools.groupby(range(len(split)), split.folds.__getitem__):
        yield int(fold), split.take(np.array(list(numbers)))


def load(path: PathLike) -> TrainedModel:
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
    path = local_path(path)
    members = read_members(path)
    run = read_description(path).reading_from(members[0].description.settings.data.source)
    return TrainedModel(run, members, origin_of(path))
