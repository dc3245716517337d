"""One training step: pick a batch, augment it, and update the weights, all on the devices."""

import dataclasses
import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped
from ml_collections import ConfigDict

from capsjax.data.augment import augment
from capsjax.data.images import Preprocessing
from capsjax.models.registry import create_model
from capsjax.ops import forms
from capsjax.training import devices
from capsjax.training.config import total_steps
from capsjax.training.objective import objective
from capsjax.training.optimizer import make_optimizer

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
    spread: Float[Array, ""]  # The most that any class's score differs between two images.


def build_model(config: ConfigDict, num_classes: int) -> nn.Module:
    options = config.model.to_dict()
    dtype = forms.compute_dtype(config.dtype)
    return create_model(
        options.pop("name"), num_classes, axis_name=devices.AXIS, dtype=dtype, **options
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """The pure functions of a run on `examples` training images."""

    config: ConfigDict
    preprocessing: Preprocessing
    num_classes: int
    examples: int

    @functools.cached_property
    def model(self) -> nn.Module:
        return build_model(self.config, self.num_classes)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(self.config.optimizer, self.phase_steps)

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

    def count_parameters(self) -> int:
        """Counts without allocating, and on the way meets any mistake in the config."""
        state = jax.eval_shape(self.initial_state)
        return sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"]))

    def shuffle(self, epoch: int | Array) -> Int[Array, "steps batch"]:
        """An epoch's batches. The last is filled from the first, so that no image is left out."""
        order = jax.random.permutation(self.key("order", epoch), self.examples)
        return jnp.resize(order, (self.steps_per_epoch, self.config.batch_size))

    def batch(
        self,
        step: Int[Array, ""],
        data: tuple[Shaped[Array, "count height width channels"], Int[Array, " count"]],
        order: Int[Array, "steps batch"],
    ) -> tuple[Float[Array, "batch height width channels"], Int[Array, " batch"]]:
        """This device's augmented images in [0, 1], and their labels."""
        chosen = devices.share(order[step % len(order)])
        # One key for each place in the whole batch, so that the device count changes nothing.
        keys = devices.share(jax.random.split(self.key("augment", step), order.shape[1]))
        images = self.preprocessing.to_unit_range(data[0][chosen])
        change = jax.vmap(lambda key, image: augment(key, image, **self.config.augment))
        return change(keys, images), data[1][chosen]

    def update(
        self,
        state: State,
        images: Float[Array, "batch height width channels"],
        labels: Int[Array, " batch"],
    ) -> tuple[State, Metrics]:
        """One step of the optimiser on the batches of all devices."""

        def loss_of(params: PyTree) -> tuple[Array, tuple[Array, PyTree]]:
            output, changed = self.model.apply(
                state.variables | {"params": params},
                self.preprocessing.standardize(images),
                labels,
                train=True,
                rngs={"routing": self.key("routing", state.step)},
                mutable=["batch_stats"],
            )
            hard, progress = state.step >= self.phase_steps, state.step / self.steps
            loss = objective(
                self.config.loss, output, images, labels, hard, progress, jnp.ones(self.num_classes)
            )
            return loss.mean(), (output.scores, changed)

        params = state.variables["params"]
        (loss, (scores, changed)), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        accuracy = (scores.argmax(-1) == labels).mean()
        loss, accuracy, gradients = devices.mean((loss, accuracy, gradients))
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, params)
        variables = {**state.variables, **changed, "params": optax.apply_updates(params, updates)}
        spread = jnp.ptp(devices.gather(scores), axis=0).max()
        return State(state.step + 1, variables, optimizer), Metrics(loss, accuracy, spread)

    def step(self, state: State, data: tuple[Array, Array], order: Array) -> tuple[State, Metrics]:
        return self.update(state, *self.batch(state.step, data, order))
