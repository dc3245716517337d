"""Showing how training goes: a bar on a terminal, and plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

from capsjax import devices
from capsjax.data.kinds import KINDS
from capsjax.messages import hides_bars
from capsjax.runs.history import Row
from capsjax.training.step import Trainer

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """If the output closes, that is kept as `failure`, so that the run can save before it stops."""

    def __init__(self, trainer: Trainer, start: int) -> None:
        self.failure: OSError | None = None
        self._steps, self._batch_size = trainer.timetable.steps, trainer.settings.batch_size
        self._task, self._cases = trainer.task, KINDS[trainer.preprocessing.axes].cases
        self._last_line = -float("inf")
        self._bar = tqdm(
            total=self._steps,
            initial=start,
            desc="compiling",
            bar_format="{percentage:3.0f}% |{bar}| {desc}",
            dynamic_ncols=True,
            file=sys.stdout,
            disable=hides_bars() if devices.is_leader() else True,
        )

    def show_step(self, row: Row) -> None:
        self._bar.set_description_str(self._describe(row), refresh=False)
        self._bar.update()

    def show_row(self, row: Row) -> None:
        line = self._describe(row)
        if f"validation_{self._task.step_measure}" in row:
            line += f"  validation {self._task.describe(row, 'validation')}"
        elif not self._bar.disable or time.monotonic() - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line = time.monotonic()
        self.say(line)

    def say(self, text: str) -> None:
        try:
            devices.say(text)
        except OSError as error:
            self.failure = error

    def close(self) -> None:
        self._bar.close()

    def _describe(self, row: Row) -> str:
        left = (self._steps - row["step"]) * self._batch_size / row["images_per_second"]
        measure = self._task.describe_step(row[self._task.step_measure])
        return (
            f"step {row['step']}/{self._steps}  loss {row['loss']:.3f}  "
            f"{measure}  {row['images_per_second']:,.0f} {self._cases}/s  "
            f"{tqdm.format_interval(left)} left"
        )
