"""Each kind of votes, laid out for the kernels. The array forms beside this folder define them."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Float

from capsjax.ops.conv import convolve, convolve_transposed, zeros_before_transposed
from capsjax.ops.windows import Window
from capsjax.routing import convolutional, windowed
from capsjax.routing.capsules import Children, Sizes
from capsjax.routing.competition import Reach
from capsjax.routing.kernels.layout import Taps
from capsjax.routing.kernels.voters import Inputs, Voters
from capsjax.routing.kernels.votes import FusedVotes

Map = Float[Array, "batch *sides types child_dim"]
Laid = tuple[Voters, Inputs]


class Device(abc.ABC):
    """Lays votes out for its kernels. `sides` are those of the parents' map."""

    @property
    @abc.abstractmethod
    def platform(self) -> str:
        """As JAX names it when it lowers."""

    @abc.abstractmethod
    def dense(
        self,
        poses: Float[Array, "batch children child_dim"],
        block: Float[Array, "parents columns rows children"],
        sizes: Sizes,
    ) -> Laid:
        """A `block` transforms one row of a matrix pose, or all of a vector."""

    @abc.abstractmethod
    def in_windows(
        self,
        poses: Map,
        block: Float[Array, "children rows parents columns"],
        sizes: Sizes,
        window: Window,
    ) -> Laid: ...

    @abc.abstractmethod
    def finished(self, votes: Float[Array, "batch *sides children parents dim"]) -> Laid: ...

    @abc.abstractmethod
    def vote_free(
        self, poses: Map, kernel: convolutional.Kernel, taps: Sequence[Taps], sides: tuple[int, ...]
    ) -> Laid | None:
        """None where the votes had better be stored."""


class Needs(NamedTuple):
    """What the kernels must know about the layer and its rule."""

    device: Device
    passes: int
    formed_votes: bool  # The rule squares the votes, which no vote-free form can do.
    pose_rows: int  # Of a matrix pose. Its expanded transform repeats one block as often.


def dense(
    children: Children, kernel: Float[Array, "parents dim child_dim children"], needs: Needs
) -> FusedVotes:
    parents, dim, child_dim, count = kernel.shape
    block = kernel[:, : dim // needs.pose_rows, : child_dim // needs.pose_rows]
    laid = needs.device.dense(children.poses, block, Sizes(count, child_dim, parents, dim))
    return FusedVotes.of(*laid, needs.passes, children=children)


def with_coordinates(
    children: Children, kernel: Float[Array, "types child_dim parents dim"], needs: Needs
) -> FusedVotes:
    """As dense votes. A pose gets one more entry, of 1, which picks its position's coordinates."""
    _, *sides, types, _ = children.poses.shape
    parents, dim = kernel.shape[-2:]
    shared = repeat(kernel, "types d j e -> j e d (positions types)", positions=math.prod(sides))
    coordinates = windowed.coordinates(sides, dim).astype(kernel.dtype)
    coordinates = repeat(coordinates, "... e -> j e 1 (... types)", j=parents, types=types)
    poses, activations, mask = windowed.flattened(children)
    ones = jnp.ones(activations.shape) if mask is None else mask
    poses = jnp.concatenate([poses, ones[..., None].astype(poses.dtype)], -1)
    kernel = jnp.concatenate([shared, coordinates], 2)
    return dense(Children(poses, activations, mask), kernel, needs._replace(pose_rows=1))


def in_windows(
    children: Children,
    kernel: Float[Array, "offsets*types child_dim parents dim"],
    needs: Needs,
    window: Window,
) -> FusedVotes:
    count, child_dim, parents, dim = kernel.shape
    block = kernel[:, : child_dim // needs.pose_rows, :, : dim // needs.pose_rows]
    sizes = Sizes(count, child_dim, parents, dim)
    laid = needs.device.in_windows(children.poses, block, sizes, window)
    in_each = windowed.voters_of(children, window)
    return FusedVotes.of(*laid, needs.passes, children=in_each, reach=Reach(window))


def convolved(
    children: Children, kernel: convolutional.Kernel, needs: Needs, window: Window
) -> FusedVotes:
    slides = window.slides(children.poses.shape[1:-2])
    taps = [Taps(slide.size, slide.stride, slide.before) for slide in slides]
    sides = tuple(slide.stops for slide in slides)
    voters = convolutional.voters_of(children, window)
    return _shared(children.poses, voters, kernel, needs, taps, sides, convolve, window)


def transposed(
    children: Children, kernel: convolutional.Kernel, needs: Needs, window: Window
) -> FusedVotes:
    axes = zip(window.sizes, window.strides, strict=True)
    taps = [Taps(size, 1, zeros_before_transposed(size, step), step) for size, step in axes]
    voters = convolutional.nearest_voters(children, window)
    sides = voters.poses.shape[1:-2]
    return _shared(children.poses, voters, kernel, needs, taps, sides, convolve_transposed, window)


def _shared(
    poses: Map,
    children: Children,
    kernel: convolutional.Kernel,
    needs: Needs,
    taps: Sequence[Taps],
    sides: tuple[int, ...],
    convolution: Callable[[Array, Array, Window], Array],
    window: Window,
) -> FusedVotes:
    """Votes whose transforms all child types share."""
    laid = None if needs.formed_votes else needs.device.vote_free(poses, kernel, taps, sides)
    if laid is None:
        votes = convolutional.convolve_each_type(convolution, poses, kernel, window)
        laid = needs.device.finished(votes)
    return FusedVotes.of(*laid, needs.passes, children=children, reach=Reach())
