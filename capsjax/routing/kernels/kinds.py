"""Each kind of votes, laid out for the kernels. The array forms beside this folder define them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from einops import rearrange, repeat
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.conv import convolve, convolve_transposed, zeros_before_transposed
from capsjax.ops.native.calls import swap_axes
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import convolutional, windowed
from capsjax.routing.capsules import Capsules, Sizes
from capsjax.routing.competition import Reach
from capsjax.routing.kernels.layout import Layout, Taps, pack_map
from capsjax.routing.kernels.voters import Finished, OwnTransforms, SharedTransforms
from capsjax.routing.kernels.votes import FusedVotes


class Needs(NamedTuple):
    """What the kernels must know about the layer and its rule."""

    passes: int
    formed_votes: bool  # The rule squares the votes, which no vote-free form can do.
    pose_rows: int  # Of a matrix pose. Its expanded transform repeats one block as often.


def dense(
    children: Capsules, kernel: Float[Array, "parents dim child_dim children"], needs: Needs
) -> FusedVotes:
    parents, dim, child_dim, count = kernel.shape
    block = kernel[:, : dim // needs.pose_rows, : child_dim // needs.pose_rows]
    transforms = swap_axes(block.reshape(1, -1, count))
    layout = Layout.whole(len(children.poses))
    voters = OwnTransforms(layout, Sizes(count, child_dim, parents, dim), needs.pose_rows)
    inputs = layout.pack(children.poses), transforms
    return FusedVotes.of(voters, inputs, needs.passes, children=children)


def with_coordinates(
    children: Capsules, kernel: Float[Array, "types child_dim parents dim"], needs: Needs
) -> FusedVotes:
    """As dense votes. A pose gets one more entry, of 1, which picks its position's coordinates."""
    _, *sides, types, _ = children.poses.shape
    parents, dim = kernel.shape[-2:]
    shared = repeat(kernel, "types d j e -> j e d (positions types)", positions=math.prod(sides))
    coordinates = windowed.coordinates(sides, dim).astype(kernel.dtype)
    coordinates = repeat(coordinates, "... e -> j e 1 (... types)", j=parents, types=types)
    poses, activations, _ = windowed.flattened(children)
    poses = jnp.pad(poses, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    kernel = jnp.concatenate([shared, coordinates], 2)
    return dense(Capsules(poses, activations), kernel, needs._replace(pose_rows=1))


def in_windows(
    children: Capsules,
    kernel: Float[Array, "offsets*types child_dim parents dim"],
    needs: Needs,
    window: Window,
) -> FusedVotes:
    count, child_dim, parents, dim = kernel.shape
    block = kernel[:, : child_dim // needs.pose_rows, :, : dim // needs.pose_rows]
    sides = tuple(slide.stops for slide in window.slides(children.poses.shape[1:-2]))
    layout = Layout.whole(len(children.poses), sides)
    voters = OwnTransforms(layout, Sizes(count, child_dim, parents, dim), needs.pose_rows)
    poses = extract_windows(layout.pack_strips(children.poses), window)
    inputs = poses, rearrange(block, "i d j e -> i j e d")
    in_each = windowed.voters_of(children, window)
    return FusedVotes.of(voters, inputs, needs.passes, children=in_each, reach=Reach(window))


def convolved(
    children: Capsules, kernel: convolutional.Kernel, needs: Needs, window: Window
) -> FusedVotes:
    slides = window.slides(children.poses.shape[1:-2])
    taps = [Taps(slide.size, slide.stride, slide.before) for slide in slides]
    sides = tuple(slide.stops for slide in slides)
    voters = convolutional.voters_of(children, window)
    return _shared(children.poses, voters, kernel, needs, taps, sides, convolve, window)


def transposed(
    children: Capsules, kernel: convolutional.Kernel, needs: Needs, window: Window
) -> FusedVotes:
    axes = zip(window.sizes, window.strides, strict=True)
    taps = [Taps(size, 1, zeros_before_transposed(size, step), step) for size, step in axes]
    voters = convolutional.nearest_voters(children, window)
    sides = voters.poses.shape[1:-2]
    return _shared(children.poses, voters, kernel, needs, taps, sides, convolve_transposed, window)


def _shared(
    poses: Float[Array, "batch *sides types child_dim"],
    children: Capsules,
    kernel: convolutional.Kernel,
    needs: Needs,
    taps: Sequence[Taps],
    sides: tuple[int, ...],
    convolution: Callable[[Array, Array, Window], Array],
    window: Window,
) -> FusedVotes:
    """Votes whose transforms all child types share."""
    batch, *_, width, types, child_dim = poses.shape
    sizes = Sizes(types, child_dim, *kernel.shape[-2:])
    layout = Layout.in_strips(batch, sides, taps[0].dilation)
    if needs.formed_votes or forms.fused_votes_are_stored(types, sizes.dim, window):
        votes = convolutional.convolve_each_type(convolution, poses, kernel, window)
        voters, inputs = Finished(layout, sizes), (layout.pack(votes), jnp.zeros(1, jnp.float32))
        return FusedVotes.of(voters, inputs, needs.passes, children=children, reach=Reach())
    down, across = taps
    packed, lines = pack_map(layout, poses, down)
    shared = SharedTransforms(layout, sizes, lines, across.sources(sides[1], 0, width))
    return FusedVotes.of(shared, (packed, kernel), needs.passes, children=children, reach=Reach())
