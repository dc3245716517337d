"""A model that sees each signal whole, at its own length. NaN pads it to that of its batch."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Float

from capsjax.data.dataset import Dataset, Split
from capsjax.data.formats.signal_files import Signal, as_signal
from capsjax.data.read.case import CaseFormat
from capsjax.data.read.signals import each_signal
from capsjax.data.reading import Reading
from capsjax.errors import InputError, require_examples
from capsjax.messages import log
from capsjax.ops.counting import divide_up, round_up
from capsjax.ragged import Ragged
from capsjax.rows import Rows
from capsjax.settings.keys import Data
from capsjax.tasks.task import Scores
from capsjax.views.scorer import Scorer
from capsjax.views.signal_preprocessing import SignalPreprocessing
from capsjax.views.view import Batch, BatchReader
from capsjax.views.whole import Whole

_MOST_VALIDATIONS = 4  # A few dozen signals would choose among many checkpoints by luck.
_FAR_FAINTER = 1000


class Signals(Whole):
    preprocessing: SignalPreprocessing

    @classmethod
    def geometry(cls, data: Data, dataset: Dataset) -> dict[str, Any]:
        for key in ("image_size", "centre_crop", "patch", "spacing"):
            if getattr(data, key):
                raise InputError(f"data.{key} is not for signals, which keep all their samples.")
        return {}

    def smaller(self) -> str:
        return "a larger --config.model.frame"

    @property
    def case_format(self) -> CaseFormat:
        return CaseFormat(self.preprocessing.shape[-1], (), self.preprocessing.scanning)

    def reading_for(self, reading: Reading) -> Reading:
        return super().reading_for(reading)._replace(spacing=(), axes=1)

    def suits(self, dataset: Dataset) -> bool:
        rates = {dataset.scanning.spacing, self.preprocessing.spacing} - {()}
        return dataset.some_images.common_shape == (None, self._channels) and len(rates) < 2

    def as_split(self, images: Any, labels: Any) -> Split:
        return Split(Ragged.listed(self.each_input(images)), np.asarray(labels))

    def model_inputs(self, images: Any) -> Float[np.ndarray, "count length channels"]:
        return padded(signals := self.each_input(images), max(map(len, signals)))

    def each_input(self, images: Any) -> Sequence[Signal]:
        require_examples((len(signals := self._signals_in(images)),))
        return signals

    def validation_interval(self, steps: int, steps_per_epoch: int, fewest: int) -> int:
        is_tiny = steps_per_epoch < fewest
        return round_up(max(fewest, is_tiny * divide_up(steps, _MOST_VALIDATIONS)), steps_per_epoch)

    def example_shapes(self, split: Split) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        signal = jax.ShapeDtypeStruct(self.preprocessing.shape, np.float32)
        return signal, super().example_shapes(split)[1]

    def held_bytes(self, split: Split) -> float:
        """If some are too long, each epoch has other parts of them."""
        is_cut = self.preprocessing.lengths[-1] > self._length
        return math.inf if is_cut else super().held_bytes(split)

    def held(self, split: Split) -> Split:
        signals = padded(list(split.images.each()), self._length)
        return dataclasses.replace(split, images=Rows.of(signals))

    def batches(self, split: Split) -> BatchReader:
        signals = cast(Ragged, split.images)

        def part_of(number: int, seed: Sequence[int]) -> Signal:
            spare = signals.shapes[number, 0] - self._length
            start = np.random.RandomState(seed).randint(spare + 1) if spare > 0 else 0
            return signals.read(number, [slice(start, start + self._length)])

        def read(numbers: np.ndarray, seeds: Sequence[Sequence[int]]) -> Batch:
            return padded(list(map(part_of, numbers, seeds)), self._length), split.labels[numbers]

        return read

    def answers(self, scorer: Scorer, split: Split) -> Iterator[Scores]:
        yield self._scores(scorer, cast(Ragged, split.images))

    def scores_of_arrays(self, scorer: Scorer, images: Any) -> Scores:
        if not (signals := self._signals_in(images)):
            return scorer.scores(np.zeros((0, *self.preprocessing.shape), np.float32))
        return self._scores_of_each(scorer, signals)

    @property
    def _length(self) -> int:
        return self.preprocessing.shape[0]

    @property
    def _channels(self) -> int:
        return self.preprocessing.shape[-1]

    def _scores_of_each(self, scorer: Scorer, pixels: Sequence[np.ndarray]) -> Scores:
        self._warn_of_strangers(pixels)
        return self._scores(scorer, Ragged.listed(pixels))

    def _scores(self, scorer: Scorer, signals: Ragged) -> Scores:
        """Longer ones are padded to twice the usual length, or four times, and so on."""
        doublings = np.ceil(np.log2(signals.shapes[:, 0] / self._length)).clip(0).astype(int)

        def of_those_with(count: int) -> Iterator[Scores]:
            numbers, size = np.flatnonzero(doublings == count), max(scorer.batch_size >> count, 1)
            length, parts = self._length << count, divide_up(len(numbers), size)
            rows = Rows.of(numbers).map(
                lambda x: padded([*map(signals.read, x)], length, self._channels)
            )
            for part in np.array_split(np.arange(len(numbers)), parts if count else 1):
                yield scorer.scores(rows.take(part))

        scores = [x for count in np.unique(doublings).tolist() for x in of_those_with(count)]
        return np.concatenate(scores)[doublings.argsort(kind="stable").argsort()]

    def _signals_in(self, given: Any) -> list[Signal]:
        """One signal, an array of them, or a list of any lengths."""
        each: Any = each_signal(given)
        shapes = {np.shape(x) for x in each[:2]}
        is_one = (
            shapes == {()}
            or (shapes == {(self._channels,)})
            or (self._channels > 1 and {*map(len, shapes)} == {1})
        )
        signals = []
        for number, samples in enumerate([each] if is_one else each):
            signals.append(as_signal(samples, name := f"signals[{number}]", self._channels))
            self.preprocessing.check(signals[-1][None], name, any_size=True)
        return signals

    def _warn_of_strangers(self, signals: Iterable[Signal]) -> None:
        """Of each kind once, since a command predicts a batch at a time."""
        (shortest, longest), (low, high) = (
            self.preprocessing.lengths,
            self.preprocessing.value_range,
        )
        lengths, spans = np.array([(len(x), np.ptp(x)) for x in signals]).T
        doubts = set()
        if shortest == longest and (lengths != longest).any():
            doubts.add(
                f"The model knows signals of {longest:,} samples only, and some here differ."
            )
        if 0 < spans.max() < (high - low) / _FAR_FAINTER:
            doubts.add("Some signals are far fainter than those of training. Check their units.")
        for doubt in sorted(doubts - self._said):
            log.warning(doubt)
        self._said.update(doubts)

    @functools.cached_property
    def _said(self) -> set[str]:
        return set()


def padded(
    signals: Sequence[Signal], length: int, channels: int = 0
) -> Float[np.ndarray, "count length channels"]:
    batch = np.full((len(signals), length, channels or signals[0].shape[1]), np.nan, np.float32)
    for row, signal in zip(batch, signals, strict=True):
        row[: len(signal)] = signal
    return batch
