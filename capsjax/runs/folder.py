"""A run's folder: what it holds, and whose it is."""

import contextlib
import filecmp
import functools
import json
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import filelock
import numpy as np

from capsjax import devices
from capsjax.data.split.membership import SPLITS, Record
from capsjax.data.split.seen import Seen
from capsjax.errors import InputError
from capsjax.files import write_json, write_text
from capsjax.messages import log
from capsjax.outputs import write_table
from capsjax.runs.array_file import DAMAGE, read_arrays, write_arrays
from capsjax.runs.description import Description
from capsjax.settings.keys import Settings
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.evaluation import Evaluation
from capsjax.tasks.task import Task

if TYPE_CHECKING:
    from capsjax.runs.checkpoints import Checkpoints

_IN_EVERY_RESULT = {"test_count", "best_step"}


class Started(NamedTuple):
    """What a started run knows. A cross-validation has the record and body of its first fold."""

    description: Description
    record: Record | None = None
    body: Path | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metrics = path / "metrics.jsonl"
        self.body = path / "backbone.safetensors"
        self._evaluation = path / "test_scores.npz"
        self._description = path / "config.json"
        self._forms = path / "routing_forms.json"
        self._record = path / "image_digests.npz"
        self._seen = path / "seen.npz"
        self._result = path / "result.json"

    @functools.cached_property
    def checkpoints(self) -> "Checkpoints":
        from capsjax.runs.checkpoints import Checkpoints  # Orbax is slow to import.

        return Checkpoints(self.path / "checkpoints")

    def fold(self, number: int) -> "RunFolder":
        return RunFolder(self.path / f"fold{number}")

    def members(self, settings: Settings) -> list["RunFolder"]:
        """Those that hold the weights: the folds', or else this one."""
        return [self.fold(number) for number in settings.data.fold_numbers] or [self]

    def description(self) -> Description | None:
        try:
            return Description.from_json(self._description.read_bytes(), self._description)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def started(self) -> Started | None:
        """From the folder of host 0, which alone keeps one. All hosts must ask together."""
        run = self.description() if devices.is_leader() else None
        if not (text := devices.text_from_leader(run.to_json() if run else "")):
            return None
        run = run or Description.from_json(text, "The run of host 0")
        first = self.members(run.settings)[0]
        record = first.record() if devices.is_leader() else None
        if devices.hosts() > 1:
            lists = {name: x.ravel().tolist() for name, x in (record or {}).items()}
            kinds, lists = json.loads(
                devices.text_from_leader(json.dumps([record and record["test"].shape[1], lists]))
            )
            record = {
                x: np.array(lists[x], np.uint64).reshape(-1, kinds) for x in SPLITS if x in lists
            }
        return Started(run, record or None, first.body)

    def record(self) -> Record | None:
        """The digests of the run's images. A run of format 1 has none."""
        try:
            arrays = read_arrays(self._record)
            return {name: arrays[name] for name in {"test", *arrays}}
        except FileNotFoundError:
            return None
        except DAMAGE:
            log.warning(f"{self._record} is damaged, so it is passed over.")
            return None

    def seen(self) -> Seen | None:
        """What the run and its parent have seen. Formats before 7 have only the record."""
        with contextlib.suppress(FileNotFoundError, TypeError, *DAMAGE):
            return Seen(**read_arrays(self._seen))
        return None

    def write_record(self, record: Record) -> None:
        write_arrays(self._record, record)

    def write_seen(self, seen: Seen) -> None:
        write_arrays(self._seen, seen._asdict())

    def forms(self) -> dict[str, str]:
        """The form that each routed layer has had on an accelerator."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return dict(json.loads(self._forms.read_bytes()))
        return {}

    def write_forms(self, forms: dict[str, str]) -> None:
        write_json(self._forms, forms)

    def evaluation(self, task: Task) -> Evaluation | None:
        """That of the test cases, if the run has finished and it is whole."""
        with contextlib.suppress(FileNotFoundError, TypeError, *DAMAGE):
            return task.evaluation.from_arrays(task, read_arrays(self._evaluation))
        return None

    def write_evaluation(self, run: Description, evaluation: Evaluation) -> None:
        write_arrays(self._evaluation, evaluation.arrays(), compressed=True)
        if path := self._listing(run):
            write_table(path, *evaluation.without_copies.listing())

    def calibration(self, step: int) -> Calibration:
        """That of the checkpoint of this step, which is unfitted unless the run ended with it."""
        result = self.result() or {}
        if result.get("best_step") != step or not result.get("calibration"):
            return Calibration()
        try:
            return Calibration.of_numbers(Calibration(**result["calibration"]).numbers)
        except (TypeError, ValueError):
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
            ours += [self._evaluation, self._forms, self._seen, *filter(None, [self._listing(run)])]
            taken = [path for path in ours if path.exists()]
            difference = f"it has {taken[0].name} and no config.json" if taken else None
            cure = ""
        if difference:
            raise InputError(
                f"{self.path} holds a different run: {difference}. Choose another --workdir{cure}."
            )

    def _listing(self, run: Description) -> Path | None:
        name = run.task.listing_name(of_folds=bool(run.settings.data.fold_numbers))
        return self.path / name if name else None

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
