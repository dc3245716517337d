"""A trained model, with its class names and preprocessing."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from PIL import Image

from capsjax import devices
from capsjax.data import pictures
from capsjax.data.dataset import Split
from capsjax.data.digests import Record
from capsjax.data.pictures import Decoding
from capsjax.data.preprocessing import Images, Preprocessing
from capsjax.data.sources import Source
from capsjax.errors import InputError, require_examples
from capsjax.files import PathLike, local_path
from capsjax.inference import held_out, inputs
from capsjax.inference.scorer import Scorer, Scores
from capsjax.messages import log
from capsjax.models.contract import Model
from capsjax.runs.description import Description
from capsjax.runs.saved_model import read_model
from capsjax.settings.parsing import as_config
from capsjax.tasks.tally import Tally

Input = ArrayLike | PathLike | Image.Image


class Classifier:
    """What `load` returns.

    Attributes:
        class_names: in the order of the scores.
        task: "one_label", "multi_label" or "masks".
        config: the config that trained the model.
        module, variables: the Flax module and its weights.
        preprocessing: turns pixels into the module's input when called.
    """

    def __init__(
        self,
        run: Description,
        variables: dict[str, PyTree],
        record: Record | None = None,
        origin: Path | None = None,
    ) -> None:
        self.description, self.record, self.origin = run, record, origin and origin.absolute()
        self.class_names: list[str] = list(run.class_names)
        self.task: str = run.task.name
        self.config: ConfigDict = as_config(run.settings)
        self.module: Model = run.build_model()
        self.variables = devices.replicate(variables)
        self.preprocessing: Preprocessing = run.preprocessing
        self._batch_size = run.settings.batch_size // run.settings.accumulation
        self._scorer = Scorer(
            self.module, run.task, run.preprocessing, self._batch_size, run.settings.routing_form
        )

    def predict(self, images: Input | Iterable[Input]) -> Scores:
        """The model's scores for some images.

        Args:
            images: files, folders or Pillow's images, which are read as in training; or an array
                `[count, height, width, channels]` of uint8, uint16, or floats in [0, 1]. A model
                that was trained on another scale takes that scale. One image gives one row.

        Returns:
            Scores from 0 to 1: `[count, classes]`, or `[count, height, width]` for masks.

        Example:
            >>> import numpy as np, capsjax
            >>> capsjax.load("cifar10").predict(np.zeros((32, 32, 3), np.uint8)).shape
            (1, 10)
        """
        if inputs.are_paths(given := inputs.listed(images)):
            results = self.predict_files(inputs.find_pictures(given))
            return np.stack([scores for _, scores in results])
        return self._scores(inputs.as_batch(given, self.preprocessing))

    def conform(self, images: ArrayLike) -> Images:
        """At least one image, checked, and resized if the training images were."""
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
                    read.append((path, self._read(path)))
                except InputError as error:
                    failures.append(str(error))
            if read and (skip_unreadable or not failures):
                scores = self._scores(inputs.stacked([x for _, x in read], self.preprocessing))
                yield from zip((path for path, _ in read), scores, strict=True)
        if failures and not (skip_unreadable and len(failures) < len(paths)):
            raise pictures.unreadable_error(failures)
        for reason in failures:
            log.warning(f"Skipped {reason}")

    def test_split(
        self,
        data: Source | None = None,
        skip_unreadable: bool = False,
        *,
        images: str = "",
        masks: str = "",
        label: str = "",
        foreground: str = "",
    ) -> Split:
        """The images to score the model on, none of which it has seen.

        Args:
            data: by default the run's own. From that or a copy of it, the run's test images are
                taken, wherever they now lie. From other data, it is the test split, or all if
                there is none, less the images that the run has seen. If it has seen them all, or
                they are a small part of its own data, they stay, with a warning and a `role`.
            skip_unreadable: leaves out broken image files.
            images, masks, label, foreground: as the flags of those names. Without them, the data
                is read with the run's own, if they fit it.

        Returns:
            A split, with `images` that are read when they are sliced, and `labels`.

        Example:
            >>> images = model.test_split().images[:16]  # doctest: +SKIP
        """
        said = {"images": images, "masks": masks, "label": label, "foreground": foreground}
        said = {key: str(value) for key, value in said.items() if value != ""}
        split = held_out.choose(self.description, self.record, data, skip_unreadable, said)
        for chunk in split.images.chunks():
            self.preprocessing.check(chunk, "The data to score")
        return split

    def evaluate(self, data: Source | Split | None = None) -> Tally:
        """Scores the model on test images.

        Args:
            data: as for `test_split`, or what that has returned.

        Returns:
            An object with the `accuracy`, each class's `precision` and `recall`, and the
            `confusion` matrix. If some images are `copies` of ones that the model has seen,
            `without_copies` has the same for the others.

        Example:
            >>> print(model.evaluate("new_scans").accuracy)  # doctest: +SKIP
        """
        split = data if isinstance(data, Split) else self.test_split(data)
        return self._scorer.tally(self.variables, split)

    def _read(self, path: Path) -> pictures.Picture:
        decoding = self.description.decoding if self.description.decoding.drafts else Decoding.FULL
        pixels = pictures.read_picture(path, self.preprocessing.shape, decoding)
        self.preprocessing.check(pixels[None], str(path))
        return pixels

    def _scores(self, batch: Images) -> Scores:
        return np.concatenate(list(self._scorer.batches(self.variables, batch)))


def load(path: PathLike) -> Classifier:
    """Opens a trained model. If it has a model or a rule of your own, register that first.

    Args:
        path: a run folder, which is opened at its best checkpoint; a `.safetensors` file that
            `export` wrote; or "cifar10", for the shipped model.

    Returns:
        The model, with its class names and preprocessing.

    Raises:
        InputError: if the path holds no model, or a damaged one.

    Example:
        >>> import capsjax
        >>> capsjax.load("cifar10").class_names[:3]
        ['airplane', 'automobile', 'bird']
    """
    return Classifier(*read_model(local_path(path)))
