"""A trained model, with its class names and preprocessing."""

import os
from pathlib import Path

import flax.linen as nn
import numpy as np
from jaxtyping import Float, PyTree
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from capsjax.data.images import Preprocessing, as_images
from capsjax.errors import InputError
from capsjax.training import devices
from capsjax.training.checkpoints import Checkpoints
from capsjax.training.evaluation import Scorer
from capsjax.training.run_folder import Description, RunFolder
from capsjax.training.step import build_model


class Classifier:
    """What `load` returns.

    Attributes:
        class_names: in the order of the scores.
        config: the config that trained the model.
        module, variables: the Flax module and its weights.
        preprocessing: how `predict` scales pixels before it applies the module.
    """

    def __init__(self, run: Description, variables: dict[str, PyTree]) -> None:
        self.class_names: list[str] = list(run.class_names)
        self.config: ConfigDict = run.config
        self.module: nn.Module = build_model(run.config, len(run.class_names))
        self.variables = devices.replicate(variables)
        self.preprocessing: Preprocessing = run.preprocessing
        self._scorer = Scorer(self.module, run.preprocessing, run.config.batch_size)

    def predict(self, images: ArrayLike) -> Float[np.ndarray, "count classes"]:
        """The length of each class capsule, from 0 to 1, for `[count, height, width, channels]`.

        Images are uint8, uint16, or floats in [0, 1]. A model that was trained on another scale
        takes that scale.
        """
        batch = as_images(images, "images")
        self.preprocessing.check(batch, "images")
        return self._scorer.scores(self.variables, batch)


def load(path: str | os.PathLike[str]) -> Classifier:
    """Opens a run folder at the checkpoint that validated best. The run may be unfinished."""
    folder = RunFolder(Path(path).expanduser())
    run = folder.description()
    checkpoints = Checkpoints(folder.checkpoints, read_only=True)
    if (step := checkpoints.chosen()) is None:
        raise InputError(f"{folder.path} has no checkpoint yet. Train it further first.")
    return Classifier(run, checkpoints.restore_variables(step))
