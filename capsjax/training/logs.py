"""Writing a run's rows, to `metrics.jsonl` and for TensorBoard."""

import collections
import json
import os
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from capsjax.files import write_text
from capsjax.runs.history import Row, read_rows


class Recent:
    """The last few steps. Every row averages as many, however soon it follows the row before."""

    def __init__(self, count: int, steps: Iterable[Sequence[float]] = ()) -> None:
        self.steps = collections.deque(steps, count)  # The loss and the measure of each.
        self._seconds = collections.deque[float](maxlen=count)
        self._has_a_stand_in = False

    def add(self, loss: float, measure: float, seconds: float, compiled: bool) -> None:
        """The time of a step that had to be `compiled` stands in only until there is another."""
        self.steps.append((loss, measure))
        if self._has_a_stand_in:
            self._seconds.clear()
        self._has_a_stand_in = compiled and not self._seconds
        if self._has_a_stand_in or not compiled:
            self._seconds.append(seconds)

    def means(self, batch_size: int, measure_name: str) -> Row:
        loss, measure = map(statistics.fmean, zip(*self.steps, strict=True))
        speed = batch_size / statistics.fmean(self._seconds)
        return {"loss": loss, measure_name: measure, "images_per_second": speed}


class MetricsLog:
    """Rows after `start` are dropped, since a resumed run writes them again."""

    def __init__(self, path: Path, start: int) -> None:
        self._path = path
        self.rows = [row for row in read_rows(path) if row["step"] <= start]
        write_text(path, "".join(json.dumps(row) + "\n" for row in self.rows))
        # The usual SummaryWriter writes in a thread, which a full disk kills and then waits for.
        # Given as an absolute path, a folder's name is never taken for a cloud address.
        self._board = EventsWriter(str(path.resolve().with_name("events")), f".{os.getpid()}")
        self._record(start + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, row: Row) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self.rows.append(row)
        for name in row.keys() - {"step"}:
            self._record(row["step"], summary=scalar(name, row[name]))
        self._board.flush()

    def close(self) -> None:
        self._board.close()

    def _record(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
