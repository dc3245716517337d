"""Showing how training goes: a bar on a terminal, and plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

from capsjax.training import devices
from capsjax.training.metrics import Row

_SECONDS_BETWEEN_LINES = 10


def say(text: str) -> None:
    """Prints above any bar, on one host."""
    if devices.is_leader():
        tqdm.write(text, sys.stdout)
        sys.stdout.flush()


def describe_measures(row: Row, split: str) -> str:
    """Such as "accuracy 91.20%, dice 0.83". A balanced accuracy that adds nothing is left out."""
    accuracy = f"{row[f'{split}_accuracy']:.2%}"
    texts = [f"accuracy {accuracy}"]
    for name, form in (("balanced_accuracy", ".2%"), ("macro_f1", ".3f"), ("dice", ".3f")):
        if (value := row.get(f"{split}_{name}")) is not None and format(value, form) != accuracy:
            texts.append(f"{name.replace('_', ' ')} {value:{form}}")
    return ", ".join(texts)


class Progress:
    """If the output closes, that is kept as `failure`, so that the run can save before it stops."""

    def __init__(self, start: int, steps: int, batch_size: int) -> None:
        self.failure: OSError | None = None
        self._steps, self._batch_size = steps, batch_size
        self._last_line = -float("inf")
        self._bar = tqdm(
            total=steps,
            initial=start,
            desc="compiling",
            bar_format="{percentage:3.0f}% |{bar}| {desc}",
            dynamic_ncols=True,
            file=sys.stdout,
            disable=None if devices.is_leader() else True,
        )

    def show_step(self, row: Row) -> None:
        self._bar.set_description_str(self._describe(row), refresh=False)
        self._bar.update()

    def show_row(self, row: Row) -> None:
        line = self._describe(row)
        if "validation_accuracy" in row:
            line += f"  validation {describe_measures(row, 'validation')}"
        elif not self._bar.disable or time.monotonic() - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line = time.monotonic()
        self.say(line)

    def say(self, text: str) -> None:
        try:
            say(text)
        except OSError as error:
            self.failure = error

    def close(self) -> None:
        self._bar.close()

    def _describe(self, row: Row) -> str:
        left = (self._steps - row["step"]) * self._batch_size / row["images_per_second"]
        return (
            f"step {row['step']}/{self._steps}  loss {row['loss']:.3f}  "
            f"accuracy {row['accuracy']:.1%}  {row['images_per_second']:,.0f} images/s  "
            f"{tqdm.format_interval(left)} left"
        )
