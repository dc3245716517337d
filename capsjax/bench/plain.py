"""Routed layers whose votes are formed whole, from their definitions, to check the fast forms."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from capsjax.layers.routed import ConvCaps, DenseCaps
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing.capsules import Capsules, Children
from capsjax.routing.competition import Reach
from capsjax.routing.layer import VoteForms, Voting
from capsjax.routing.stored import StoredVotes
from capsjax.routing.votes import Router


class PlainDenseCaps(DenseCaps):
    @nn.nowrap
    def _route(self, voting: Voting, children: Children, kernel: Array | None = None) -> Capsules:
        return super()._route(voting._replace(forms=VoteForms(_dense, None)), children, kernel)


class PlainConvCaps(ConvCaps):
    @nn.nowrap
    def _route(self, voting: Voting, children: Children, kernel: Array | None = None) -> Capsules:
        kind = {"3d": _shared, "windowed": _windowed, "transposed": _transposed}[self.votes]
        route = functools.partial(kind, window=Window(self.kernel_size, self.stride, self.padding))
        return super()._route(voting._replace(forms=VoteForms(route, None)), children, kernel)


def _dense(router: Router, children: Children, kernel: Array) -> Capsules:
    votes = jnp.einsum("bid,jedi->bjie", children.poses, kernel)
    return router(StoredVotes(votes, children=children))


def _shared(router: Router, children: Children, kernel: Array, window: Window) -> Capsules:
    windows = jnp.moveaxis(extract_windows(children.poses, window), 3, 4)
    poses = jax.lax.collapse(windows, 4, 6)  # A child's pose is its type's whole window.
    votes = jnp.einsum("bhwik,kje->bhwjie", poses, jax.lax.collapse(kernel, 0, 3))
    voters = Children(poses, extract_windows(children.activations, window).mean(3))
    return router(StoredVotes(votes, children=voters, reach=Reach()))


def _windowed(router: Router, children: Children, kernel: Array, window: Window) -> Capsules:
    voters = jax.tree.map(lambda x: jax.lax.collapse(extract_windows(x, window), 3, 5), children)
    votes = jnp.einsum("bhwid,idje->bhwjie", voters.poses, kernel)
    return router(StoredVotes(votes, children=voters, reach=Reach(window)))


def _transposed(router: Router, children: Children, kernel: Array, window: Window) -> Capsules:
    def of_one_type(poses: Array) -> Array:
        flat_kernel = jax.lax.collapse(kernel, 3, 5)
        votes = jax.lax.conv_transpose(poses, flat_kernel, window.strides, "SAME")
        return votes.reshape(*votes.shape[:3], *kernel.shape[3:])

    votes = jax.vmap(of_one_type, in_axes=3, out_axes=4)(children.poses)
    down, across = window.strides
    voters = jax.tree.map(lambda x: x.repeat(down, 1).repeat(across, 2), children)
    return router(StoredVotes(votes, children=voters, reach=Reach()))
