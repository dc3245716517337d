"""Orbax checkpoints: the newest two, and the one that validated best."""

import dataclasses
import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from capsjax.errors import InputError, warn
from capsjax.training.description import FORMAT_VERSION
from capsjax.training.step import State


@dataclasses.dataclass(frozen=True)
class Best:
    """The checkpoint that has validated best so far. A tie goes to the later one."""

    step: int | None = None
    merit: float = 0
    measures: dict[str, float] = dataclasses.field(default_factory=dict)


class Saved(NamedTuple):
    step: int
    best: Best
    arrays: dict[str, PyTree]


class Checkpoints:
    """Arrays pass through one host, which keeps a checkpoint free of the devices that wrote it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._last_best: int | None = None

    @property
    def steps(self) -> list[int]:
        return sorted(int(x.name) for x in self._folder.glob("*") if x.name.isdecimal())

    def save(self, state: State, best: Best) -> None:
        step, arrays = int(state.step), {"variables": state.variables}
        arrays["optimizer"] = _by_path(state.optimizer)
        record = {"format_version": FORMAT_VERSION, "best": dataclasses.asdict(best)}
        record["digests"] = {name: _digest(tree) for name, tree in arrays.items()}
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in arrays.items()}
        try:
            self._folder.mkdir(exist_ok=True)
            items = ocp.args.Composite(record=ocp.args.JsonSave(record), **items)
            _checkpointer().save(self._folder / str(step), args=items)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            self._remove_unfinished()  # Orbax's writers can outlast this; `resume` repeats it.
            raise OSError(
                f"Cannot write the checkpoint of step {step} in {self._folder}: "
                f"{str(error).partition(' [')[0] or error}"
            ) from None
        # The one before may have to stand in for this one, and then needs its own best.
        for old in set(self.steps[:-2]) - {best.step, self._last_best}:
            (self._folder / str(old)).rename(self._folder / f"{old}.removed-tmp")
        self._last_best = best.step
        self._remove_unfinished()

    def resume(self, like: State) -> tuple[State, Best] | None:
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
        leaves = [saved.arrays["optimizer"][path] for path in _by_path(like.optimizer)]
        optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), leaves)
        return State(np.int32(saved.step), saved.arrays["variables"], optimizer), saved.best  # type: ignore[arg-type]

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
            items = dict.fromkeys(names, ocp.args.PyTreeRestore())
            items = ocp.args.Composite(record=ocp.args.JsonRestore(), **items)
            try:
                read = _checkpointer().restore(self._folder / str(step), args=items)
                if all(_digest(read[name]) == read["record"]["digests"][name] for name in names):
                    return Saved(step, Best(**read["record"]["best"]), {x: read[x] for x in names})
            except (MemoryError, PermissionError):
                raise
            except Exception:  # Each kind of damage brings its own kind of error.
                pass
            warn(f"The checkpoint {self._folder / str(step)} is damaged, so it is passed over.")
        return None

    def _remove_unfinished(self) -> None:
        for path in self._folder.glob("*-tmp*"):
            shutil.rmtree(path, ignore_errors=True)


def _checkpointer() -> ocp.Checkpointer:
    """One that does not wait for other hosts."""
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
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()
