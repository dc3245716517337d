"""A run's folder: what it holds, and whose it is."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from capsjax.data.images import Preprocessing
from capsjax.errors import InputError
from capsjax.files import replacing
from capsjax.training.config import complete, flatten

FORMAT_VERSION = 1

# These may change when a run resumes, since they only say where it runs and how often it writes.
_FREE_KEYS = ("checkpoint_every_steps", "log_every_steps", "dtype", "data.source")


@dataclasses.dataclass(frozen=True)
class Description:
    """What `config.json` holds: all that it takes to rebuild the model, except its weights."""

    config: ConfigDict
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    data_fingerprint: str

    def difference(self, other: "Description") -> str | None:
        """How this run differs from another, if it does."""
        ours, theirs = flatten(self.config), flatten(other.config)
        for key, value in ours.items():
            if key not in _FREE_KEYS and value != theirs.get(key):
                return f"its {key} is {value!r}, not {theirs.get(key)!r}"
        if (self.data_fingerprint, self.class_names) != (other.data_fingerprint, other.class_names):
            return f"it has other data, from {self.config.data.source}"
        return None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.metrics = path / "metrics.jsonl"
        self._description = path / "config.json"
        self._result = path / "result.json"

    def description(self) -> Description:
        if not self._description.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.json.")
        try:
            saved = json.loads(self._description.read_bytes())
            if (version := saved.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format {version}, and this capsjax reads up to "
                    f"{FORMAT_VERSION}. Upgrade capsjax."
                )
            class_names, fingerprint = saved.pop("class_names"), saved.pop("data_fingerprint")
            preprocessing = Preprocessing(**saved.pop("preprocessing"))
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{self._description} is damaged, or not written by capsjax. Use another folder."
            ) from None
        return Description(complete(saved), tuple(class_names), preprocessing, fingerprint)

    @contextlib.contextmanager
    def claim(self, run: Description) -> Iterator[None]:
        """Holds the folder for this run, unless it belongs to another."""
        self._refuse_another(run)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is training in {self.path}. Stop it, or choose another --workdir."
            ) from None
        with lock:
            self._refuse_another(run)
            record = {"format_version": FORMAT_VERSION, **run.config.to_dict()}
            record["class_names"] = run.class_names
            record["preprocessing"] = dataclasses.asdict(run.preprocessing)
            record["data_fingerprint"] = run.data_fingerprint
            _write_json(self._description, record)
            yield

    def result(self) -> dict[str, Any] | None:
        return json.loads(self._result.read_bytes()) if self._result.exists() else None

    def write_result(self, result: dict[str, Any]) -> None:
        _write_json(self._result, result)

    def _refuse_another(self, run: Description) -> None:
        if self._description.exists():
            difference = self.description().difference(run)
        else:
            taken = [
                path for path in (self.checkpoints, self.metrics, self._result) if path.exists()
            ]
            difference = f"it has {taken[0].name} and no config.json" if taken else None
        if difference:
            raise InputError(
                f"{self.path} holds a different run: {difference}. Choose another --workdir."
            )


def _write_json(path: Path, record: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")
