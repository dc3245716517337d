"""From settings and data to all that a run needs. It is decided once, and nothing changes it."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from capsjax import devices
from capsjax.data.dataset import Dataset, Split
from capsjax.data.kinds import KINDS
from capsjax.data.split import membership
from capsjax.errors import InputError
from capsjax.layers.whitening import whitening_variables
from capsjax.models.layout import head_of, layers_of
from capsjax.ops import forms
from capsjax.ops.counting import round_up
from capsjax.runs.description import Description
from capsjax.runs.folder import Started
from capsjax.runs.migrations import FORMAT_VERSION
from capsjax.runs.state import State
from capsjax.settings.keys import Loss, Settings
from capsjax.settings.parsing import changed
from capsjax.training import decisions, fine_tuning, memory
from capsjax.training.backbone import body_of
from capsjax.training.feed import Feed
from capsjax.training.origins import Origins
from capsjax.training.preparation import Prepared, Preparer
from capsjax.training.step import Trainer, model_to_train
from capsjax.views.choice import view_for
from capsjax.views.scorer import Network, Scorer
from capsjax.views.view import View


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that a run needs. `description` is what it stores."""

    description: Description
    trainer: Trainer
    data: Prepared
    origins: Origins
    notes: tuple[str, ...] = ()

    @property
    def settings(self) -> Settings:
        return self.trainer.settings

    @property
    def dataset(self) -> Dataset:
        return self.data.dataset

    @property
    def view(self) -> View:
        return self.trainer.view

    @property
    def parameters(self) -> int:
        """Those of the whole model, trained or not."""
        return self.trainer.parameters + self.view.parameters

    @functools.cached_property
    def inherited(self) -> dict[tuple[str, ...], np.ndarray]:
        """The variables, by path, that the trainer starts from."""
        if not (parent := self.origins.parent):
            return traverse_util.flatten_dict(body_of(self.settings).first_variables(self.origins))
        fine_tuning.require_an_unchanged_parent(parent.description, self.settings)
        head = head_of(self.trainer.model, self.view.taken.model_shape)
        carries_on = fine_tuning.has_the_same_data(parent.description, self.description)
        shapes = self.trainer.state_shapes.variables
        return fine_tuning.fitting_layers(parent.variables, shapes, None if carries_on else head)

    @functools.cached_property
    def feed(self) -> Feed:
        train = self.dataset.splits["train"]
        labels = self.dataset.task.scaled(train.labels)
        return memory.choose_feed(self.trainer, dataclasses.replace(train, labels=labels))

    def answers(self, variables: PyTree, split: Split) -> Iterator[Any]:
        return self.view.answers(Scorer([(self._network, variables)]), split)

    @functools.cached_property
    def _network(self) -> Network:
        settings, model = self.settings, self.trainer.model
        size = settings.batch_size // settings.accumulation
        return Network(model, self.dataset.task, self.view.taken, size, settings.routing_form)

    def first_weights(self) -> concurrent.futures.Future[Callable[[], State]]:
        """The program that draws them. The first call starts to compile it, in the background."""
        return self._first_weights

    @functools.cached_property
    def _first_weights(self) -> concurrent.futures.Future[Callable[[], State]]:
        # It runs once, and a CPU would spend seconds on optimising it.
        options: Any = {"xla_backend_optimization_level": 1} if forms.on_cpu() else None
        lowered = jax.jit(self.trainer.initial_state).lower()
        pool = concurrent.futures.ThreadPoolExecutor(1)
        compiling: Any = pool.submit(lowered.compile, options)
        pool.shutdown(wait=False)
        return compiling

    def first_state(self) -> State:
        """With what it inherits, and with any whitening fitted to the first batch."""
        state = self.first_weights().result()()
        if self.inherited:
            state = self._starting_with(state, self.inherited)
        if whitening_variables(state.variables):
            fit = devices.OnAll(self.trainer.whitening_for)
            state = self._starting_with(state, fit(state, own=self.feed.first_batch()))
        return state

    def _starting_with(self, state: State, by_path: Mapping[tuple[str, ...], ArrayLike]) -> State:
        variables = {**traverse_util.flatten_dict(state.variables), **by_path}
        start = devices.OnAll(self.trainer.state_from)
        return start(state.step, traverse_util.unflatten_dict(variables))

    def accumulating(self, accumulation: int) -> "Plan":
        """The plan of the same run, with each batch in this many parts."""
        settings = changed(self.settings, {"accumulation": accumulation})
        description = dataclasses.replace(self.description, settings=settings)
        trainer = dataclasses.replace(self.trainer, settings=settings)
        return dataclasses.replace(self, description=description, trainer=trainer)


def make_plan(settings: Settings, preparer: Preparer, started: Started | None = None) -> Plan:
    earlier, notes = started.description if started else None, tuple[str, ...]()
    if settings.init_from:
        settings, notes = fine_tuning.from_parent(settings, preparer, earlier)
    settings = body_of(settings).with_architecture(earlier)
    data = preparer.for_run(settings, started, fine_tuning.parent_run(settings, started))
    dataset, task, train = data.dataset, data.dataset.task, data.dataset.splits["train"]
    _require_a_suitable_model(settings, dataset)
    settings, changes = decisions.adapted(settings, dataset, earlier)
    task.require_suitable(settings.loss)
    if origin := settings.init_from:
        fine_tuning.require_same_axes(fine_tuning.find_parent(origin, earlier), dataset, origin)
    settings = decisions.decide(settings, data, earlier)
    _require_an_even_batch(settings)

    body = body_of(settings)
    if data.resumed:
        view = data.resumed.view
    else:
        view = view_for(task, dataset.axes).fitted(
            body.scaling(data.preprocessing, train.images.dtype), settings.data
        )
    origins = Origins(
        settings, started.body if started else None, earlier.body_digest if earlier else ""
    )
    view = body.view(view, dataset, model_to_train(settings, task), origins)
    trainer = Trainer(
        settings, task, view, view.epoch_size(train), _class_weights(settings.loss, data)
    )
    trainer.require_a_sound_model()
    _require_layers_to_force(trainer)
    began_in = data.resumed.began_in if data.resumed else FORMAT_VERSION
    digests = data.fingerprint, data.labels_digest, view.digest
    class_order = data.resumed.class_order if data.resumed else task.class_names
    description = Description(
        settings,
        task,
        view.preprocessing,
        *digests,
        began_in,
        membership.digest_of(data.record),
        class_order,
    )
    return Plan(description, trainer, data, origins, dataset.notes + notes + changes)


def _require_a_suitable_model(settings: Settings, dataset: Dataset) -> None:
    task, model = dataset.task, settings.model
    if not task.suits(model.model_class.tasks):
        raise InputError(
            f"{dataset.source} has {task.name}, which does not suit {model.name}, a model for "
            f"{' or '.join(model.model_class.tasks)}. Try --model={dataset.recipe}."
        )
    taken = [x.plural for x in KINDS.values() if getattr(model.model_class, f"takes_{x.plural}")]
    if dataset.kind.plural not in taken:
        raise InputError(
            f"{dataset.source} has {dataset.kind.plural}, and {model.name} takes "
            f"{' and '.join(taken)} only. Try --model={dataset.recipe}."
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
    if forced and not any(
        x.rule for x in layers_of(trainer.model, trainer.preprocessing.model_shape)
    ):
        name = trainer.settings.model.name
        raise InputError(f"{name} has no routed layer, so model.{forced[0][0]} sets nothing.")


def _class_weights(loss: Loss, data: Prepared) -> tuple[float, ...]:
    names, examples = data.dataset.class_names, len(data.dataset.splits["train"])
    if len(loss.class_weights) not in (0, len(names)):
        raise InputError(
            f"loss.class_weights has {len(loss.class_weights)} entries for {len(names)} "
            f"{data.dataset.task.things}. Give one for each, in this order: {', '.join(names)}."
        )
    if loss.class_weights or not loss.balanced:
        return loss.class_weights
    counts = np.maximum(data.class_counts, 1)
    return tuple(data.dataset.task.balancing_weights(counts, examples).tolist())
