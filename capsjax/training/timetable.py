"""How long a run is, and at which steps it logs, validates and saves."""

import dataclasses
import math

from capsjax.errors import InputError
from capsjax.ops.counting import divide_up, round_up
from capsjax.settings.keys import Settings
from capsjax.settings.values import LARGEST_COUNT
from capsjax.views.view import View

_FEWEST_STEPS_BETWEEN_VALIDATIONS = 50


@dataclasses.dataclass(frozen=True)
class Timetable:
    settings: Settings
    steps_per_epoch: int
    view: View

    @property
    def steps(self) -> int:
        if self.settings.steps:
            return self.settings.steps
        if (steps := self.settings.epochs * self.steps_per_epoch) > LARGEST_COUNT:
            raise InputError(
                f"{self.settings.epochs:g} epochs are over the limit of {LARGEST_COUNT:,} steps."
            )
        return max(math.ceil(steps), self.settings.min_steps)

    @property
    def phase_steps(self) -> int:
        """The steps before the hard phase, which is the second half of a run that has one."""
        return divide_up(self.steps, 2) if self.settings.loss.hard_phase else self.steps

    def validates_at(self, step: int) -> bool:
        return step % self._validation_interval == 0 or step in (self.phase_steps, self.steps)

    def is_past_patience(self, improved_at: int, step: int) -> bool:
        return step - improved_at >= self.settings.patience * self._validation_interval

    def saves_between(self, before: int, step: int) -> bool:
        """Whether a checkpoint falls due after one step, and by another."""
        due = round_up(before + 1, self.settings.checkpoint_every_steps)
        return min(due, self.steps) <= step

    def joins_steps(self, step: int, count: int) -> bool:
        """Whether the next `count` steps are made in one call.

        Such a call rounds otherwise than single steps do. So the answer must not depend on where a
        run has resumed, or on how often it logs and saves, which may change when it does.
        """
        return step % count == 0 and step + count <= self._next_validation(step)

    def stops_at(self, step: int) -> bool:
        return self.next_stop(step - 1) == step

    def next_stop(self, step: int) -> int:
        """The first step after this one at which anything is due."""
        intervals = self.settings.checkpoint_every_steps, self.settings.log_every_steps
        return min(self._next_validation(step), *(round_up(step + 1, x) for x in intervals))

    def _next_validation(self, step: int) -> int:
        stops = round_up(step + 1, self._validation_interval), self.phase_steps, self.steps
        return min(stop for stop in stops if stop > step)

    @property
    def _validation_interval(self) -> int:
        fewest = _FEWEST_STEPS_BETWEEN_VALIDATIONS
        return self.view.validation_interval(self.steps, self.steps_per_epoch, fewest)
