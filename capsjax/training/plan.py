"""From a config and data to all that a run needs, with what the config leaves open decided."""

import dataclasses
import functools

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.images import Preprocessing
from capsjax.data.listing import Reading
from capsjax.data.pictures import Decoding
from capsjax.data.sources import Source, load_dataset, reading_of
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.models.registry import segments
from capsjax.training import devices, fine_tuning, memory
from capsjax.training.config import complete, flatten
from capsjax.training.description import Description
from capsjax.training.evaluation import Scorer
from capsjax.training.feed import Feed
from capsjax.training.saved_model import SavedModel, read_description, read_model
from capsjax.training.step import State, Trainer

_MIRRORED = ("cifar10", "fashion_mnist")  # Here a mirror image is known to keep its class.


@dataclasses.dataclass(frozen=True)
class Plan:
    trainer: Trainer
    dataset: Dataset
    fingerprint: str
    decoding: Decoding = Decoding.DRAFT

    @property
    def description(self) -> Description:
        trainer, names = self.trainer, self.dataset.class_names
        return Description(
            trainer.config,
            names,
            trainer.task,
            trainer.preprocessing,
            self.fingerprint,
            self.decoding,
        )

    @functools.cached_property
    def parent(self) -> SavedModel | None:
        """The model to fine-tune. A run that has a checkpoint never asks for it."""
        origin = self.trainer.config.init_from
        return read_model(local_path(origin)) if origin else None

    @functools.cached_property
    def inherited(self) -> dict[tuple[str, ...], np.ndarray]:
        """The variables, by path, that fine-tuning starts from."""
        given = self.parent.variables if self.parent else {}
        return fine_tuning.fitting_layers(given, self.trainer.state_shapes.variables)

    @functools.cached_property
    def feed(self) -> Feed:
        return memory.choose_feed(self.trainer, self.dataset.splits["train"])

    @functools.cached_property
    def scorer(self) -> Scorer:
        trainer, config = self.trainer, self.trainer.config
        return Scorer(
            trainer.model,
            trainer.preprocessing,
            config.batch_size // config.accumulation,
            config.routing_form,
        )

    def first_state(self) -> State:
        state = devices.OnAll(self.trainer.initial_state)()
        variables = traverse_util.flatten_dict(state.variables) | self.inherited
        return state._replace(variables=traverse_util.unflatten_dict(variables))

    def accumulating(self, accumulation: int) -> "Plan":
        config = complete(flatten(self.trainer.config) | {"accumulation": accumulation})
        return dataclasses.replace(self, trainer=dataclasses.replace(self.trainer, config=config))


def make_plan(config: ConfigDict, data: Source | None, earlier: Description | None) -> Plan:
    """A run that resumes keeps the choices of its `earlier` start, whatever machine it is on."""
    notes: tuple[str, ...] = ()
    if config.init_from:
        # Since the start, the parent may have been deleted, or replaced by an upgrade.
        resumes = earlier and earlier.config.init_from == config.init_from
        parent = earlier if earlier and resumes else read_description(local_path(config.init_from))
        given, config = config, fine_tuning.with_model_of(parent, config)
        notes = fine_tuning.describe_change(given, config)
    values, reading = flatten(config), _reading(config, earlier)
    dataset = load_dataset(config.data.source if data is None else data, reading)
    fingerprint = dataset.fingerprint()
    dataset = dataset.for_training(config.data.validation_fraction)
    dataset = dataclasses.replace(dataset, notes=dataset.notes + notes)
    choices = _choices(dataset) | (flatten(earlier.config) if earlier else {})
    values |= {key: choices[key] for key in _choices(dataset) if values.get(key, 0) is None}
    config = complete(values | {"data.source": dataset.source})
    _require_a_match(config, dataset)

    train = dataset.splits["train"]
    preprocessing = Preprocessing.fit(train.images, config.data.standardize, dataset.resizes)
    for name, split in dataset.splits.items():
        for images in split.images.chunks() if split is not train else ():
            preprocessing.check(images, f"The {name} split")
    classes, weights = len(dataset.class_names), _class_weights(config.loss, dataset)
    trainer = Trainer(config, preprocessing, classes, len(train), dataset.task, weights)
    _ = trainer.state_shapes, trainer.steps  # Any mistake in the config shows now.
    return Plan(trainer, dataset, fingerprint, reading.decoding)


def _reading(config: ConfigDict, earlier: Description | None) -> Reading:
    """A run that resumes must get the pixels that it started with."""
    if not earlier:
        return reading_of(config.data)
    reading, (*size, channels) = (
        reading_of(config.data, earlier.decoding),
        earlier.preprocessing.shape,
    )
    # A fine-tuned run of format 1 may state its parent's size, and have kept that of its data.
    if earlier.config.init_from and reading[:2] != (max(size), channels):
        return reading._replace(image_size=tuple(size), channels=channels)
    return reading


def _choices(dataset: Dataset) -> dict[str, int]:
    """The values of the keys that a config may leave open."""
    count = len(dataset.splits["train"])
    types = 8 if count < 5_000 else 16 if count < 100_000 else 32
    batch = 16 if count < 500 else 32 if count < 20_000 else 64
    return {
        "batch_size": batch + -batch % devices.count(),
        "accumulation": 1,
        "augment.flip": dataset.source in _MIRRORED,
        "model.types": types,
        "model.stem_channels": max(2 * types, 32),
    }


def _require_a_match(config: ConfigDict, dataset: Dataset) -> None:
    if segments(config.model.name) != (dataset.task == "masks"):
        has, cure = (
            ("masks", "Try --model=segcaps") if dataset.task == "masks" else ("no masks", "")
        )
        raise InputError(
            f"{dataset.source} has {has}, which does not suit {config.model.name}. "
            f"{cure or 'Give it images with masks, or choose a classifier'}."
        )
    if config.loss.name == "spread" and dataset.task != "one_label":
        raise InputError(
            "The spread loss takes one label to an image. Try --config.loss.name=margin."
        )
    if config.batch_size % (parts := devices.count() * config.accumulation):
        each = f" and {config.accumulation} accumulated parts" if config.accumulation > 1 else ""
        raise InputError(
            f"A batch of {config.batch_size} does not divide among {devices.count()} devices"
            f"{each}. Try --config.batch_size={config.batch_size + -config.batch_size % parts}."
        )


def _class_weights(loss: ConfigDict, dataset: Dataset) -> tuple[float, ...]:
    classes, train = len(dataset.class_names), dataset.splits["train"]
    if len(loss.class_weights) not in (0, classes):
        raise InputError(
            f"loss.class_weights has {len(loss.class_weights)} entries for {classes} classes. "
            f"Give one for each, in this order: {', '.join(dataset.class_names)}."
        )
    if loss.class_weights or not loss.balanced:
        return loss.class_weights
    counts = np.maximum(train.class_counts(classes), 1)
    if dataset.task == "multi_label":  # At full strength, a rare label is predicted everywhere.
        return tuple(np.sqrt(np.maximum(len(train) / counts - 1, 1)).tolist())
    return tuple((counts.mean() / counts).tolist())
