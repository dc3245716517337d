"""One training step: augment a batch and update the weights, all on the devices."""

import contextlib
import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree, Shaped

from capsjax import devices
from capsjax.errors import InputError
from capsjax.layers import whitening
from capsjax.models.contract import SIDE_SCORES, Images, Labels, Model, Output
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.ops.counting import divide_up
from capsjax.ops.squash import at_least_float32
from capsjax.runs.state import State
from capsjax.settings.keys import Settings
from capsjax.tasks.losses import objective
from capsjax.tasks.task import Stage, Task
from capsjax.training import averaging, loss_scale
from capsjax.training.augment import augment, move
from capsjax.training.augment_signals import augment_signal
from capsjax.training.optimizer import make_optimizer
from capsjax.training.remat import remat_each_layer
from capsjax.training.spread import spread_of
from capsjax.training.timetable import Timetable
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.view import View

# A new stream goes last, so that old runs keep their draws.
_STREAMS = ("weights", "order", "augment", "routing", "dropout", "mixup")


class Metrics(NamedTuple):
    loss: Float[Array, ""]
    measure: Float[Array, ""]  # The task's `step_measure`.
    spread: Float[Array, ""]  # The most that any score differs between two images.


class Part(NamedTuple):
    """This device's share of a batch, or of one of the parts in which a batch is computed.

    Under mixup, each image has a share of `blend` of another, which has the `other_labels`.
    """

    images: Images
    labels: Labels
    other_labels: Labels | None = None
    blend: Float[Array, " batch"] | None = None
    number: ArrayLike = 0


def model_to_train(settings: Settings, task: Task) -> Model:
    return settings.build_model(task.names_for_models[0], task.outputs, to_train=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """The pure functions of a run on `examples` training images, or patches."""

    settings: Settings
    task: Task
    view: View
    examples: int
    class_weights: tuple[float, ...] = ()

    @property
    def preprocessing(self) -> Preprocessing:
        return self.view.taken

    @functools.cached_property
    def model(self) -> Model:
        return self.view.trained_part(model_to_train(self.settings, self.task))

    @functools.cached_property
    def timetable(self) -> Timetable:
        steps_per_epoch = divide_up(self.examples, self.settings.batch_size)
        return Timetable(self.settings, steps_per_epoch, self.view)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        settings, body_factor = self.settings.optimizer, None
        if isinstance(self.model, OnBackbone):
            body_factor = 0 if self.model.frozen else settings.body_rate_factor
        steps, axes = self.timetable.phase_steps, self.preprocessing.axes
        return make_optimizer(settings, steps, body_factor, axes)

    @functools.cached_property
    def state_shapes(self) -> State:
        return jax.eval_shape(self.initial_state)

    @property
    def scales_the_loss(self) -> bool:
        return self.model.dtype == jnp.float16

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.state_shapes.variables["params"]))

    def key(self, stream: str, number: int | Array = 0) -> PRNGKeyArray:
        key = jax.random.fold_in(jax.random.key(self.settings.seed), _STREAMS.index(stream))
        return jax.random.fold_in(key, number)

    def initial_state(self) -> State:
        images = jnp.zeros((1, *self.preprocessing.model_shape))
        variables = self.model.init(self.key("weights"), images)
        return self.state_from(jnp.int32(0), dict(variables))

    def state_from(self, step: Array, variables: dict[str, PyTree]) -> State:
        """With an optimiser that starts anew."""
        optimizer = self.optimizer.init(variables["params"])
        if self.settings.optimizer.averaging:
            optimizer = averaging.Latest(variables, optimizer)
        exponent = jnp.float32(loss_scale.FIRST_EXPONENT) if self.scales_the_loss else None
        return State(step, variables, optimizer, exponent)

    def shuffle(self, epoch: int | Array) -> Int[Array, "steps batch"]:
        """An epoch's batches. The last is filled from the first, so that no image is left out."""
        order = jax.random.permutation(self.key("order", epoch), self.examples)
        return jnp.resize(order, (self.timetable.steps_per_epoch, self.settings.batch_size))

    def step(
        self, state: State, images: Shaped[Array, "batch *sides channels"], labels: Labels
    ) -> tuple[State, Metrics]:
        """Takes this device's share of a batch, as it is stored."""
        images = self.preprocessing.to_unit_range(images)
        return self.update(state, *self.augmented(state.step, images, labels))

    def whitening_for(
        self, state: State, images: Shaped[Array, "batch *sides channels"], labels: Labels
    ) -> dict[tuple[str, ...], Array]:
        """The variables of the whitening layers, once fitted to what `step` would show them.

        Steps take those layers as fitted. One that is so already stays as it is.
        """
        images = self.preprocessing.to_unit_range(images)
        whole = self.mixed(state.step, Part(*self.augmented(state.step, images, labels)))
        first = jax.tree.map(lambda x: x[0], self._in_parts(whole))
        with forms.as_configured(self.settings.routing_form, self.model.dtype):
            _, statistics = self._apply(state.variables, state.step, first)
        return whitening.whitening_variables(statistics)

    def augmented(self, step: Array, images: Images, labels: Labels) -> tuple[Images, Labels]:
        # One key for each place in the whole batch, so that the device count changes nothing.
        keys = devices.share(jax.random.split(self.key("augment", step), self.settings.batch_size))
        settings = self.settings.augment
        change = augment_signal if self.preprocessing.axes == 1 else augment
        moves = jax.vmap(functools.partial(move, settings=settings))
        labels = self.task.moved(labels, functools.partial(moves, keys))
        images = jax.vmap(functools.partial(change, settings=settings))(keys, images)
        return self.preprocessing.cropped(images), labels

    def update(self, state: State, images: Images, labels: Labels) -> tuple[State, Metrics]:
        """One step of the optimiser on the batches of all devices."""
        part = self.mixed(state.step, Part(images, labels))
        if not (decay := self.settings.optimizer.averaging):
            return self._descend(state, part)
        latest, metrics = self._descend(state._replace(**state.optimizer._asdict()), part)
        return averaging.follow(state.variables, latest, decay), metrics

    def mixed(self, step: Array, part: Part) -> Part:
        """Mixup (Zhang et al., 2018). An image's partner comes before it in the whole batch."""
        if not (alpha := self.settings.augment.mixup):
            return part
        draws = jax.random.beta(self.key("mixup", step), alpha, alpha, (self.settings.batch_size,))
        blend = devices.share(jnp.minimum(draws, 1 - draws))
        others, labels = map(devices.rolled, part[:2])
        others = jnp.where(jnp.isnan(others), part.images, others)  # A signal may be shorter.
        images = part.images + jnp.expand_dims(blend, range(1, others.ndim)) * (
            others - part.images
        )
        return Part(images, part.labels, labels, blend)

    def _descend(self, state: State, part: Part) -> tuple[State, Metrics]:
        params, exponent = state.variables["params"], state.scale_exponent
        with forms.as_configured(self.settings.routing_form, self.model.dtype):
            with whitening.already_fitted():
                gradients, statistics, metrics = self._gradients(state, part)
            gradients, metrics = devices.mean((gradients, metrics))
            if exponent is not None:
                gradients = loss_scale.unscaled(gradients, exponent)
            updates, optimizer = self.optimizer.update(gradients, state.optimizer, params)
        after = optax.apply_updates(params, updates), optimizer
        if exponent is not None:
            skips, exponent = loss_scale.judge(gradients, exponent)
            after = optax.tree.where(skips, (params, state.optimizer), after)
        params, optimizer = after
        return State(state.step + 1, {**statistics, "params": params}, optimizer, exponent), metrics

    def _gradients(self, state: State, whole: Part) -> tuple[PyTree, PyTree, Metrics]:
        """Those of this device's share, with the batch statistics and metrics that it leaves."""
        params, count = state.variables["params"], self.settings.accumulation
        statistics = {name: x for name, x in state.variables.items() if name != "params"}
        scale = 1 if state.scale_exponent is None else loss_scale.scale_of(state.scale_exponent)
        gradients_of = functools.partial(
            jax.grad(self._loss, has_aux=True), params, state.step, scale
        )
        if count == 1:
            gradients, (statistics, metrics) = gradients_of(statistics, whole)
            return gradients, statistics, metrics

        def add_part(before: tuple[PyTree, PyTree], part: Part) -> tuple[PyTree, Metrics]:
            total, statistics = before
            gradients, (statistics, metrics) = gradients_of(statistics, part)
            return (optax.tree.add_scale(total, 1 / count, gradients), statistics), metrics

        start = optax.tree.zeros_like(params), statistics
        (gradients, statistics), metrics = jax.lax.scan(add_part, start, self._in_parts(whole))
        return gradients, statistics, jax.tree.map(jnp.mean, metrics)

    def _in_parts(self, whole: Part) -> Part:
        """Stacked. Since they interleave, a part is the same images on any number of devices."""
        count = self.settings.accumulation

        def cut(x: Array) -> Array:
            return rearrange(x, "(batch parts) ... -> parts batch ...", parts=count)

        return Part(*jax.tree.map(cut, whole[:-1]))._replace(number=jnp.arange(count))

    def _apply(self, variables: PyTree, step: Array, part: Part) -> tuple[list[Output], PyTree]:
        """The model's output and those of any other heads, and its new batch statistics."""
        # Unlike the routing's draw, which a batch shares, dropout's must differ for each image.
        dropout = jax.random.fold_in(self.key("dropout", step), part.number)
        rngs = {"routing": self.key("routing", step), "dropout": devices.own_key(dropout)}
        sown, side_scores = SIDE_SCORES
        with remat_each_layer() if self.settings.remat else contextlib.nullcontext():
            output, changed = self.model.apply(
                variables,
                self.preprocessing.standardize(part.images),
                self.task.labels_for(self.model, part.labels),
                train=True,
                rngs=rngs,
                mutable=[*(name for name in variables if name != "params"), sown],
            )
        others = [Output(scores) for scores in changed.pop(sown, {}).get(side_scores, ())]
        # A sum over the pixels would overflow in float16.
        outputs = jax.tree.map(at_least_float32, [output, *others])
        return [self.task.completed(x, part.images) for x in outputs], dict(changed)

    def _loss(
        self, params: PyTree, step: Array, scale: ArrayLike, statistics: PyTree, part: Part
    ) -> tuple[Array, tuple[PyTree, Metrics]]:
        images, labels, other_labels, blend, _ = part
        (output, *others), statistics = self._apply(statistics | {"params": params}, step, part)
        weights = jnp.array(self.class_weights or (1.0,) * self.task.classes)
        stage = Stage(step >= self.timetable.phase_steps, step / self.timetable.steps)

        def loss_of(truth: Labels) -> Array:
            loss = functools.partial(objective, self.task, self.settings.loss)
            main, *sides = (loss(x, images, truth, stage, weights) for x in (output, *others))
            return sum(sides, main)

        losses = loss_of(labels)
        if other_labels is not None and blend is not None:
            losses += blend * (loss_of(other_labels) - losses)
        measure = self.task.measure_of_a_step(output.scores, labels)
        spread = spread_of(output.scores)
        return losses.mean() * scale, (statistics, Metrics(losses.mean(), measure, spread))

    def require_a_sound_model(self) -> None:
        """Allocates nothing, and on the way meets any mistake in the config."""
        jax.eval_shape(self._require_the_contract)

    def _require_the_contract(self) -> None:
        name, images = self.settings.model.name, jnp.zeros((1, *self.preprocessing.model_shape))
        output, _ = self.model.init_with_output(self.key("weights"), images)
        if not isinstance(output, Output):
            raise InputError(f"{name} must return a capsjax.Output, not {type(output).__name__}.")
        scores = (1, *self.task.scores_shape(self.preprocessing.model_shape))
        output = self.task.completed(output, images)
        shapes = {"scores": scores, "logits": scores, "reconstruction": images.shape}
        for field, shape in shapes.items():
            if (given := getattr(output, field)) is not None and given.shape != shape:
                raise InputError(
                    f"For one image of this data, the {field} of {name} must have the shape "
                    f"{list(shape)}, not {list(given.shape)}."
                )
