"""How batches reach the step: from a copy of the data on each device, or streamed from the host.

Both take the same images in the same order, and the step number is all the position there is.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from capsjax import devices
from capsjax.data.dataset import Split
from capsjax.ops.counting import divide_up
from capsjax.runs.state import State
from capsjax.training.step import Metrics, Trainer
from capsjax.views.view import BatchReader

Order = Int[np.ndarray, "steps batch"]
Held = tuple[Array, Array]  # All training images, and their labels.


class Inputs(NamedTuple):
    """What a step takes besides the state."""

    whole: tuple[Any, ...] = ()
    own: tuple[np.ndarray, ...] = ()


class Resident:
    """The step picks its own batch, so the host does nothing but start it.

    `steps` makes `steps_at_once` of them from the inputs of the first, and stacks their metrics.
    """

    def __init__(self, trainer: Trainer, split: Split, steps_at_once: int = 1) -> None:
        def step_on(data: Held, state: State, batch: Array) -> tuple[State, Metrics]:
            chosen = devices.share(batch)
            return trainer.step(state, data[0][chosen], data[1][chosen])

        def step(state: State, data: Held, order: Array) -> tuple[State, Metrics]:
            return step_on(data, state, order[state.step % trainer.timetable.steps_per_epoch])

        def steps(state: State, data: Held, order: Array) -> tuple[State, Metrics]:
            """Their number is a constant, or a GPU would wait for the host after each."""
            first = state.step % trainer.timetable.steps_per_epoch
            batches = jax.lax.dynamic_slice_in_dim(order, first, steps_at_once)
            return jax.lax.scan(functools.partial(step_on, data), state, batches)

        self.step = devices.OnAll(step, donate_first=True)
        self.steps, self.steps_at_once = devices.OnAll(steps, donate_first=True), steps_at_once
        self._trainer, self._split = trainer, split

    def first_batch(self) -> tuple[np.ndarray, ...]:
        return Streamed(self._trainer, self._split).first_batch()

    def shapes(self) -> Inputs:
        each, count = self._trainer.view.example_shapes(self._split), len(self._split)
        data = tuple(jax.ShapeDtypeStruct((count, *x.shape), x.dtype) for x in each)
        return Inputs((data, jax.eval_shape(self._order, 0)))

    def inputs(self, start: int) -> Iterator[Inputs]:
        held, timetable = self._trainer.view.held(self._split), self._trainer.timetable
        data = devices.replicate((np.asarray(held.images), held.labels))
        order_in = functools.lru_cache(maxsize=1)(devices.OnAll(self._order))
        epochs = (step // timetable.steps_per_epoch for step in range(start, timetable.steps))
        return (Inputs((data, order_in(epoch))) for epoch in epochs)

    def _order(self, epoch: int | Array) -> Int[Array, "steps batch"]:
        """An epoch's batches, and those of any later ones that steps begun in it can reach."""
        later = divide_up(self.steps_at_once - 1, self._trainer.timetable.steps_per_epoch)
        orders = jax.vmap(self._trainer.shuffle)(epoch + jnp.arange(1 + later))
        return jax.lax.collapse(orders, 0, 2)


class Streamed:
    """Grain reads this host's share of each batch, a few steps ahead."""

    steps_at_once = 1

    def __init__(self, trainer: Trainer, split: Split) -> None:
        self.step = self.steps = devices.OnAll(trainer.step, donate_first=True)
        self._trainer, self._split = trainer, split

    def first_batch(self) -> tuple[np.ndarray, ...]:
        """This host's share of the images and labels of a run's first step."""
        read = self._trainer.view.batches(self._split)
        return self._read(read, np.asarray(self._trainer.shuffle(0)), 0, 0).own

    def shapes(self) -> Inputs:
        each = self._trainer.view.example_shapes(self._split)
        count = self._trainer.settings.batch_size // devices.hosts()
        return Inputs(own=tuple(np.zeros((count, *x.shape), x.dtype) for x in each))

    def inputs(self, start: int) -> Iterator[Inputs]:
        return self._batches(self._trainer.view.batches(self._split), start)

    def _batches(self, read: BatchReader, start: int) -> Iterator[Inputs]:
        import grain  # Slow to import, and most runs do without it.

        epoch, position = divmod(start, self._trainer.timetable.steps_per_epoch)
        while True:
            order = np.asarray(self._trainer.shuffle(epoch))
            steps = grain.MapDataset.range(position, len(order))
            batches = steps.map(functools.partial(self._read, read, order, epoch))
            yield from batches.to_iter_dataset(grain.ReadOptions(2, prefetch_buffer_size=4))
            epoch, position = epoch + 1, 0

    def _read(self, read: BatchReader, order: Order, epoch: int, position: int) -> Inputs:
        seed, places = (
            divmod(self._trainer.settings.seed, 2**32),
            devices.host_share(np.arange(order.shape[1])),
        )
        return Inputs(
            own=read(order[position, places], [[*seed, epoch, position, x] for x in places])
        )


Feed = Resident | Streamed
