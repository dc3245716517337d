"""The loop over steps: logging, validating and saving, from wherever the last checkpoint is."""

import contextlib
import functools
import statistics
import time
from collections.abc import Iterator

import jax
import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.training import devices
from capsjax.training.checkpoints import Checkpoints
from capsjax.training.evaluation import Scorer
from capsjax.training.health import Watchdog
from capsjax.training.metrics import MetricsLog, Row
from capsjax.training.progress import Progress
from capsjax.training.step import Metrics, State, Trainer

# Validation ends an epoch, but not every one when epochs are only a few steps long.
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 50


class Fit:
    """Trains to the last step, starting from the newest checkpoint if there is one."""

    def __init__(
        self, trainer: Trainer, dataset: Dataset, scorer: Scorer, checkpoints: Checkpoints
    ) -> None:
        self._trainer, self._scorer, self._checkpoints = trainer, scorer, checkpoints
        self._config = trainer.config
        self._validation = dataset.splits["validation"]
        self._data = devices.replicate(tuple(dataset.splits["train"]))
        self._step_once = devices.on_all(trainer.step, donate_first=True)
        self._order_in = functools.lru_cache(maxsize=1)(devices.on_all(trainer.shuffle))
        self._watchdog = Watchdog(trainer.config)
        self._best = checkpoints.best()
        self._step = checkpoints.newest or 0
        self._compiled = False
        if self._step:
            like = jax.eval_shape(trainer.initial_state)
            self._state: State = devices.replicate(checkpoints.restore(self._step, like))
        else:
            self._state = devices.on_all(trainer.initial_state)()

    def run(self, log: MetricsLog) -> None:
        config, steps = self._config, self._trainer.steps
        with contextlib.closing(Progress(self._step, steps, config.batch_size)) as progress:
            while self._step < steps:
                if self._step == self._trainer.phase_steps:
                    self._start_hard_phase()
                validation = self._next_validation()
                checkpoint = min(self._next_multiple(config.checkpoint_every_steps), steps)
                stop = min(validation, checkpoint, self._next_multiple(config.log_every_steps))
                row = self._train_until(stop, progress)
                if stop == validation and len(self._validation.labels):
                    tally = self._scorer.tally(self._state.variables, self._validation)
                    row["validation_accuracy"] = tally.accuracy
                log.write(row)
                progress.show_row(row)
                self._save_if_due(row.get("validation_accuracy"), due=stop == checkpoint)

    def _next_multiple(self, interval: int) -> int:
        return (self._step // interval + 1) * interval

    def _next_validation(self) -> int:
        epoch = self._trainer.steps_per_epoch
        interval = -(-_FEWEST_STEPS_BETWEEN_VALIDATIONS // epoch) * epoch
        ends = (self._trainer.phase_steps, self._trainer.steps)
        return min(self._next_multiple(interval), *(end for end in ends if end > self._step))

    def _train_until(self, stop: int, progress: Progress) -> Row:
        """The means over these steps. Time spent compiling is left out of the speed."""
        started, timed, results = time.perf_counter(), 0, []
        for step, metrics in enumerate(self._steps_until(stop), self._step + 1):
            loss, accuracy, spread = map(float, metrics)
            self._watchdog.check_step(step, loss, spread)
            results.append((loss, accuracy))
            timed += 1
            speed = timed * self._config.batch_size / (time.perf_counter() - started)
            if not self._compiled:
                started, timed, self._compiled = time.perf_counter(), 0, True
            row = {"step": step, "epoch": step / self._trainer.steps_per_epoch}
            row["loss"], row["accuracy"] = map(statistics.fmean, zip(*results, strict=True))
            row["images_per_second"] = speed
            progress.show_step(row)
        return row

    def _steps_until(self, stop: int) -> Iterator[Metrics]:
        """Gives each step's metrics while the next step runs, so that the devices never wait."""
        pending = []
        while self._step < stop:
            order = self._order_in(self._step // self._trainer.steps_per_epoch)
            self._state, metrics = self._step_once(self._state, self._data, order)
            self._step += 1
            pending.append(metrics)
            if len(pending) > 1 or not self._compiled:
                yield pending.pop(0)
        yield from pending

    def _save_if_due(self, validation_accuracy: float | None, due: bool) -> None:
        if self._watchdog.suspicious and self._step < self._trainer.steps:
            return
        if validation_accuracy is not None:
            self._best = self._best.after(self._step, validation_accuracy)
        if due or self._best.step == self._step:
            state = jax.tree.map(np.array, self._state)
            self._watchdog.check_state(self._step, state)
            self._checkpoints.save(state, self._best)

    def _start_hard_phase(self) -> None:
        """Goes back to the best weights, with a new optimiser state and so a new schedule."""
        variables = self._state.variables
        if self._best.step:
            variables = self._checkpoints.restore_variables(self._best.step)
        optimizer = self._trainer.optimizer.init(variables["params"])
        self._state = devices.replicate(State(self._state.step, variables, optimizer))
