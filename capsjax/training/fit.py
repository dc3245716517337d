"""The loop over steps: logging, validating and saving, from wherever the last checkpoint is."""

import contextlib
import signal
import time
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PyTree

from capsjax.errors import TrainingError
from capsjax.training import devices
from capsjax.training.checkpoints import Best, Saved
from capsjax.training.health import Watchdog
from capsjax.training.metrics import MetricsLog, Recent, Row
from capsjax.training.plan import Plan
from capsjax.training.progress import Progress
from capsjax.training.run_folder import RunFolder
from capsjax.training.signals import HeldSignals
from capsjax.training.step import Metrics, State

# Validation ends an epoch, but not every one when epochs are only a few steps long.
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 50


class Fit:
    """Trains to the last step, starting from the newest whole checkpoint if there is one.

    Only the leader has a folder. It sends the other hosts what it reads there.
    """

    def __init__(self, plan: Plan, folder: RunFolder | None) -> None:
        self._plan, self._trainer, self._config = plan, plan.trainer, plan.trainer.config
        self._folder = folder
        self._watchdog, self._signals = Watchdog(self._config), HeldSignals()
        self._compiled = False
        resumed = folder.checkpoints.resume(self._trainer.state_shapes) if folder else None
        resuming = devices.on_any_host(bool(resumed))
        if resumed:
            state, saved = resumed
        else:
            state, saved = self._zeros() if resuming else plan.first_state(), Saved(0, Best(), {})
        self._best, self._recent = saved.best, Recent(self._config.log_every_steps, saved.recent)
        self._state: State = devices.replicate(devices.from_leader(state))
        self.step = int(self._state.step)

    def run(self, log: MetricsLog | None) -> None:
        steps, self._inputs = self._trainer.steps, self._plan.feed.inputs(self.step)
        progress = Progress(self.step, steps, self._config.batch_size)
        try:
            with self._signals, contextlib.closing(progress):
                while self.step < steps and not self._stretch(log, progress):
                    pass
            if progress.failure:
                raise progress.failure
        except TrainingError as error:
            kept = self._folder.checkpoints.steps[-1:] if self._folder else []
            notes = [f"The last good checkpoint, of step {step}, is kept." for step in kept]
            raise TrainingError("\n".join([str(error), *notes])) from None

    def chosen(self) -> tuple[Saved, PyTree]:
        """The checkpoint that stands for the run so far, and its variables on every device."""
        if self._folder and self._folder.checkpoints.steps:
            saved = self._folder.checkpoints.chosen()
        else:
            saved = Saved(self.step, self._best, {"variables": self._state.variables})
        return saved, devices.replicate(devices.from_leader(saved.arrays["variables"]))

    def _zeros(self) -> State:
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._trainer.state_shapes)

    def _stretch(self, log: MetricsLog | None, progress: Progress) -> bool:
        """Trains until the next thing is due, and does it. Returns whether to stop."""
        config, held_out = self._config, self._plan.dataset.splits["validation"]
        if self.step == self._trainer.phase_steps:
            self._start_hard_phase()
        validation = self._next_validation()
        checkpoint = min(self._next_multiple(config.checkpoint_every_steps), self._trainer.steps)
        stop = min(validation, checkpoint, self._next_multiple(config.log_every_steps))
        row, candidate = self._train_until(stop, progress), None
        if self.step == validation and held_out:
            tally = self._plan.scorer.tally(self._state.variables, held_out)
            candidate = Best(self.step, tally.merit[1], tally.measures("validation"))
            row |= candidate.measures
        if log:
            log.write(row)
        progress.show_row(row)
        stopping = devices.on_any_host(bool(self._signals.caught or progress.failure))
        if not self._watchdog.suspicious or self.step == self._trainer.steps:
            if candidate and candidate.merit >= self._best.merit:
                self._best = candidate
            if stopping or self.step in (checkpoint, self._best.step):
                self._save()
                if stopping:
                    progress.say(f"Saved step {self.step}. The same command carries on from there.")
        if stopping and not progress.failure:
            self._signals.caught = self._signals.caught or signal.SIGTERM
        return stopping

    def _next_multiple(self, interval: int) -> int:
        return (self.step // interval + 1) * interval

    def _next_validation(self) -> int:
        epoch = self._trainer.steps_per_epoch
        interval = -(-_FEWEST_STEPS_BETWEEN_VALIDATIONS // epoch) * epoch
        ends = (self._trainer.phase_steps, self._trainer.steps)
        return min(self._next_multiple(interval), *(end for end in ends if end > self.step))

    def _train_until(self, stop: int, progress: Progress) -> Row:
        """Gives the row of the last step. Time spent compiling is left out of the speed."""
        before = time.perf_counter()
        for step, metrics in enumerate(self._steps_until(stop), self.step + 1):
            loss, accuracy, spread = map(float, metrics)
            self._watchdog.check_step(step, loss, spread)
            now = time.perf_counter()
            self._recent.add(loss, accuracy, now - before, compiled=not self._compiled)
            before, self._compiled = now, True
            row = {"step": step, "epoch": step / self._trainer.steps_per_epoch}
            row |= self._recent.means(self._config.batch_size)
            progress.show_step(row)
        return row

    def _steps_until(self, stop: int) -> Iterator[Metrics]:
        """Gives each step's metrics while the next step runs, so that the devices never wait."""
        pending = []
        while self.step < stop:
            whole, own = next(self._inputs)
            self._state, metrics = self._plan.feed.step(self._state, *whole, own=own)
            self.step += 1
            pending.append(metrics)
            if len(pending) > 1 or not self._compiled:
                yield pending.pop(0)
            if self._signals.caught and devices.hosts() == 1:  # Several must agree on a step.
                break
        yield from pending

    def _save(self) -> None:
        state = jax.tree.map(np.array, self._state)
        self._watchdog.check_state(self.step, state)
        if self._folder:
            self._folder.checkpoints.save(state, self._best, self._recent.steps)

    def _start_hard_phase(self) -> None:
        """Goes back to the best weights, with a new optimiser state and so a new schedule."""
        variables = (
            self.chosen()[1] if self._plan.dataset.splits["validation"] else self._state.variables
        )
        optimizer = self._trainer.optimizer.init(variables["params"])
        self._state = devices.replicate(State(self._state.step, variables, optimizer))
