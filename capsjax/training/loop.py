"""The loop over steps: logging, validating and saving, from wherever the last checkpoint is."""

import contextlib
import itertools
import math
import signal
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from capsjax import devices
from capsjax.errors import TrainingError
from capsjax.messages import waiting
from capsjax.runs.folder import RunFolder
from capsjax.runs.history import Row
from capsjax.runs.state import Best, Saved, State
from capsjax.signals import HeldSignals
from capsjax.tasks.calibration import Calibration
from capsjax.training import loss_scale
from capsjax.training.logs import MetricsLog, Recent
from capsjax.training.plan import Plan
from capsjax.training.progress import Progress
from capsjax.training.step import Metrics
from capsjax.training.watchdog import Watchdog


class Loop:
    """Trains to the last step, starting from the newest whole checkpoint if there is one.

    Only the leader has a folder. It sends the other hosts what it reads there.
    """

    def __init__(self, plan: Plan, folder: RunFolder | None) -> None:
        self._plan, self._folder = plan, folder
        self._timetable, self._validation = plan.trainer.timetable, plan.data.validation
        self._watchdog, self._signals = Watchdog(plan.settings), HeldSignals()
        self._compiled: set[int] = set()  # The programs that have run, by their number of steps.
        with waiting("Compiling the first weights"):
            state, saved = self._starting_point()
        self._best, self._recent = saved.best, Recent(plan.settings.log_every_steps, saved.recent)
        self._state: State = devices.replicate(devices.from_leader(state))
        self.step = int(self._state.step)
        self._inputs = plan.feed.inputs(self.step)

    def run(self, log: MetricsLog | None) -> None:
        progress = Progress(self._plan.trainer, self.step)
        try:
            with self._signals, contextlib.closing(progress):
                self._run_until_stopped(log, progress)
        except TrainingError as error:
            kept = self._folder.checkpoints.steps[-1:] if self._folder else []
            notes = [f"The last good checkpoint, of step {step}, is kept." for step in kept]
            raise TrainingError("\n".join([str(error), *notes])) from None
        if progress.failure:
            raise progress.failure

    def chosen(self) -> tuple[Saved, PyTree]:
        """The checkpoint that stands for the run so far, and its variables on every device."""
        if self._folder and self._folder.checkpoints.steps:
            saved = self._folder.checkpoints.chosen()
        else:
            saved = Saved(self.step, self._best, {"variables": self._state.variables})
        return saved, devices.replicate(devices.from_leader(saved.arrays["variables"]))

    def _starting_point(self) -> tuple[State, Saved]:
        shapes = self._plan.trainer.state_shapes
        resumed = self._folder.checkpoints.resume(shapes) if self._folder else None
        leader_resumes = devices.on_any_host(bool(resumed))
        if resumed:
            state, saved = resumed
            if self._plan.trainer.scales_the_loss:  # It may have been saved in another type.
                stored = saved.scale_exponent
                exponent = loss_scale.FIRST_EXPONENT if stored is None else stored
                state = state._replace(scale_exponent=jnp.float32(exponent))
            return state, saved
        if leader_resumes:  # Its arrays will take the place of these.
            state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        else:
            state = self._plan.first_state()
        return state, Saved(0, Best(), {})

    def _run_until_stopped(self, log: MetricsLog | None, progress: Progress) -> None:
        while self.step < self._timetable.steps and not self._has_lost_patience():
            if self.step == self._timetable.phase_steps:
                self._start_hard_phase()
            before = self.step
            with waiting("Training" if self._compiled else "Compiling", has_a_bar=True):
                rows = self._train_until(self._timetable.next_stop(before), progress)
            rows[-1] |= self._validate_if_due()
            for row in rows:
                if log:
                    log.write(row)
                progress.show_row(row)
            if devices.on_any_host(bool(self._signals.caught or progress.failure)):
                self._stop_early(progress)
                return
            is_due = (
                self._timetable.saves_between(before, self.step) or self._best.step == self.step
            )
            if (is_due or self._has_lost_patience()) and self._is_worth_keeping():
                self._save()

    def _has_lost_patience(self) -> bool:
        """After resuming, only the leader knows when validation last improved."""
        if not self._plan.settings.patience:
            return False
        is_over = self._timetable.is_past_patience(self._best.since, self.step)
        return devices.on_any_host(devices.is_leader() and self._best.step is not None and is_over)

    def _train_until(self, stop: int, progress: Progress) -> list[Row]:
        """Goes on to the end of the call that holds this step.

        Gives the rows that have fallen due on the way, and in any case that of the last step.
        """
        rows = []
        while True:
            for row in self._train_in(self._steps_in_next_call(), stop):
                progress.show_step(row)
                if self._timetable.stops_at(int(row["step"])):
                    rows.append(row)
            if self.step >= stop or self._is_interrupted():
                return rows if rows and rows[-1] is row else [*rows, row]

    def _train_in(self, at_once: int, stop: int) -> Iterator[Row]:
        """The row of each step, while calls make this many. Compiling is left out of the speed."""
        step, before = self.step, time.perf_counter()
        batch_size, measure_name = (
            self._plan.settings.batch_size,
            self._plan.dataset.task.step_measure,
        )
        started = self._start_steps(at_once, stop)
        # The call that compiles is waited for at once, so that its time is no other step's.
        compiling = itertools.islice(started, 0 if at_once in self._compiled else 1)
        for metrics in itertools.chain(compiling, devices.one_behind(started)):
            of_each_step = np.column_stack(jax.device_get(metrics)).tolist()
            for number, (loss, _, spread) in enumerate(of_each_step, step + 1):
                self._watchdog.check_step(number, loss, spread)
            now = time.perf_counter()
            for loss, measure, _ in of_each_step:
                step += 1
                seconds = (now - before) / at_once
                self._recent.add(loss, measure, seconds, compiled=at_once not in self._compiled)
                row = {"step": step, "epoch": step / self._timetable.steps_per_epoch}
                yield row | self._recent.means(batch_size, measure_name)
            before = now
            self._compiled.add(at_once)

    def _start_steps(self, at_once: int, stop: int) -> Iterator[Metrics]:
        start = self._plan.feed.step if at_once == 1 else self._plan.feed.steps
        while self.step < stop and self._steps_in_next_call() == at_once:
            (whole, own), *_ = itertools.islice(self._inputs, at_once)
            self._state, metrics = start(self._state, *whole, own=own)
            self.step += at_once
            yield metrics
            if self._is_interrupted():
                return

    def _steps_in_next_call(self) -> int:
        several = self._plan.feed.steps_at_once
        return several if self._timetable.joins_steps(self.step, several) else 1

    def _is_interrupted(self) -> bool:
        """Several hosts must agree on a step, and so carry on to the next row."""
        return bool(self._signals.caught) and devices.hosts() == 1

    def _validate_if_due(self) -> Row:
        """Gives the measures, and notes whether they are the best so far."""
        if not (self._validation and self._timetable.validates_at(self.step)):
            return {}
        with waiting("Validating", has_a_bar=True):
            answers = self._plan.answers(self._state.variables, self._validation)
            truth, task = self._validation.truth, self._plan.dataset.task
            evaluation = task.evaluate(answers, truth, Calibration(), quick=True)
        measures = {key: x for key, x in evaluation.measures("validation").items() if x is not None}
        if math.isnan(merit := evaluation.merit):
            return measures  # There is nothing to find, so the last checkpoint is used.
        # Equal scores can differ in their last digit, since each is a sum over the classes.
        is_a_tie = self._best.step is not None and math.isclose(merit, self._best.merit)
        is_the_best = self._best.step is None or is_a_tie or merit >= self._best.merit
        if is_the_best and self._is_worth_keeping():
            self._best = Best(
                self.step, merit, measures, self._best.since if is_a_tie else self.step
            )
        return measures

    def _is_worth_keeping(self) -> bool:
        """Weights that may have collapsed must not push out good ones, until the run ends."""
        return not self._watchdog.suspicious or self.step == self._timetable.steps

    def _stop_early(self, progress: Progress) -> None:
        if self._is_worth_keeping():
            self._save()
            progress.say(f"Saved step {self.step}. The same command carries on from there.")
        if not (self._signals.caught or progress.failure):  # It was another host's signal.
            self._signals.caught = signal.SIGTERM

    def _save(self) -> None:
        state = jax.tree.map(np.array, self._state)
        self._watchdog.check_state(self.step, state)
        if self._folder:
            self._folder.checkpoints.save(state, self._best, self._recent.steps)

    def _start_hard_phase(self) -> None:
        """Goes back to the best weights, with a new optimiser state and so a new schedule."""
        variables = self.chosen()[1] if self._validation else self._state.variables
        self._state = devices.OnAll(self._plan.trainer.state_from)(self._state.step, variables)
