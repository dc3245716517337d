"""Each kind of votes, laid out for a GPU."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops.cuda import launches
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing.capsules import Sizes
from capsjax.routing.competition import Competition
from capsjax.routing.kernels.cuda.voters import Finished, OwnTransforms, SharedTransforms
from capsjax.routing.kernels.kinds import Device, Laid, Map
from capsjax.routing.kernels.layout import Layout, Packed, Taps


class OneLane(Layout):
    """A block is one example, with one lane. So packing moves nothing."""

    def shape(self, *features: int) -> tuple[int, ...]:
        return (self.batch, math.prod(self.sides), *features, 1)

    def pack(self, x: Float[Array, "batch ..."]) -> Packed:
        return x.astype(jnp.float32).reshape(self.shape(*x.shape[1 + len(self.sides) :]))

    def unpack(self, x: Packed) -> Float[Array, "batch ..."]:
        return x.reshape(self.batch, *self.sides, *x.shape[2:-1])

    def softmax(self, logits: Packed, competition: Competition) -> Packed:
        return self.pack(competition.softmax_of_map(self.unpack(logits).mT).mT)


class Gpu(Device):
    @property
    def platform(self) -> str:
        return launches.PLATFORM

    def dense(self, poses: Array, block: Array, sizes: Sizes) -> Laid:
        return _own(OneLane(len(poses)), poses, rearrange(block, "j e d i -> i d j e"), sizes)

    def in_windows(self, poses: Map, block: Array, sizes: Sizes, window: Window) -> Laid:
        windows = extract_windows(poses, window)
        return _own(OneLane(len(poses), windows.shape[1:-3]), windows, block, sizes)

    def finished(self, votes: Array) -> Laid:
        batch, *sides, children, parents, dim = votes.shape
        layout = OneLane(batch, tuple(sides))
        voters = Finished(layout, Sizes(children, 1, parents, dim))
        return voters, (layout.pack(votes), jnp.zeros(1, jnp.float32))

    def vote_free(
        self, poses: Map, kernel: Array, taps: Sequence[Taps], sides: tuple[int, ...]
    ) -> Laid | None:
        batch, *extents, types, child_dim = poses.shape
        sizes = Sizes(types, child_dim, *kernel.shape[-2:])
        voters = SharedTransforms(OneLane(batch, sides), sizes, tuple(extents), tuple(taps))
        inputs = poses.astype(jnp.float32), kernel.astype(jnp.float32)
        return None if voters.obstacle else (voters, inputs)


def _own(
    layout: OneLane,
    poses: Array,
    block: Float[Array, "children rows parents columns"],
    sizes: Sizes,
) -> Laid:
    voters = OwnTransforms(layout, sizes, sizes.dim // block.shape[-1])
    return voters, (layout.pack(poses), block.astype(jnp.float32))
