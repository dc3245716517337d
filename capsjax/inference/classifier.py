"""A trained model, with its class names and preprocessing."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from capsjax.data import pictures
from capsjax.data.dataset import Split
from capsjax.data.images import Images, Preprocessing, as_images
from capsjax.data.sources import Source, load_dataset, reading_of
from capsjax.errors import InputError, warn
from capsjax.models.common import Model
from capsjax.training import devices
from capsjax.training.description import Description
from capsjax.training.evaluation import Scorer, Scores
from capsjax.training.saved_model import read_model
from capsjax.training.step import build_model
from capsjax.training.tally import Tally

PathLike = str | os.PathLike[str]


class Classifier:
    """What `load` returns.

    Attributes:
        class_names: in the order of the scores.
        task: "one_label", "multi_label" or "masks".
        config: the config that trained the model.
        module, variables: the Flax module and its weights.
        preprocessing: turns pixels into the module's input when called.
    """

    def __init__(self, run: Description, variables: dict[str, PyTree]) -> None:
        self.description = run
        self.class_names: list[str] = list(run.class_names)
        self.task: str = run.task
        self.config: ConfigDict = run.config
        self.module: Model = build_model(run.config, len(run.class_names), run.task)
        self.variables = devices.replicate(variables)
        self.preprocessing: Preprocessing = run.preprocessing
        self._batch_size = run.config.batch_size // run.config.accumulation
        self._scorer = Scorer(self.module, run.preprocessing, self._batch_size)

    def predict(self, images: ArrayLike | PathLike | Sequence[PathLike]) -> Scores:
        """Scores from 0 to 1: `[count, classes]`, or `[count, height, width]` for masks.

        Args:
            images: files and folders, which are read as in training; or an array
                `[count, height, width, channels]` of uint8, uint16, or floats in [0, 1]. A model
                that was trained on another scale takes that scale.
        """
        given: Any = [images] if isinstance(images, str | os.PathLike) else images
        if len(np.shape(given[:1])) == 1 and len(given) and isinstance(given[0], str | os.PathLike):
            return np.stack([scores for _, scores in self.predict_files(find_pictures(given))])
        return np.concatenate(list(self._scorer.batches(self.variables, self.conform(given))))

    def conform(self, images: ArrayLike) -> Images:
        """Arrays, checked, and resized if the training images were."""
        batch, shape = as_images(images, "images"), self.preprocessing.shape
        channels_fit = batch.shape[3] == shape[2] or {batch.shape[3], shape[2]} == {1, 3}
        if self.preprocessing.resizes and channels_fit and len(batch):
            batch = np.stack([pictures.conform(image, shape) for image in batch])
        self.preprocessing.check(batch, "images")
        return batch

    def predict_files(
        self, paths: Sequence[Path], skip_unreadable: bool = False
    ) -> Iterator[tuple[Path, np.ndarray]]:
        """Each file with its scores. The unreadable ones are named together, at the end."""
        failures = []
        for start in range(0, len(paths), self._batch_size):
            read = []
            for path in paths[start : start + self._batch_size]:
                try:
                    read.append((path, pictures.read_picture(path, self.preprocessing.shape)))
                except pictures.Unreadable as error:
                    failures.append(str(error))
            if read and (skip_unreadable or not failures):
                dtype = np.result_type(*(pixels for _, pixels in read))
                scores = self.predict(np.stack([pictures.deepen(x, dtype) for _, x in read]))
                yield from zip((path for path, _ in read), scores, strict=True)
        if failures and not (skip_unreadable and len(failures) < len(paths)):
            raise pictures.unreadable_error(failures)
        for reason in failures:
            warn(f"Skipped {reason}")

    def test_split(self, data: Source | None = None, skip_unreadable: bool = False) -> Split:
        """The run's own test set; or the test split of other data, or all of it if it has none."""
        reading, (*size, channels) = reading_of(self.config.data), self.preprocessing.shape
        reading = reading._replace(skip_unreadable=skip_unreadable or reading.skip_unreadable)
        source = self.config.data.source
        if isinstance(data, str | os.PathLike) and str(Path(data).expanduser().resolve()) == source:
            data = None
        if data is not None:
            reading = reading._replace(image_size=tuple(size), channels=channels, group="")
        dataset = load_dataset(source if data is None else data, reading)
        if "test" not in dataset.splits:
            if dataset.fingerprint() == self.description.data_fingerprint:
                dataset = dataset.with_test_split()
            elif "validation" not in dataset.splits:
                warn(
                    f"{dataset.source} has no test split and is not as it was in training, so all "
                    "of it is scored. Any images that were trained on will flatter the result."
                )
        name = next(name for name in ("test", "validation", "train") if name in dataset.splits)
        split = dataset.split_for(name, self.class_names, self.task)
        for images in split.images.chunks():
            self.preprocessing.check(images, dataset.source)
        return split

    def evaluate(self, data: Source | Split | None = None) -> Tally:
        """The accuracy, precision, recall and confusion matrix on `test_split(data)`."""
        split = data if isinstance(data, Split) else self.test_split(data)
        return self._scorer.tally(self.variables, split)


def find_pictures(paths: Iterable[PathLike]) -> list[Path]:
    """The files themselves, and the images in the folders."""
    found = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            found.append(path)
        elif inside := list(filter(pictures.is_picture, pictures.files_under(path))):
            found += inside
        else:
            raise InputError(f"{path} holds no images.")
    return found


def load(path: PathLike) -> Classifier:
    """Opens a run folder at its best checkpoint, a file that `export` wrote, or "cifar10"."""
    return Classifier(*read_model(Path(path).expanduser()))
