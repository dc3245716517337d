"""The three kinds of voters that have kernels, and how each spends the gradient of its votes."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from einops import rearrange
from jaxtyping import Array, Int

from capsjax.ops.counting import divide_up
from capsjax.ops.native.calls import Shape, call
from capsjax.ops.short_axes import add_up
from capsjax.routing.kernels.voters import Inputs, VoteGradient, Voters

_CHILDREN_OF_A_TASK = 128


class _InCpp(Voters):
    source: ClassVar[str]

    @abc.abstractmethod
    def _constants(self) -> Mapping[str, int]: ...

    @property
    def tables(self) -> Sequence[np.ndarray]:
        return ()

    def _call(
        self, kernel: str, constants: Mapping[str, Any], operands: list, results: list[Shape]
    ) -> list[Array]:
        poses, transforms, *others = jax.tree.leaves(operands)
        arrays = [poses, transforms, *self.tables, *others]
        source = Path(__file__).with_name(self.source)
        return call(source, kernel, {**constants, **self._constants()}, arrays, results)


@dataclasses.dataclass(frozen=True, eq=False)
class OwnTransforms(_InCpp):
    """The transforms are `[children, parents, vote columns, pose columns]`."""

    pose_rows: int = 1

    source = "formed.cc"

    @property
    def parts(self) -> int:
        return 1 if self.layout.sides else divide_up(self.sizes.children, _CHILDREN_OF_A_TASK)

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        shapes = [x.shape for x in inputs]
        poses, transforms = self.run("backward", inputs, [gradient], shapes, **gradient.counts)
        return poses, transforms

    def _constants(self) -> Mapping[str, int]:
        return {"stored": False, "pose_rows": self.pose_rows}


class Finished(_InCpp):
    """In place of its pose, each child has its votes. The transforms are never read."""

    source = "formed.cc"

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        votes, unused = inputs
        (votes,) = self.run("stored_backward", inputs, [gradient], [votes.shape], **gradient.counts)
        return votes, 0 * unused

    def _constants(self) -> Mapping[str, int]:
        return {"stored": True, "pose_rows": 1}


@dataclasses.dataclass(frozen=True, eq=False)
class SharedTransforms(_InCpp):
    """The poses are a map, and the transforms `[size_y, size_x, child_dim, parents, dim]`."""

    down: Int[np.ndarray, "lines size_y"]
    across: Int[np.ndarray, "columns size_x"]

    source = "vote_free.cc"

    @property
    def tables(self) -> Sequence[np.ndarray]:
        return self.down, self.across

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        arrays, counts = [gradient], gradient.counts
        (d_map,) = self.run("map_backward", inputs, arrays, [inputs[0].shape], **counts)
        size_y, size_x, child_dim, parents, dim = inputs[1].shape
        parts = divide_up(16, parents)  # So that there are tasks for many threads.
        shape = (parts, parents, size_y, size_x, child_dim, dim)
        (in_parts,) = self.run(
            "transforms_backward", inputs, arrays, [shape], parts=parts, **counts
        )
        return d_map, rearrange(add_up(in_parts, 0), "1 j y x d e -> y x d j e")

    def _constants(self) -> Mapping[str, int]:
        return {"size_y": self.down.shape[1], "size_x": self.across.shape[1]}
