"""3D-convolutional votes, and their transpose.

The paper stacks the child types into one volume and slides 3D kernels over it, one capsule deep.
That is one convolution of the map, shared by the child types: vote[p, i, j] = W[j]ᵀ · window[p, i].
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
from capsjax.ops.maps import enlarge
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import masks, tiling
from capsjax.routing.capsules import Capsules, Children, Couplings, Poses
from capsjax.routing.competition import Reach
from capsjax.routing.stored import StoredVotes
from capsjax.routing.votes import Router, SingleTile

Kernel = Float[Array, "*sizes child_dim parents dim"]


@dataclasses.dataclass(frozen=True)
class _ConvVotes(SingleTile):
    """Never formed. A child's pose is its type's whole window."""

    kernel: Float[Array, "taps parents dim"]
    window_of_sums: Float[Array, "batch *positions taps"]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.children.poses.shape[:-1], *self.kernel.shape[1:])

    def explicit(self) -> Float[Array, "batch *positions children parents dim"]:
        return jnp.einsum("...ik,kje->...ije", self.children.poses, self.kernel)

    def total(self) -> Poses:
        return jnp.einsum("...k,kje->...je", self.window_of_sums, self.kernel)

    def agreement(self, poses: Poses) -> Couplings:
        pulled_back = jnp.einsum("...je,kje->...jk", poses.astype(self.kernel.dtype), self.kernel)
        return (pulled_back @ self.children.poses.mT).mT

    def combine(self, couplings: Couplings) -> Poses:
        mixed = couplings.astype(self.kernel.dtype).mT @ self.children.poses
        return jnp.einsum("...jk,kje->...je", mixed, self.kernel)


def route_conv(router: Router, children: Children, kernel: Kernel, window: Window) -> Capsules:
    """At each position, each child type casts one vote for each parent type."""
    _, *sides, types, child_dim = children.poses.shape
    parents, dim = kernel.shape[-2:]
    positions, taps = window.positions(sides), window.offsets * child_dim
    stored = forms.conv_routing_form(types) == "stored"

    def route(children: Children) -> Capsules:
        voters = voters_of(children, window)
        if stored:
            votes = convolve_each_type(convolve, children.poses, kernel, window)
            return router(StoredVotes(votes.swapaxes(-3, -2), children=voters, reach=Reach()))
        sums = extract_windows(children.poses.sum(-2), window)
        sums = rearrange(sums, "... offsets dim -> ... (offsets dim)")
        return router(
            _ConvVotes(kernel.reshape(taps, parents, dim), sums, children=voters, reach=Reach())
        )

    if stored:
        most = forms.stored_size() // (positions * types * parents * dim)
    else:
        most = forms.tile_size() // (positions * taps * max(types, parents))
    return tiling.over_examples(route, children, most)


def route_transposed(
    router: Router, children: Children, kernel: Kernel, window: Window
) -> Capsules:
    """The same with a transposed convolution, which enlarges the map by the stride."""

    def route(children: Children) -> Capsules:
        votes = convolve_each_type(convolve_transposed, children.poses, kernel, window)
        voters = nearest_voters(children, window)
        return router(StoredVotes(votes.swapaxes(-3, -2), children=voters, reach=Reach()))

    per_example = math.prod((*children.poses.shape[1:-1], *window.strides, *kernel.shape[-2:]))
    return tiling.over_examples(route, children, forms.stored_size() // per_example)


def voters_of(children: Children, window: Window) -> Children:
    """At each position, a child type's pose is its whole window, and its activation the mean."""
    windows = extract_windows(children.poses.mT, window)
    poses = rearrange(windows, "... offsets dim types -> ... types (offsets dim)")
    activations = extract_windows(children.activations, window).mean(-2)
    return Children(poses, activations, masks.of_voters(children.mask, window))


def nearest_voters(children: Children, window: Window) -> Children:
    """At each position of a map that has grown by the stride, the capsules that lie nearest."""
    voters = children._replace(mask=masks.of_voters(children.mask))
    return jax.tree.map(lambda x: enlarge(x, window.strides), voters)


def convolve_each_type(
    convolution: Callable[[Array, Array, Window], Array],
    poses: Float[Array, "batch *sides children child_dim"],
    kernel: Kernel,
    window: Window,
) -> Float[Array, "batch *positions children parents dim"]:
    maps = rearrange(poses, "b ... children child_dim -> (b children) ... child_dim")
    votes = convolution(maps, rearrange(kernel, "... parents dim -> ... (parents dim)"), window)
    return rearrange(
        votes,
        "(b children) ... (parents dim) -> b ... children parents dim",
        children=poses.shape[-2],
        dim=kernel.shape[-1],
    )
