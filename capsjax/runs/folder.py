"""A run's folder: what it holds, and whose it is."""

import contextlib
import filecmp
import functools
import io
import json
import shlex
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import numpy as np

from capsjax import devices
from capsjax.data.digests import Record
from capsjax.errors import InputError
from capsjax.files import replacing, write_json, write_text
from capsjax.messages import log
from capsjax.runs.description import Description
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.outcomes import Outcomes
from capsjax.tasks.task import Task

if TYPE_CHECKING:
    from capsjax.runs.checkpoints import Checkpoints

_IN_EVERY_RESULT = {"test_accuracy", "test_count", "best_step"}
_DAMAGE = (ValueError, KeyError, EOFError, zipfile.BadZipFile)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metrics = path / "metrics.jsonl"
        self.body = path / "backbone.safetensors"
        self.predictions = path / "predictions.csv"
        self.cases = path / "cases.csv"
        self._outcomes = path / "test_scores.npz"
        self._description = path / "config.json"
        self._forms = path / "routing_forms.json"
        self._record = path / "image_digests.npz"
        self._result = path / "result.json"

    @functools.cached_property
    def checkpoints(self) -> "Checkpoints":
        from capsjax.runs.checkpoints import Checkpoints  # Orbax is slow to import.

        return Checkpoints(self.path / "checkpoints")

    def fold(self, number: int) -> "RunFolder":
        return RunFolder(self.path / f"fold{number}")

    def description(self) -> Description | None:
        try:
            return Description.from_json(self._description.read_bytes(), self._description)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def leaders_description(self) -> Description | None:
        """That in the folder of host 0, which alone keeps one. All hosts must ask together."""
        run = self.description() if devices.is_leader() else None
        text = devices.text_from_leader(run.to_json() if run else "")
        return run or (Description.from_json(text, "The run of host 0") if text else None)

    def record(self) -> Record | None:
        """The digests of the run's images. A run of format 1 has none."""
        try:
            arrays = _read_arrays(self._record)
            return {name: arrays[name] for name in {"test", *arrays}}
        except FileNotFoundError:
            return None
        except _DAMAGE:
            log.warning(f"{self._record} is damaged, so it is passed over.")
            return None

    def write_record(self, record: Record) -> None:
        with replacing(self._record) as file:
            np.savez(file, **record)  # type: ignore[arg-type]

    def forms(self) -> dict[str, str]:
        """The form that each routed layer has had on an accelerator."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return dict(json.loads(self._forms.read_bytes()))
        return {}

    def write_forms(self, forms: dict[str, str]) -> None:
        write_json(self._forms, forms)

    def outcomes(self, task: Task) -> Outcomes | None:
        """Those of the test images, if a classifier has finished and they are whole."""
        with contextlib.suppress(FileNotFoundError, TypeError, *_DAMAGE):
            return Outcomes(task, **_read_arrays(self._outcomes))
        return None

    def write_outcomes(self, outcomes: Outcomes) -> None:
        with replacing(self._outcomes) as file:
            np.savez(file, **outcomes.arrays())  # type: ignore[arg-type]

    def calibration(self, step: int) -> Calibration:
        """That of the checkpoint of this step, which is unfitted unless the run ended with it."""
        result = self.result() or {}
        if result.get("best_step") != step or not result.get("calibration"):
            return Calibration()
        try:
            return Calibration(**{key: x + 0 for key, x in result["calibration"].items()})
        except (TypeError, AttributeError):
            log.warning(f"The calibration in {self._result} is damaged, so it is passed over.")
            return Calibration()

    def share_body_with(self, other: "RunFolder") -> None:
        """A hard link keeps both runs whole, and a frozen body on the disk only once."""
        with contextlib.suppress(OSError):  # There is none, or the disk has no links.
            if not self.body.samefile(other.body) and filecmp.cmp(self.body, other.body, False):
                (link := self.path / ".body.partial").hardlink_to(other.body)
                link.replace(self.body)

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
            self._require_renaming()
            write_text(self._description, run.to_json() + "\n")
            yield

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished. A damaged result is worked out again."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            result = json.loads(self._result.read_bytes())
            if isinstance(result, dict) and result.keys() >= _IN_EVERY_RESULT:
                return result
        return None

    def write_result(self, result: dict[str, Any]) -> None:
        write_json(self._result, result)

    def refuse_another(self, run: Description) -> None:
        if saved := self.description():
            difference = saved.difference(run)
            cure = ", or give capsjax train only that flag to carry on with the run that is there"
            if difference and difference.startswith(("its epochs", "its steps")) and self.result():
                cure = f". To train this run for longer, pass --init={shlex.quote(str(self.path))}"
        else:
            ours = [self.path / "checkpoints", self.metrics, self.body, self._record, self._result]
            ours += [self._outcomes, self.predictions] if run.is_ensemble else [self._outcomes]
            ours += [self._forms]
            ours += [self.cases] if run.task.is_patched else []
            taken = [path for path in ours if path.exists()]
            difference = f"it has {taken[0].name} and no config.json" if taken else None
            cure = ""
        if difference:
            raise InputError(
                f"{self.path} holds a different run: {difference}. Choose another --workdir{cure}."
            )

    def _require_renaming(self) -> None:
        """A checkpoint is finished by renaming its folder, which a mounted bucket may not allow."""
        with tempfile.TemporaryDirectory(prefix=".trial-", dir=self.path) as trial:
            (before := Path(trial, "before")).mkdir()
            (before / "file").touch()
            try:
                before.rename(Path(trial, "after"))
            except OSError as error:
                raise InputError(
                    f"Folders cannot be renamed in {self.path} ({error.strerror}), and checkpoints "
                    "need that. Choose another --workdir, or mount a bucket with gcsfuse "
                    "--rename-dir-limit=1000."
                ) from None


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as arrays:
        return dict(arrays)
