"""The three kinds of voters that have kernels, and how each spends the gradient of its votes."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Array, ArrayLike, Int

from capsjax.ops.counting import divide_up
from capsjax.ops.native.calls import Shape, call
from capsjax.ops.short_axes import add_up
from capsjax.routing.capsules import Sizes
from capsjax.routing.kernels.layout import Layout, Packed

HERE = Path(__file__).parent
# A constant that is not given is one that the kernel does not use.
_UNUSED = {"leaky": 0, "terms": 0, "slopes": 0, "parts": 1}
_CHILDREN_OF_A_TASK = 128

# The children's poses and the transforms, as the kernels read them.
Inputs = tuple[Array, Array]


class VoteGradient(NamedTuple):
    """d vote[i,j] = common[j] + Σ_t weights[t][i,j] · (offsets[t][j] + slopes[t][j] · vote[i,j])

    Only the first terms have slopes. Each pass of a rule adds a term or two, so this is far smaller
    than the votes.
    """

    common: Packed
    weights: Sequence[Packed]
    offsets: Sequence[Packed]
    slopes: Sequence[Packed]

    @property
    def arrays(self) -> list[Packed]:
        return [self.common, *self.weights, *self.offsets, *self.slopes]

    @property
    def counts(self) -> dict[str, Any]:
        return {"terms": len(self.weights), "slopes": len(self.slopes)}


@dataclasses.dataclass(frozen=True, eq=False)
class Voters(abc.ABC):
    """Calls the kernels of one source file. It holds only sizes, and takes `Inputs` each time."""

    layout: Layout
    sizes: Sizes

    source: ClassVar[str]

    @abc.abstractmethod
    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        """The gradients of the inputs."""

    @abc.abstractmethod
    def _constants(self) -> Mapping[str, int]: ...

    @property
    def parts(self) -> int:
        """In how many parts a kernel leaves a sum over the children."""
        return 1

    @property
    def tables(self) -> Sequence[np.ndarray]:
        return ()

    @property
    def poses_shape(self) -> Shape:
        return self.layout.shape(self.sizes.parents, self.sizes.dim)

    @property
    def weights_shape(self) -> Shape:
        return self.layout.shape(self.sizes.children, self.sizes.parents)

    def run(
        self,
        kernel: str,
        inputs: Inputs,
        arguments: Sequence[Array],
        results: Sequence[Shape] = (),
        sums: Sequence[Shape] = (),
        **constants: Any,
    ) -> list[Array]:
        """Gives the `results`, and then the `sums` over the children."""
        in_parts = [(*shape[:2], self.parts, *shape[2:]) for shape in sums]
        known = _UNUSED | self.sizes._asdict() | dict(self._constants()) | constants
        operands: list[ArrayLike] = [*inputs, *self.tables, *arguments]
        arrays = call(HERE / self.source, kernel, known, operands, [*results, *in_parts])
        return arrays[: len(results)] + [add_up(x, 2).squeeze(2) for x in arrays[len(results) :]]


@dataclasses.dataclass(frozen=True, eq=False)
class OwnTransforms(Voters):
    """The transforms are `[children, parents, vote columns, pose columns]`."""

    pose_rows: int = 1

    source = "formed.cc"

    @property
    def parts(self) -> int:
        return 1 if self.layout.sides else divide_up(self.sizes.children, _CHILDREN_OF_A_TASK)

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        shapes = [x.shape for x in inputs]
        poses, transforms = self.run("backward", inputs, gradient.arrays, shapes, **gradient.counts)
        return poses, transforms

    def _constants(self) -> Mapping[str, int]:
        return {"stored": False, "pose_rows": self.pose_rows, "parts": self.parts}


class Finished(Voters):
    """In place of its pose, each child has its votes. The transforms are never read."""

    source = "formed.cc"

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        votes, unused = inputs
        (votes,) = self.run(
            "stored_backward", inputs, gradient.arrays, [votes.shape], **gradient.counts
        )
        return votes, 0 * unused

    def _constants(self) -> Mapping[str, int]:
        return {"stored": True, "pose_rows": 1, "child_dim": 1}


@dataclasses.dataclass(frozen=True, eq=False)
class SharedTransforms(Voters):
    """The poses are a map, and the transforms `[size_y, size_x, child_dim, parents, dim]`."""

    down: Int[np.ndarray, "lines size_y"]
    across: Int[np.ndarray, "columns size_x"]

    source = "vote_free.cc"

    @property
    def tables(self) -> Sequence[np.ndarray]:
        return self.down, self.across

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        arrays, counts = gradient.arrays, gradient.counts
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
