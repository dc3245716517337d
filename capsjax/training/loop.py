"""A whole run: from a config to a trained model and its test score."""

import contextlib
import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.images import Preprocessing
from capsjax.data.sources import load_dataset
from capsjax.errors import TrainingError
from capsjax.ops import forms
from capsjax.training import devices
from capsjax.training.checkpoints import Checkpoints
from capsjax.training.config import complete
from capsjax.training.evaluation import Scorer
from capsjax.training.fit import Fit
from capsjax.training.metrics import MetricsLog
from capsjax.training.run_folder import Description, RunFolder
from capsjax.training.step import Trainer


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains a model, picks a checkpoint on the validation split, and scores it on the test set.

    Called again with the same arguments, it resumes a stopped run or returns a finished one.

    Args:
        config: from `get_config`. Keys that it lacks get their defaults.
        workdir: the run's folder. One that holds a different run is refused.

    Returns:
        The contents of `result.json`.

    Raises:
        InputError: for a mistake in the config, the data or the folder.
        TrainingError: when the model diverges or collapses.
    """
    config = complete(config)
    devices.require_divisible(config.batch_size)
    dataset = load_dataset(config.data.source, config.data.mixed_image_size)
    dataset = dataset.for_training(config.data.validation_fraction)
    config.data.source = dataset.source
    train = dataset.splits["train"]
    preprocessing = Preprocessing.fit(train.images, config.data.standardize)
    for name, split in dataset.splits.items():
        preprocessing.check(split.images, f"The {name} split")
    trainer = Trainer(config, preprocessing, len(dataset.class_names), len(train.labels))
    parameters = trainer.count_parameters()
    folder = RunFolder(Path(workdir).expanduser())
    with folder.claim(
        Description(config, dataset.class_names, preprocessing, dataset.fingerprint())
    ):
        if result := folder.result():
            print(f"{folder.path} holds this run, finished.")
        else:
            _introduce(trainer, dataset, parameters, folder)
            result = {**_train(trainer, dataset, folder), "parameters": parameters}
            folder.write_result(result)
    print(
        f"Test accuracy {result['test_accuracy']:.2%} ({result['test_correct']:,} of "
        f"{result['test_count']:,}), with the checkpoint of step {result['best_step']}."
    )
    return result


def _introduce(trainer: Trainer, dataset: Dataset, parameters: int, folder: RunFolder) -> None:
    config = trainer.config
    counts = (f"{len(dataset.splits[s].labels):,} {s}" for s in ("train", "validation", "test"))
    shape = "×".join(map(str, trainer.preprocessing.shape))
    changes = ", ".join(name for name, amount in config.augment.items() if amount) or "none"
    print(
        f"Data    {dataset.source}: {', '.join(counts)}; {shape}; {trainer.num_classes} classes",
        *(f"        {note}" for note in dataset.notes),
        f"Model   {config.model.name}, {parameters:,} weights; augmentation: {changes}",
        f"Run     {trainer.steps:,} steps of {config.batch_size} on {devices.describe()}, "
        f"{forms.compute_dtype(config.dtype)}; in {folder.path}",
        sep="\n",
        flush=True,
    )


def _train(trainer: Trainer, dataset: Dataset, folder: RunFolder) -> dict[str, Any]:
    checkpoints = Checkpoints(folder.checkpoints)
    if checkpoints.newest:
        print(f"Resuming from step {checkpoints.newest}.", flush=True)
    scorer = Scorer(trainer.model, trainer.preprocessing, trainer.config.batch_size)
    with contextlib.closing(MetricsLog(folder, checkpoints.newest or 0)) as log:
        try:
            Fit(trainer, dataset, scorer, checkpoints).run(log)
        except TrainingError as error:
            if checkpoints.newest is None:
                raise
            kept = f"The last good checkpoint, of step {checkpoints.newest}, is kept."
            raise TrainingError(f"{error}\n{kept}") from None
    step = checkpoints.chosen() or trainer.steps
    variables = devices.replicate(checkpoints.restore_variables(step))
    test = scorer.tally(variables, dataset.splits["test"])
    return {
        "test_accuracy": test.accuracy,
        "test_correct": test.correct,
        "test_count": test.total,
        "validation_accuracy": checkpoints.best().accuracy,
        "best_step": step,
        "steps": trainer.steps,
        "images_per_second": log.images_per_second,
        "devices": devices.describe(),
    }
