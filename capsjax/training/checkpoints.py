"""Orbax checkpoints: the newest two, and the one that validated best."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from capsjax.training.step import State

_NEWEST_KEPT = 2


@dataclasses.dataclass(frozen=True)
class Best:
    """The checkpoint with the highest validation accuracy so far. A tie goes to the later one."""

    step: int | None = None
    accuracy: float | None = None

    def after(self, step: int, accuracy: float) -> "Best":
        return Best(step, accuracy) if accuracy >= (self.accuracy or 0) else self


class Checkpoints:
    """Arrays pass through the host, which keeps a checkpoint free of the devices that wrote it."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        logger = logging.getLogger("absl")  # Orbax warns of its own settings when read-only.
        level = logger.level
        logger.setLevel(logging.ERROR)
        options = ocp.CheckpointManagerOptions(
            enable_async_checkpointing=False,
            read_only=read_only,
            create=not read_only,
            cleanup_tmp_directories=not read_only,
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        logger.setLevel(level)

    @property
    def newest(self) -> int | None:
        return self._manager.latest_step()

    def best(self) -> Best:
        if self.newest is None:
            return Best()
        return Best(**self._restore(self.newest, best=ocp.args.JsonRestore())["best"])

    def chosen(self) -> int | None:
        """The step whose weights stand for the run."""
        return self.best().step or self.newest

    def save(self, state: State, best: Best) -> None:
        items = ocp.args.Composite(
            variables=ocp.args.StandardSave(state.variables),
            optimizer=ocp.args.StandardSave(_by_path(state.optimizer)),
            best=ocp.args.JsonSave(dataclasses.asdict(best)),
        )
        self._manager.save(int(state.step), args=items, force=True)
        for step in sorted(self._manager.all_steps())[:-_NEWEST_KEPT]:
            if step != best.step:
                self._manager.delete(step)

    def restore_variables(self, step: int) -> dict[str, PyTree]:
        return self._restore(step, variables=ocp.args.StandardRestore())["variables"]

    def restore(self, step: int, like: State) -> State:
        saved = self._restore(step, optimizer=ocp.args.StandardRestore())["optimizer"]
        leaves = [saved[path] for path in _by_path(like.optimizer)]
        optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), leaves)
        return State(np.int32(step), self.restore_variables(step), optimizer)  # type: ignore[arg-type]

    def _restore(self, step: int, **items: ocp.args.CheckpointArgs) -> Any:
        return self._manager.restore(step, args=ocp.args.Composite(**items))


def _by_path(tree: PyTree) -> dict[str, Any]:
    """A plain dictionary, without the classes and empty nodes of Optax's states."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
