"""From settings and data to all that a run needs, with what the config leaves open decided."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np
from flax import traverse_util
from jaxtyping import ArrayLike

from capsjax import devices
from capsjax.data import patches
from capsjax.data.dataset import Dataset, Split
from capsjax.data.preprocessing import Preprocessing
from capsjax.errors import InputError
from capsjax.inference.scorer import Scorer
from capsjax.layers.whitening import whitening_variables
from capsjax.models.layout import head_of, layers_of
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops.counting import round_up
from capsjax.runs.description import Description
from capsjax.runs.state import State
from capsjax.settings.keys import Loss, Settings
from capsjax.settings.parsing import changed
from capsjax.training import backbone, decisions, fine_tuning, memory
from capsjax.training.features import FrozenBody
from capsjax.training.feed import Feed
from capsjax.training.origins import Origins
from capsjax.training.preparation import Prepared, Preparer
from capsjax.training.step import Trainer


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that a run needs.

    Attributes:
        preprocessing: that of the whole model, which is stored with it.
        splits: what the trainer takes. Under a `frozen` body these hold features in place of the
            images, and until the plan is `ready` they are zeros.
    """

    trainer: Trainer
    data: Prepared
    preprocessing: Preprocessing
    splits: Mapping[str, Split]
    origins: Origins
    frozen: FrozenBody | None = None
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
            self.preprocessing,
            self.data.fingerprint,
            self.data.decoding,
            self.frozen.digest if self.frozen else "",
            self.dataset.mask_values,
        )

    @property
    def parameters(self) -> int:
        """Those of the whole model, trained or not."""
        return self.trainer.parameters + (self.frozen.parameters if self.frozen else 0)

    @functools.cached_property
    def inherited(self) -> dict[tuple[str, ...], np.ndarray]:
        """The variables, by path, that the trainer starts from."""
        shapes = self.trainer.state_shapes.variables
        if parent := self.origins.parent:
            fine_tuning.require_an_unchanged_parent(parent.description, self.settings)
            head = head_of(self.trainer.model, self.trainer.preprocessing.shape)
            carries_on = fine_tuning.has_the_same_data(parent.description, self.description)
            return fine_tuning.fitting_layers(
                parent.variables, shapes, None if carries_on else head
            )
        if backbone.has_one(self.settings) and not self.frozen:
            return traverse_util.flatten_dict(self.origins.body)
        return {}

    @functools.cached_property
    def feed(self) -> Feed:
        return memory.choose_feed(self.trainer, self.splits["train"])

    @functools.cached_property
    def scorer(self) -> Scorer:
        trainer, settings = self.trainer, self.settings
        batch_size = settings.batch_size // settings.accumulation
        return Scorer(
            trainer.model, trainer.task, trainer.preprocessing, batch_size, settings.routing_form
        )

    def first_state(self) -> State:
        """With what it inherits, and with any whitening fitted to the first batch."""
        state = devices.OnAll(self.trainer.initial_state)()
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

    def ready(self) -> "Plan":
        """Under a frozen body this takes minutes, so a run first says and checks what it can."""
        if not self.frozen:
            return self
        return dataclasses.replace(self, splits=self.frozen.splits(self.data))

    def accumulating(self, accumulation: int) -> "Plan":
        settings = changed(self.settings, {"accumulation": accumulation})
        return dataclasses.replace(
            self, trainer=dataclasses.replace(self.trainer, settings=settings)
        )


def make_plan(
    settings: Settings,
    preparer: Preparer,
    earlier: Description | None = None,
    stored_body: Path | None = None,
) -> Plan:
    """A run that resumes keeps the choices of its `earlier` start, whatever machine it is on."""
    notes: tuple[str, ...] = ()
    if settings.init_from:
        settings, notes = fine_tuning.from_parent(settings, preparer, earlier)
    settings = backbone.with_architecture(settings, earlier)
    data = preparer.for_run(settings, earlier)
    dataset = data.dataset
    _require_a_suitable_task(settings, dataset)
    if origin := settings.init_from:
        fine_tuning.require_same_axes(fine_tuning.find_parent(origin, earlier), dataset, origin)
    settings = decisions.decide(settings, dataset, earlier)
    _require_an_even_batch(settings)

    scaling, train = data.preprocessing, dataset.splits["train"]
    if backbone.has_one(settings):
        scaling = backbone.scaling_for(settings, scaling, train.images.dtype)
    examples, weights = len(train), _class_weights(settings.loss, data)
    if dataset.task.is_patched:
        shape = (*settings.data.patch, scaling.shape[-1])
        scaling = dataclasses.replace(scaling, shape=shape, spacing=settings.data.spacing)
        examples = patches.in_an_epoch(train, scaling)
    trainer = Trainer(settings, dataset.task, scaling, len(dataset.class_names), examples, weights)
    _ = trainer.state_shapes  # Any mistake in the config shows now.
    _require_layers_to_force(trainer)
    origins = Origins(settings, stored_body, earlier.body_digest if earlier else "")
    plan = Plan(trainer, data, scaling, dataset.splits, origins, notes=dataset.notes + notes)
    return _on_features(plan) if backbone.runs_once(settings) else plan


def _on_features(plan: Plan) -> Plan:
    """The same run, in which only the head is trained, on what the body has made of the images."""
    model, origins = cast(OnBackbone, plan.trainer.model), plan.origins
    frozen = FrozenBody(model, plan.preprocessing, lambda: origins.body, origins.body_digest)
    trainer = dataclasses.replace(plan.trainer, preprocessing=frozen.as_they_are, on_features=True)
    splits = frozen.stand_ins(plan.data)
    return dataclasses.replace(plan, trainer=trainer, splits=splits, frozen=frozen)


def _require_a_suitable_task(settings: Settings, dataset: Dataset) -> None:
    task, model = dataset.task, settings.model
    if not task.suits(model.model_class.tasks):
        raise InputError(
            f"{dataset.source} has {task.name}, which does not suit {model.name}, a model for "
            f"{' or '.join(model.model_class.tasks)}. Try --model={task.recipe}."
        )
    if dataset.axes == 3 and not model.model_class.takes_volumes:
        raise InputError(
            f"{dataset.source} has volumes, and {model.name} takes images only. "
            f"Try --model={task.recipe}."
        )
    if settings.loss.dice_weight and not task.is_per_pixel:
        raise InputError(f"loss.dice_weight is for masks, and {dataset.source} has classes.")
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
