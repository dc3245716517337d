"""Showing how training goes: a bar on a terminal, and plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

from capsjax.training.metrics import Row

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, start: int, steps: int, batch_size: int) -> None:
        self._steps, self._batch_size = steps, batch_size
        self._last_line = -float("inf")
        self._bar = tqdm(
            total=steps,
            initial=start,
            desc="compiling",
            bar_format="{percentage:3.0f}% |{bar}| {desc}",
            dynamic_ncols=True,
            file=sys.stdout,
            disable=None,
        )

    def show_step(self, row: Row) -> None:
        self._bar.set_description_str(self._describe(row), refresh=False)
        self._bar.update()

    def show_row(self, row: Row) -> None:
        line = self._describe(row)
        if "validation_accuracy" in row:
            line += f"  validation {row['validation_accuracy']:.2%}"
        elif not self._bar.disable or time.monotonic() - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line = time.monotonic()
        self._bar.write(line, sys.stdout)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()

    def _describe(self, row: Row) -> str:
        left = (self._steps - row["step"]) * self._batch_size / row["images_per_second"]
        return (
            f"step {row['step']}/{self._steps}  loss {row['loss']:.3f}  "
            f"accuracy {row['accuracy']:.1%}  {row['images_per_second']:,.0f} images/s  "
            f"{tqdm.format_interval(left)} left"
        )
