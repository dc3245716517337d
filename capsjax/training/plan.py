"""From settings and data to all that a run needs, with what the config leaves open decided."""

import dataclasses
import functools
from typing import Any

import numpy as np
from flax import traverse_util

from capsjax import devices
from capsjax.data.dataset import Dataset
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.inference.scorer import Scorer
from capsjax.models.layout import head_of, layers_of
from capsjax.ops.counting import round_up
from capsjax.runs.description import Description
from capsjax.runs.saved_model import SavedModel, read_model
from capsjax.runs.state import State
from capsjax.settings.keys import Loss, Settings
from capsjax.settings.parsing import changed, values_of
from capsjax.training import fine_tuning, memory
from capsjax.training.feed import Feed
from capsjax.training.preparation import Prepared, Preparer
from capsjax.training.step import Trainer

_MIRRORED = ("cifar10", "fashion_mnist")  # Here a mirror image is known to keep its class.


@dataclasses.dataclass(frozen=True)
class Plan:
    trainer: Trainer
    data: Prepared
    notes: tuple[str, ...] = ()

    @property
    def settings(self) -> Settings:
        return self.trainer.settings

    @property
    def dataset(self) -> Dataset:
        return self.data.dataset

    @property
    def description(self) -> Description:
        return Description(
            self.settings,
            self.dataset.class_names,
            self.dataset.task,
            self.data.preprocessing,
            self.data.fingerprint,
            self.data.decoding,
        )

    @functools.cached_property
    def parent(self) -> SavedModel | None:
        """The model to fine-tune. A run that has a checkpoint never asks for it."""
        return read_model(local_path(self.settings.init_from)) if self.settings.init_from else None

    @functools.cached_property
    def inherited(self) -> dict[tuple[str, ...], np.ndarray]:
        """The variables, by path, that fine-tuning starts from."""
        if not self.parent:
            return {}
        head = head_of(self.trainer.model, self.data.preprocessing.shape)
        shapes = self.trainer.state_shapes.variables
        return fine_tuning.fitting_layers(self.parent.variables, shapes, head)

    @functools.cached_property
    def feed(self) -> Feed:
        return memory.choose_feed(self.trainer, self.dataset.splits["train"])

    @functools.cached_property
    def scorer(self) -> Scorer:
        trainer, settings = self.trainer, self.settings
        batch_size = settings.batch_size // settings.accumulation
        return Scorer(
            trainer.model, trainer.task, trainer.preprocessing, batch_size, settings.routing_form
        )

    def first_state(self) -> State:
        state = devices.OnAll(self.trainer.initial_state)()
        variables = traverse_util.flatten_dict(state.variables) | self.inherited
        return state._replace(variables=traverse_util.unflatten_dict(variables))

    def accumulating(self, accumulation: int) -> "Plan":
        settings = changed(self.settings, {"accumulation": accumulation})
        return dataclasses.replace(
            self, trainer=dataclasses.replace(self.trainer, settings=settings)
        )


def make_plan(settings: Settings, preparer: Preparer, earlier: Description | None = None) -> Plan:
    """A run that resumes keeps the choices of its `earlier` start, whatever machine it is on."""
    notes: tuple[str, ...] = ()
    if settings.init_from:
        parent = fine_tuning.find_parent(settings.init_from, earlier)
        asked, settings = settings, fine_tuning.with_model_of(parent, settings)
        notes = fine_tuning.describe_change(asked, settings)
    data = preparer.for_run(settings, earlier)
    dataset = data.dataset
    choices = _choices(settings, dataset) | (values_of(earlier.settings) if earlier else {})
    decided = {key: choices[key] for key in settings.undecided}
    found = {f"data.{key}": x for key, x in {"source": dataset.source, **dataset.said}.items()}
    settings = changed(settings, decided | found)
    _require_a_suitable_task(settings, dataset)
    _require_an_even_batch(settings)

    classes, examples = len(dataset.class_names), len(dataset.splits["train"])
    weights = _class_weights(settings.loss, data)
    trainer = Trainer(settings, dataset.task, data.preprocessing, classes, examples, weights)
    _ = trainer.state_shapes  # Any mistake in the config shows now.
    _require_layers_to_force(trainer)
    return Plan(trainer, data, dataset.notes + notes)


def _choices(settings: Settings, dataset: Dataset) -> dict[str, Any]:
    """The values of the keys that a config may leave open."""
    count = len(dataset.splits["train"])
    batch = 16 if count < 500 else 32 if count < 20_000 else 64
    fields = settings.model.model_class.fields_for_examples(count)
    return {
        "batch_size": round_up(batch, devices.count()),
        "accumulation": 1,
        "augment.flip": dataset.source in _MIRRORED,
        **{f"model.{name}": value for name, value in fields.items()},
    }


def _require_a_suitable_task(settings: Settings, dataset: Dataset) -> None:
    task, model = dataset.task, settings.model
    if not task.suits(model.model_class.tasks):
        raise InputError(
            f"{dataset.source} has {task.name}, which does not suit {model.name}, a model for "
            f"{' or '.join(model.model_class.tasks)}. Try --model={task.recipe}."
        )
    if settings.loss.name not in task.losses:
        raise InputError(
            f"The {settings.loss.name} loss does not suit {task.name}. "
            f"Try --config.loss.name={task.losses[0]}."
        )


def _require_an_even_batch(settings: Settings) -> None:
    size, count = settings.batch_size, settings.accumulation
    if size % (parts := devices.count() * count):
        each = f" and {count} accumulated parts" if count > 1 else ""
        raise InputError(
            f"A batch of {size} does not divide among {devices.count()} devices{each}. "
            f"Try --config.batch_size={round_up(size, parts)}."
        )


def _require_layers_to_force(trainer: Trainer) -> None:
    """Or the run would carry the name of a rule that it never uses."""
    forced = trainer.model.forced_routing
    if forced and not any(x.rule for x in layers_of(trainer.model, trainer.preprocessing.shape)):
        name = trainer.settings.model.name
        raise InputError(f"{name} has no routed layer, so model.{forced[0][0]} sets nothing.")


def _class_weights(loss: Loss, data: Prepared) -> tuple[float, ...]:
    names, examples = data.dataset.class_names, len(data.dataset.splits["train"])
    if len(loss.class_weights) not in (0, len(names)):
        raise InputError(
            f"loss.class_weights has {len(loss.class_weights)} entries for {len(names)} classes. "
            f"Give one for each, in this order: {', '.join(names)}."
        )
    if loss.class_weights or not loss.balanced:
        return loss.class_weights
    counts = np.maximum(data.class_counts, 1)
    return tuple(data.dataset.task.balancing_weights(counts, examples).tolist())
