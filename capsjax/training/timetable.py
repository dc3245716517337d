"""How long a run is, and at which steps it logs, validates and saves."""

import dataclasses
import math

from capsjax.errors import InputError
from capsjax.ops.counting import divide_up, round_up
from capsjax.settings.keys import Settings
from capsjax.settings.values import LARGEST_COUNT

# Validation ends an epoch, but not every one when epochs are only a few steps long.
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 50
_VALIDATIONS_OF_PATCHES = 10


@dataclasses.dataclass(frozen=True)
class Timetable:
    settings: Settings
    steps_per_epoch: int
    is_of_patches: bool = False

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

    def saves_at(self, step: int) -> bool:
        return step % self.settings.checkpoint_every_steps == 0 or step == self.steps

    def next_stop(self, step: int) -> int:
        """The first step after this one at which anything is due."""
        intervals = (
            self._validation_interval,
            self.settings.checkpoint_every_steps,
            self.settings.log_every_steps,
        )
        stops = [round_up(step + 1, interval) for interval in intervals]
        return min(stop for stop in (*stops, self.phase_steps, self.steps) if stop > step)

    @property
    def _validation_interval(self) -> int:
        if self.is_of_patches:  # An epoch of them may be a few steps, or longer than the run.
            return max(
                divide_up(self.steps, _VALIDATIONS_OF_PATCHES), _FEWEST_STEPS_BETWEEN_VALIDATIONS
            )
        return round_up(_FEWEST_STEPS_BETWEEN_VALIDATIONS, self.steps_per_epoch)
