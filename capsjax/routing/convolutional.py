"""3D-convolutional votes, and their transpose.

The paper stacks the child types into one volume and slides 3D kernels over it, one capsule deep.
That is one 2D convolution shared by the child types: vote[p, i, j] = W[j]ᵀ · window[p, i].
W does not depend on the child i, so it can be applied after the sum over children.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.conv import conv2d, conv2d_transposed
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules, Couplings, Poses
from capsjax.routing.competition import Reach
from capsjax.routing.stored import StoredVotes
from capsjax.routing.votes import Router, SingleTile

Kernel = Float[Array, "size size child_dim parents dim"]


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
    positions, taps = window.count(height) * window.count(width), window.size**2 * child_dim
    stored = forms.conv_routing_form(types) == "stored"

    def route(children: Capsules) -> Capsules:
        windows = extract_windows(children.poses.mT, window)
        windows = windows.reshape(*windows.shape[:3], taps, types).mT
        voters = Capsules(windows, extract_windows(children.activations, window).mean(3))
        if stored:
            votes = _convolve_each_type(lambda x, w: conv2d(x, w, window), children.poses, kernel)
            return router(StoredVotes(votes, children=voters, reach=Reach()))
        sums = extract_windows(children.poses.sum(3), window).reshape(*windows.shape[:3], taps)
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
    stride, (parents, dim) = window.stride, kernel.shape[-2:]

    def route(children: Capsules) -> Capsules:
        votes = _convolve_each_type(
            lambda x, w: conv2d_transposed(x, w, stride), children.poses, kernel
        )
        nearest = jax.tree.map(lambda x: x.repeat(stride, 1).repeat(stride, 2), children)
        return router(StoredVotes(votes, children=nearest, reach=Reach()))

    per_example = height * width * stride**2 * types * parents * dim
    return tiling.over_examples(route, children, forms.stored_size() // per_example)


def _convolve_each_type(
    convolve: Callable[[Array, Array], Array],
    poses: Float[Array, "batch height width children child_dim"],
    kernel: Kernel,
) -> Float[Array, "batch rows columns parents children dim"]:
    _, height, width, types, child_dim = poses.shape
    maps = poses.transpose(0, 3, 1, 2, 4).reshape(-1, height, width, child_dim)
    votes = convolve(maps, kernel.reshape(*kernel.shape[:3], -1))
    votes = votes.reshape(-1, types, *votes.shape[1:3], *kernel.shape[-2:])
    return votes.transpose(0, 2, 3, 4, 1, 5)
