"""3D-convolutional votes, and their transpose.

The paper stacks the child types into one volume and slides 3D kernels over it, one capsule deep.
That is one 2D convolution shared by the child types: vote[p, i, j] = W[j]ᵀ · window[p, i].
W does not depend on the child i, so it can be applied after the sum over children.
"""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.conv import convolve, convolve_transposed
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules, Couplings, Poses
from capsjax.routing.competition import Reach
from capsjax.routing.stored import StoredVotes
from capsjax.routing.votes import Router, SingleTile

Kernel = Float[Array, "size_y size_x child_dim parents dim"]


@dataclasses.dataclass(frozen=True)
class _ConvVotes(SingleTile):
    """Never formed. A child's pose is its type's whole window."""

    kernel: Float[Array, "taps parents dim"]
    window_of_sums: Float[Array, "batch rows columns taps"]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.children.poses.shape[:-1], *self.kernel.shape[1:])

    def explicit(self) -> Float[Array, "batch rows columns children parents dim"]:
        return jnp.einsum("bhwik,kje->bhwije", self.children.poses, self.kernel)

    def total(self) -> Poses:
        return jnp.einsum("bhwk,kje->bhwje", self.window_of_sums, self.kernel)

    def agreement(self, poses: Poses) -> Couplings:
        pulled_back = jnp.einsum("bhwje,kje->bhwjk", poses.astype(self.kernel.dtype), self.kernel)
        return (pulled_back @ self.children.poses.mT).mT

    def combine(self, couplings: Couplings) -> Poses:
        mixed = couplings.astype(self.kernel.dtype).mT @ self.children.poses
        return jnp.einsum("bhwjk,kje->bhwje", mixed, self.kernel)


def route_conv(router: Router, children: Capsules, kernel: Kernel, window: Window) -> Capsules:
    """At each position, each child type casts one vote for each parent type."""
    _, height, width, types, child_dim = children.poses.shape
    parents, dim = kernel.shape[-2:]
    positions, taps = window.positions((height, width)), window.offsets * child_dim
    stored = forms.conv_routing_form(types) == "stored"

    def route(children: Capsules) -> Capsules:
        voters = voters_of(children, window)
        if stored:
            votes = convolve_each_type(convolve, children.poses, kernel, window)
            return router(StoredVotes(votes.swapaxes(3, 4), children=voters, reach=Reach()))
        sums = jax.lax.collapse(extract_windows(children.poses.sum(3), window), 3, 5)
        return router(
            _ConvVotes(kernel.reshape(taps, parents, dim), sums, children=voters, reach=Reach())
        )

    if stored:
        most = forms.stored_size() // (positions * types * parents * dim)
    else:
        most = forms.tile_size() // (positions * taps * max(types, parents))
    return tiling.over_examples(route, children, most)


def route_transposed(
    router: Router, children: Capsules, kernel: Kernel, window: Window
) -> Capsules:
    """The same with a transposed convolution, which enlarges the map by the stride."""
    _, height, width, types, _ = children.poses.shape
    (down, across), (parents, dim) = window.strides, kernel.shape[-2:]

    def route(children: Capsules) -> Capsules:
        votes = convolve_each_type(convolve_transposed, children.poses, kernel, window)
        voters = nearest_voters(children, window)
        return router(StoredVotes(votes.swapaxes(3, 4), children=voters, reach=Reach()))

    per_example = math.prod((height * down, width * across, types, parents, dim))
    return tiling.over_examples(route, children, forms.stored_size() // per_example)


def voters_of(children: Capsules, window: Window) -> Capsules:
    """At each position, a child type's pose is its whole window, and its activation the mean."""
    windows = extract_windows(children.poses.mT, window)
    poses = rearrange(windows, "b h w offsets dim types -> b h w types (offsets dim)")
    return Capsules(poses, extract_windows(children.activations, window).mean(3))


def nearest_voters(children: Capsules, window: Window) -> Capsules:
    """At each position of a map that has grown by the stride, the capsules that lie nearest."""
    down, across = window.strides
    return jax.tree.map(lambda x: x.repeat(down, 1).repeat(across, 2), children)


def convolve_each_type(
    convolution: Callable[[Array, Array, Window], Array],
    poses: Float[Array, "batch height width children child_dim"],
    kernel: Kernel,
    window: Window,
) -> Float[Array, "batch rows columns children parents dim"]:
    maps = rearrange(poses, "b h w children child_dim -> (b children) h w child_dim")
    votes = convolution(maps, rearrange(kernel, "... parents dim -> ... (parents dim)"), window)
    return rearrange(
        votes,
        "(b children) h w (parents dim) -> b h w children parents dim",
        children=poses.shape[3],
        dim=kernel.shape[-1],
    )
