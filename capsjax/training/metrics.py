"""A run's metrics, in `metrics.jsonl` and for TensorBoard."""

import json
import statistics
from typing import Any

from tensorboardX import SummaryWriter

from capsjax.files import replacing
from capsjax.training.run_folder import RunFolder

Row = dict[str, Any]


class MetricsLog:
    """Rows after `start` are dropped, since a resumed run writes them again."""

    def __init__(self, folder: RunFolder, start: int) -> None:
        self._path = folder.metrics
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        lines = [line for line in lines if line.endswith(b"\n") and line.strip()]
        lines = [line for line in lines if json.loads(line)["step"] <= start]
        with replacing(self._path) as file:
            file.writelines(lines)
        self._speeds = [json.loads(line)["images_per_second"] for line in lines]
        # Given as an absolute path, a folder's name is never taken for a cloud address.
        self._board = SummaryWriter(str(folder.path.resolve()), purge_step=start + 1)

    @property
    def images_per_second(self) -> float:
        return statistics.median(self._speeds)

    def write(self, row: Row) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._speeds.append(row["images_per_second"])
        for name, value in row.items():
            if name != "step":
                self._board.add_scalar(name, value, row["step"])

    def close(self) -> None:
        self._board.close()
