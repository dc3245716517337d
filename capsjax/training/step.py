"""One training step: augment a batch and update the weights, all on the devices."""

import contextlib
import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped
from ml_collections import ConfigDict

from capsjax.data.augment import augment
from capsjax.data.images import Preprocessing
from capsjax.models.common import Images, Labels, Model
from capsjax.models.registry import create_model, defaults
from capsjax.ops import forms
from capsjax.training import devices
from capsjax.training.config import total_steps
from capsjax.training.objective import objective
from capsjax.training.optimizer import make_optimizer
from capsjax.training.remat import remat_each_layer

# A new stream goes last, so that old runs keep their draws.
_STREAMS = ("weights", "order", "augment", "routing")


class State(NamedTuple):
    """All that changes in training. Every random draw follows from the seed and the step."""

    step: Int[Array, ""]
    variables: dict[str, PyTree]
    optimizer: optax.OptState


class Metrics(NamedTuple):
    loss: Float[Array, ""]
    accuracy: Float[Array, ""]
    spread: Float[Array, ""]  # The most that any score differs between two images.


def build_model(config: ConfigDict, num_classes: int, task: str) -> Model:
    options = config.model.to_dict()
    name, dtype = options.pop("name"), forms.compute_dtype(config.dtype)
    if "multi_label" in defaults(name):
        options["multi_label"] = task == "multi_label"
    return create_model(name, num_classes, axis_name=devices.AXIS, dtype=dtype, **options)


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """The pure functions of a run on `examples` training images."""

    config: ConfigDict
    preprocessing: Preprocessing
    num_classes: int
    examples: int
    task: str = "one_label"
    class_weights: tuple[float, ...] = ()

    @functools.cached_property
    def model(self) -> Model:
        return build_model(self.config, self.num_classes, self.task)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(self.config.optimizer, self.phase_steps)

    @functools.cached_property
    def state_shapes(self) -> State:
        """Allocates nothing, and on the way meets any mistake in the config."""
        return jax.eval_shape(self.initial_state)

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.state_shapes.variables["params"]))

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.examples // self.config.batch_size)

    @property
    def steps(self) -> int:
        return total_steps(self.config, self.steps_per_epoch)

    @property
    def phase_steps(self) -> int:
        """The steps before the hard phase, which is the second half of a run that has one."""
        return -(-self.steps // 2) if self.config.loss.hard_phase else self.steps

    def key(self, stream: str, number: int | Array = 0) -> PRNGKeyArray:
        key = jax.random.fold_in(jax.random.key(self.config.seed), _STREAMS.index(stream))
        return jax.random.fold_in(key, number)

    def initial_state(self) -> State:
        images = jnp.zeros((1, *self.preprocessing.shape))
        variables = dict(self.model.init(self.key("weights"), images))
        return State(jnp.int32(0), variables, self.optimizer.init(variables["params"]))

    def shuffle(self, epoch: int | Array) -> Int[Array, "steps batch"]:
        """An epoch's batches. The last is filled from the first, so that no image is left out."""
        order = jax.random.permutation(self.key("order", epoch), self.examples)
        return jnp.resize(order, (self.steps_per_epoch, self.config.batch_size))

    def step(
        self, state: State, images: Shaped[Array, "batch height width channels"], labels: Labels
    ) -> tuple[State, Metrics]:
        """Takes this device's share of a batch, as it is stored."""
        images = self.preprocessing.to_unit_range(images)
        return self.update(state, *self.augmented(state.step, images, labels))

    def augmented(self, step: Array, images: Images, labels: Labels) -> tuple[Images, Labels]:
        # One key for each place in the whole batch, so that the device count changes nothing.
        keys = devices.share(jax.random.split(self.key("augment", step), self.config.batch_size))
        change = jax.vmap(lambda key, image: augment(key, image, **self.config.augment))
        if self.task == "masks":
            labels = change(keys, labels[..., None].astype(images.dtype))[..., 0] > 0.5
        return change(keys, images), labels

    def update(self, state: State, images: Images, labels: Labels) -> tuple[State, Metrics]:
        """One step of the optimiser on the batches of all devices."""
        with forms.as_configured(self.config.routing_form, self.model.dtype):
            return self._update(state, images, labels)

    def _update(self, state: State, images: Images, labels: Labels) -> tuple[State, Metrics]:
        params, parts = state.variables["params"], self.config.accumulation
        statistics = {name: x for name, x in state.variables.items() if name != "params"}

        def add_part(carry: PyTree, part: tuple[Array, ...]) -> tuple[PyTree, Metrics]:
            gradients, (statistics, metrics) = jax.grad(self._loss, has_aux=True)(
                params, carry[1], state.step, *part
            )
            return (optax.tree.add_scale(carry[0], 1 / parts, gradients), statistics), metrics

        if parts == 1:
            gradients, (statistics, metrics) = jax.grad(self._loss, has_aux=True)(
                params, statistics, state.step, images, labels
            )
        else:  # Interleaved, a part is the same images on any number of devices.
            cut = [x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1) for x in (images, labels)]
            start = optax.tree.zeros_like(params), statistics
            (gradients, statistics), metrics = jax.lax.scan(add_part, start, tuple(cut))
        gradients, metrics = devices.mean((gradients, jax.tree.map(jnp.mean, metrics)))
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, params)
        variables = {**statistics, "params": optax.apply_updates(params, updates)}
        return State(state.step + 1, variables, optimizer), metrics

    def _loss(
        self, params: PyTree, statistics: PyTree, step: Array, images: Images, labels: Labels
    ) -> tuple[Array, tuple[PyTree, Metrics]]:
        with remat_each_layer() if self.config.remat else contextlib.nullcontext():
            output, changed = self.model.apply(
                statistics | {"params": params},
                self.preprocessing.standardize(images),
                labels,
                train=True,
                rngs={"routing": self.key("routing", step)},
                mutable=list(statistics),
            )
        weights = jnp.array(self.class_weights or (1.0,) * self.num_classes)
        weights = weights[1:] / weights[0] if self.task == "masks" else weights
        hard, progress = step >= self.phase_steps, step / self.steps
        loss = objective(self.config.loss, output, images, labels, hard, progress, weights).mean()
        right = correct(output.scores, labels)
        spread = jnp.ptp(devices.gather(jax.lax.stop_gradient(output.scores)), axis=0).max()
        return loss, (dict(changed), Metrics(loss, right.mean(), spread))


def correct(scores: Array, labels: Labels) -> Array:
    """Whether each image, or for masks each pixel, is wholly right. Takes NumPy's arrays too."""
    if labels.ndim == 1:
        return scores.argmax(-1) == labels
    right = (scores > 0.5) == labels
    return right.all(-1) if labels.ndim == 2 else right
