"""Orbax checkpoints: the newest two, and the one that validated best."""

import dataclasses
import errno
import hashlib
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from capsjax.errors import InputError
from capsjax.messages import log
from capsjax.runs.migrations import FORMAT_VERSION
from capsjax.runs.state import Best, Saved, State
from capsjax.runs.weights import require_like

_NO_PATH = 3  # Windows' code for a missing folder.
_PASSING_STATUSES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "PERMISSION_DENIED")


class CannotRead(OSError):
    """The disk has failed, and the checkpoint may well be whole."""


class Checkpoints:
    """Arrays pass through one host, which keeps a checkpoint free of the devices that wrote it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._last_best: int | None = None

    @property
    def steps(self) -> list[int]:
        try:  # Unlike `glob`, this does not take a folder that cannot be read for an empty one.
            return sorted(int(x.name) for x in self._folder.iterdir() if x.name.isdecimal())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def save(self, state: State, best: Best, recent: Sequence[Sequence[float]] = ()) -> None:
        step, arrays = int(state.step), {"variables": state.variables}
        arrays["optimizer"] = _by_path(state.optimizer)
        record = {"format_version": FORMAT_VERSION, "best": dataclasses.asdict(best)}
        record["recent"] = list(recent)
        if state.scale_exponent is not None:
            record["scale_exponent"] = float(state.scale_exponent)
        record["digests"] = {name: _digest(tree) for name, tree in arrays.items()}
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in arrays.items()}
        try:
            self._folder.mkdir(exist_ok=True)
            everything = ocp.args.Composite(record=ocp.args.JsonSave(record), **items)
            _checkpointer().save(self._folder / str(step), args=everything)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            self._remove_unfinished()  # Orbax's writers can outlast this; `resume` repeats it.
            raise OSError(
                f"Cannot write the checkpoint of step {step} in {self._folder}: "
                f"{str(error).partition(' [')[0] or error}"
            ) from None
        # The checkpoint before may have to stand in for this one, and then needs its own best.
        self._remove_old(but={best.step, self._last_best})
        self._last_best = best.step

    def resume(self, like: State) -> tuple[State, Saved] | None:
        """The newest whole checkpoint. Damaged ones are moved out of its way."""
        self._remove_unfinished()
        saved = self._first_whole(self.steps[::-1], "variables", "optimizer")
        for step in self.steps:
            if not saved or step > saved.step:
                aside = tempfile.mkdtemp(prefix=f"{step}.damaged-", dir=self._folder)
                (self._folder / str(step)).rename(Path(aside, str(step)))
        if not saved:
            return None
        self._last_best = saved.best.step
        require_like(saved.arrays["variables"], like.variables, self._folder.parent)
        require_like(saved.arrays["optimizer"], _by_path(like.optimizer), self._folder.parent)
        leaves = [saved.arrays["optimizer"][path] for path in _by_path(like.optimizer)]
        optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), leaves)
        return State(np.int32(saved.step), saved.arrays["variables"], optimizer), saved  # type: ignore[arg-type]

    def chosen(self) -> Saved:
        """The variables that stand for the run: the best, or else the newest."""
        if not (newest := self._first_whole(self.steps[::-1], "variables")):
            raise InputError(
                f"{self._folder.parent} has no whole checkpoint. Train it further first."
            )
        if newest.best.step in (None, newest.step):
            return newest
        return self._first_whole([newest.best.step], "variables") or newest._replace(best=Best())

    def _first_whole(self, steps: list[Any], *names: str) -> Saved | None:
        for step in steps:
            if saved := _read_or_judge(self._folder / str(step), names):
                return saved
            log.warning(
                f"The checkpoint {self._folder / str(step)} is damaged, so it is passed over."
            )
        return None

    def _remove_old(self, but: set[int | None]) -> None:
        """Each is renamed first, so that a kill leaves no half of one."""
        for step in set(self.steps[:-2]) - but:
            (self._folder / str(step)).rename(self._folder / f"{step}.removed-tmp")
        self._remove_unfinished()

    def _remove_unfinished(self) -> None:
        for path in self._folder.glob("*-tmp*"):
            shutil.rmtree(path, ignore_errors=True)


def _read_or_judge(folder: Path, names: Sequence[str]) -> Saved | None:
    """None if the checkpoint is damaged. If only the reading has failed, that is an error."""
    try:
        if saved := _read(folder, names):
            return saved
        # Orbax takes some failures for missing files. Plain reads show whether the disk is sound.
        _read_every_file(folder)
        return _read(folder, names)
    except OSError as error:
        raise CannotRead(
            f"Cannot read the checkpoint {folder}: {error}\nNothing was changed. Try again when "
            "the disk can be read."
        ) from None


def _read(folder: Path, names: Sequence[str]) -> Saved | None:
    items = dict.fromkeys(names, ocp.args.PyTreeRestore())
    items = ocp.args.Composite(record=ocp.args.JsonRestore(), **items)
    try:
        read = _checkpointer().restore(folder, args=items)
        record, arrays = read["record"], {name: read[name] for name in names}
        if all(_digest(arrays[name]) == record["digests"][name] for name in names):
            optional = {key: record[key] for key in ("recent", "scale_exponent") if key in record}
            return Saved(int(folder.name), Best(**record["best"]), arrays, **optional)
    except MemoryError:
        raise
    except Exception as error:  # Each kind of damage brings its own kind of error.
        if cause := _failure_behind(error):
            raise OSError(cause) from None
    return None


def _failure_behind(error: BaseException | None) -> str | None:
    """The failure of the system, if any, that led to this error. A missing file is none."""
    missing = FileNotFoundError | NotADirectoryError | IsADirectoryError
    while error:
        if isinstance(error, OSError) and not isinstance(error, missing):
            return str(error)
        # TensorStore raises a ValueError, with a status and perhaps the system's code.
        code = re.search(r"(?:OS error |os_error_code=')(\d+)", str(error))
        failed = code and int(code[1]) not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, _NO_PATH)
        if failed or str(error).startswith(_PASSING_STATUSES):
            return str(error).partition(" [source")[0]
        error = error.__cause__ or error.__context__
    return None


def _read_every_file(path: Path) -> None:
    if path.is_dir():
        for inner in path.iterdir():
            _read_every_file(inner)
    elif path.exists():
        with path.open("rb") as file:
            hashlib.file_digest(file, "sha256")


def _checkpointer() -> ocp.Checkpointer:
    """One that does not wait for other hosts.

    Orbax's `CheckpointManager` would remove old checkpoints too. But on several hosts it needs
    JAX's preemption service, which takes away the SIGTERM on which a run saves.
    """
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handlers = ocp.handlers.create_default_handler_registry(
        record=ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        variables=ocp.PyTreeCheckpointHandler(multiprocessing_options=alone),
        optimizer=ocp.PyTreeCheckpointHandler(multiprocessing_options=alone),
    )
    options = ocp.CompositeOptions(multiprocessing_options=alone)
    handler = ocp.CompositeCheckpointHandler(handler_registry=handlers, composite_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _by_path(tree: PyTree) -> dict[str, Any]:
    """A plain dictionary, without the classes and empty nodes of Optax's states."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _digest(tree: PyTree) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()
