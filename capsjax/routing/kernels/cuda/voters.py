"""The three kinds of voters that have kernels, and how each spends the gradient of its votes."""

import abc
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array

from capsjax.ops.cuda.launches import call
from capsjax.ops.native.calls import Shape
from capsjax.routing.kernels.cuda.blocks import THREADS, Formed, FormedBackward, VoteFree
from capsjax.routing.kernels.layout import Taps
from capsjax.routing.kernels.voters import Inputs, VoteGradient, Voters

HERE = Path(__file__).parent
_MOST_NUMBERS = 2**30  # An index has 32 bits, and may lie somewhat past an edge.


class _InCuda(Voters):
    @property
    def rows(self) -> int:
        return math.prod(self.layout.shape())

    @property
    def obstacle(self) -> str | None:
        shapes = self.poses_shape, self.weights_shape, *self._input_shapes
        is_too_large = max(map(math.prod, shapes)) >= _MOST_NUMBERS
        return "its arrays are too large for the indices of its kernels" if is_too_large else None

    @property
    @abc.abstractmethod
    def _input_shapes(self) -> Sequence[Shape]: ...


@dataclasses.dataclass(frozen=True, eq=False)
class _OfFormedVotes(_InCuda):
    pose_rows: int = 1

    stored = False

    @property
    def obstacle(self) -> str | None:
        if not Formed.of(self.rows, self.sizes, self.pose_rows):
            return f"parents of dimension {self.sizes.dim} are too long for its kernels"
        return super().obstacle

    @property
    def parts(self) -> int:
        return self._cut.parts

    @property
    def sees_all_parents(self) -> bool:
        return self._cut.block_parents == self.sizes.parents

    @functools.cached_property
    def _cut(self) -> Formed:
        cut = Formed.of(self.rows, self.sizes, self.pose_rows)
        assert cut
        return cut

    def _call(
        self, kernel: str, constants: Mapping[str, Any], operands: list, results: list[Shape]
    ) -> list[Array]:
        own = {"rows": self.rows, "pose_rows": self.pose_rows, "stored": self.stored}
        own |= self._cut._asdict()
        grid = own.pop("blocks"), own.pop("threads")
        return call(HERE / "formed.cu", kernel, {**constants, **own}, operands, results, *grid)


class OwnTransforms(_OfFormedVotes):
    """The transforms are `[children, pose columns, parents, vote columns]`."""

    @property
    def obstacle(self) -> str | None:
        if not FormedBackward.of(self.rows, self.sizes, self.pose_rows):
            return f"children of dimension {self.sizes.child_dim} are too long for its kernels"
        return super().obstacle

    @property
    def _input_shapes(self) -> Sequence[Shape]:
        return (self.rows, *self.sizes[:2]), self.sizes

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        cut = FormedBackward.of(self.rows, self.sizes, self.pose_rows)
        assert cut
        constants = self.sizes._asdict() | cut._asdict() | gradient.counts
        constants |= {"rows": self.rows, "pose_rows": self.pose_rows, "leaky": False}
        constants["children_last"] = is_dense = not self.layout.sides
        i, d, j, e = inputs[1].shape
        written = (j, e, d, i) if is_dense else (i, d, j, e)
        shapes = (cut.column_parts, *inputs[0].shape), (cut.line_parts, *written)
        source = HERE / "formed_backward.cu"
        grid = constants.pop("blocks"), constants.pop("threads")
        poses, transforms = call(source, "backward", constants, [*inputs, gradient], shapes, *grid)
        transforms = transforms.sum(0)
        # XLA cancels this with the transpose that leads back to the layer's weights.
        return poses.sum(0), rearrange(transforms, "j e d i -> i d j e") if is_dense else transforms


class Finished(_OfFormedVotes):
    """In place of its pose, each child has its votes. The transforms are never read."""

    stored = True

    @property
    def _input_shapes(self) -> Sequence[Shape]:
        return [(self.rows, *self.sizes)]

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        """It has no sum over an axis, so XLA makes one kernel of it."""
        votes, unused = inputs
        d_votes = gradient.common[:, :, None]
        for t, (weights, offset) in enumerate(zip(gradient.weights, gradient.offsets, strict=True)):
            slope = gradient.slopes[t][:, :, None] * votes if t < len(gradient.slopes) else 0
            d_votes += weights[..., None, :] * (offset[:, :, None] + slope)
        return jnp.broadcast_to(d_votes, votes.shape), 0 * unused


@dataclasses.dataclass(frozen=True, eq=False)
class SharedTransforms(_InCuda):
    """The poses are a map with these `extents`, and the transforms a convolution's."""

    extents: tuple[int, ...]
    taps: tuple[Taps, ...]

    @property
    def obstacle(self) -> str | None:
        if not VoteFree.of(self.rows, self.sizes):
            return "one position is too large for its kernels"
        return super().obstacle

    @property
    def _input_shapes(self) -> Sequence[Shape]:
        return [(self._map_rows, *self.sizes[:2])]

    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        poses, transforms = inputs
        steps = self.sizes.child_dim // self._cut.step  # Of one tap.
        blocks = self._cut.blocks(self._map_rows) * steps
        (d_map,) = self.run(
            "map_backward", inputs, [gradient], [poses.shape], blocks=blocks, **gradient.counts
        )
        parts = self._cut.parts(self.rows, self._tap_count * steps)
        constants: dict[str, Any] = gradient.counts | {
            "parts": parts,
            "blocks": parts * self._tap_count * steps,
        }
        shape = (parts, *transforms.shape)
        (in_parts,) = self.run("transforms_backward", inputs, [gradient], [shape], **constants)
        return d_map, in_parts.sum(0)

    @functools.cached_property
    def _cut(self) -> VoteFree:
        cut = VoteFree.of(self.rows, self.sizes)
        assert cut
        return cut

    @property
    def _map_rows(self) -> int:
        return self.layout.batch * math.prod(self.extents)

    @property
    def _tap_count(self) -> int:
        return math.prod(x.size for x in self.taps)

    def _call(
        self, kernel: str, constants: Mapping[str, Any], operands: list, results: list[Shape]
    ) -> list[Array]:
        axes = np.column_stack([self.extents, self.layout.sides, self.taps])[::-1]
        own = {"rows": self.rows, "map_rows": self._map_rows, "taps": self._tap_count, "axes": axes}
        known = {**constants, **own, **self._cut._asdict()}
        grid = known.pop("blocks", self._cut.blocks(self.rows)), THREADS
        return call(HERE / "vote_free.cu", kernel, known, operands, results, *grid)
