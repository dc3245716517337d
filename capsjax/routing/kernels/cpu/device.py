"""Each kind of votes, laid out in a processor's lanes."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array

from capsjax.ops import forms
from capsjax.ops.native.transposes import swap_axes
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing.capsules import Sizes
from capsjax.routing.kernels.cpu import few
from capsjax.routing.kernels.cpu.lanes import Lanes, pack_map
from capsjax.routing.kernels.cpu.voters import Finished, OwnTransforms, SharedTransforms
from capsjax.routing.kernels.kinds import Device, Laid, Map
from capsjax.routing.kernels.layout import Taps


class Processor(Device):
    platform = "cpu"

    def dense(self, poses: Array, block: Array, sizes: Sizes) -> Laid:
        if block.shape[1] == sizes.dim and few.suits(len(poses), sizes):
            return few.laid_out(poses, block, sizes)
        layout = Lanes.whole(len(poses))
        voters = OwnTransforms(layout, sizes, sizes.dim // block.shape[1])
        return voters, (layout.pack(poses), swap_axes(block.reshape(1, -1, sizes.children)))

    def in_windows(self, poses: Map, block: Array, sizes: Sizes, window: Window) -> Laid:
        layout = Lanes.whole(len(poses), tuple(x.stops for x in window.slides(poses.shape[1:-2])))
        voters = OwnTransforms(layout, sizes, sizes.dim // block.shape[-1])
        windows = extract_windows(layout.pack_strips(poses), window)
        return voters, (windows, rearrange(block, "i d j e -> i j e d"))

    def finished(self, votes: Array) -> Laid:
        batch, *sides, children, parents, dim = votes.shape
        layout = Lanes.in_strips(batch, tuple(sides))
        voters = Finished(layout, Sizes(children, 1, parents, dim))
        return voters, (layout.pack(votes), jnp.zeros(1, jnp.float32))

    def vote_free(
        self, poses: Map, kernel: Array, taps: Sequence[Taps], sides: tuple[int, ...]
    ) -> Laid | None:
        batch, *_, width, types, child_dim = poses.shape
        sizes = Sizes(types, child_dim, *kernel.shape[-2:])
        reach = child_dim * math.prod(x.size / x.dilation for x in taps)
        if forms.fused_votes_are_stored(types, sizes.dim, reach, len(taps)):
            return None
        down, across = taps
        layout = Lanes.in_strips(batch, sides, down.dilation)
        packed, lines = pack_map(layout, poses, down)
        columns = across.sources(sides[1], 0, width)
        return SharedTransforms(layout, sizes, lines, columns), (packed, kernel)
