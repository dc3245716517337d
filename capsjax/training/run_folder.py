"""A run's folder: what it holds, and whose it is."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from capsjax.errors import InputError
from capsjax.files import write_json, write_text
from capsjax.training.checkpoints import Checkpoints
from capsjax.training.description import Description


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.metrics = path / "metrics.jsonl"
        self._description = path / "config.json"
        self._result = path / "result.json"

    def description(self) -> Description | None:
        if not self._description.is_file():
            return None
        return Description.from_json(self._description.read_bytes(), self._description)

    @contextlib.contextmanager
    def claim(self, run: Description) -> Iterator[None]:
        """Holds the folder for this run, unless it belongs to another."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is training in {self.path}. Stop it, or choose another --workdir."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write in {self.path}: {error.strerror}. Choose another --workdir."
            ) from None
        with lock:
            self.refuse_another(run)
            write_text(self._description, run.to_json() + "\n")
            yield

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished. A damaged result is worked out again."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return json.loads(self._result.read_bytes())
        return None

    def write_result(self, result: dict[str, Any]) -> None:
        write_json(self._result, result)

    def refuse_another(self, run: Description) -> None:
        if saved := self.description():
            difference = saved.difference(run)
            cure = ", or give capsjax train only that flag to carry on with the run that is there"
        else:
            ours = (self.path / "checkpoints", self.metrics, self._result)
            taken = [path for path in ours if path.exists()]
            difference = f"it has {taken[0].name} and no config.json" if taken else None
            cure = ""
        if difference:
            raise InputError(
                f"{self.path} holds a different run: {difference}. Choose another --workdir{cure}."
            )
