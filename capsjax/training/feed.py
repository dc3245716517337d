"""How batches reach the step: from a copy of the data on each device, or streamed from the host.

Both take the same images in the same order, and the step number is all the position there is.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from capsjax import devices
from capsjax.data.dataset import Split
from capsjax.data.patches import Patches
from capsjax.runs.state import State
from capsjax.training.step import Metrics, Trainer

Order = Int[np.ndarray, "steps batch"]


class Inputs(NamedTuple):
    """What a step takes besides the state."""

    whole: tuple[Any, ...] = ()
    own: tuple[np.ndarray, ...] = ()


class Resident:
    """The step picks its own batch, so the host does nothing but start it."""

    def __init__(self, trainer: Trainer, split: Split) -> None:
        def step(state: State, data: tuple[Array, Array], order: Array) -> tuple[State, Metrics]:
            chosen = devices.share(order[state.step % len(order)])
            return trainer.step(state, data[0][chosen], data[1][chosen])

        self.step = devices.OnAll(step, donate_first=True)
        self._trainer, self._split, self._data = trainer, split, (split.images, split.labels)

    def first_batch(self) -> tuple[np.ndarray, ...]:
        return Streamed(self._trainer, self._split).first_batch()

    def shapes(self) -> Inputs:
        data = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._data)
        return Inputs((data, jax.eval_shape(self._trainer.shuffle, 0)))

    def inputs(self, start: int) -> Iterator[Inputs]:
        data = devices.replicate(tuple(map(np.asarray, self._data)))
        order_in = functools.lru_cache(maxsize=1)(devices.OnAll(self._trainer.shuffle))
        for step in range(start, self._trainer.timetable.steps):
            yield Inputs((data, order_in(step // self._trainer.timetable.steps_per_epoch)))


class Streamed:
    """Grain reads this host's share of each batch, a few steps ahead."""

    def __init__(self, trainer: Trainer, split: Split) -> None:
        self.step = devices.OnAll(trainer.step, donate_first=True)
        self._trainer, self._split = trainer, split

    def first_batch(self) -> tuple[np.ndarray, ...]:
        """This host's share of the images and labels of a run's first step."""
        return self._read(np.asarray(self._trainer.shuffle(0)), 0, 0).own

    def shapes(self) -> Inputs:
        return self._read(np.zeros((1, self._trainer.settings.batch_size), int), 0, 0)

    def inputs(self, start: int) -> Iterator[Inputs]:
        import grain  # Slow to import, and most runs do without it.

        epoch, position = divmod(start, self._trainer.timetable.steps_per_epoch)
        while True:
            order = np.asarray(self._trainer.shuffle(epoch))
            steps = grain.MapDataset.range(position, len(order))
            batches = steps.map(functools.partial(self._read, order, epoch))
            yield from batches.to_iter_dataset(grain.ReadOptions(2, prefetch_buffer_size=4))
            epoch, position = epoch + 1, 0

    def _read(self, order: Order, epoch: int, position: int) -> Inputs:
        ours = devices.host_share(order[position])
        return Inputs(own=(self._split.images[ours], self._split.labels[ours]))


class InPatches(Streamed):
    """Each example of an epoch is a patch, whose place follows from the seed and the example."""

    def __init__(self, trainer: Trainer, split: Split) -> None:
        super().__init__(trainer, split)
        self._patches = Patches(split, trainer.preprocessing)

    def _read(self, order: Order, epoch: int, position: int) -> Inputs:
        seed = divmod(self._trainer.settings.seed, 2**32)
        patches = [
            self._patches.draw(
                order[position, place] % len(self._split),
                np.random.RandomState([*seed, epoch, position, place]),
            )
            for place in devices.host_share(np.arange(order.shape[1]))
        ]
        return Inputs(own=tuple(map(np.stack, zip(*patches, strict=True))))


Feed = Resident | Streamed
