"""The votes of matrix capsules (Hinton et al., 2018), where each capsule of a map votes apart."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import masks, tiling
from capsjax.routing.capsules import Capsules, Children
from capsjax.routing.competition import Reach
from capsjax.routing.stored import StackedVotes
from capsjax.routing.votes import Router


def route_windowed(
    router: Router,
    children: Children,
    kernel: Float[Array, "offsets*types child_dim parents dim"],
    window: Window,
) -> Capsules:
    """One transform for each offset in the window, child type and parent type."""

    def route(children: Children) -> Capsules:
        voters = voters_of(children, window)
        votes = _stack(voters.poses, kernel)
        return router(StackedVotes(votes, children=voters, reach=Reach(window)))

    per_example = window.positions(children.poses.shape[1:-2]) * kernel[:, 0].size
    return tiling.over_examples(route, children, forms.tile_size() // per_example)


def route_with_coordinates(
    router: Router, children: Children, kernel: Float[Array, "types child_dim parents dim"]
) -> Capsules:
    """All positions share the transforms, and add their coordinates to a vote's first entries."""
    _, *sides, types, _ = children.poses.shape
    parents, dim = kernel.shape[-2:]
    count = math.prod(sides) * types

    def route(children: Children) -> Capsules:
        votes = _stack(children.poses, kernel)
        places = coordinates(sides, dim)[..., None]
        if children.mask is not None:
            places *= jnp.moveaxis(children.mask, -1, 0)[..., None, None]
        votes += places.astype(votes.dtype)
        votes = rearrange(votes, "types b ... dim parents -> (... types) b dim parents")
        return router(StackedVotes(votes, children=flattened(children)))

    return tiling.over_examples(route, children, forms.tile_size() // (count * parents * dim))


def flattened(children: Children) -> Children:
    """All the capsules of a map, along one axis."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, 1, children.poses.ndim - 1), children)


def voters_of(children: Children, window: Window) -> Children:
    """At each position, all the capsules in its window."""
    offsets = 1 + window.axes
    poses, activations = (
        jax.lax.collapse(extract_windows(x, window), offsets, offsets + 2) for x in children[:2]
    )
    mask = masks.of_voters(children.mask, window)
    return Children(poses, activations, None if mask is None else jnp.tile(mask, window.offsets))


def coordinates(sides: Sequence[int], dim: int) -> Float[Array, "*sides dim"]:
    """Each position's place along each axis, from 0 to 1, and then zeros."""
    places = (np.moveaxis(np.indices(sides), 0, -1) + 0.5) / sides
    return jnp.asarray(places @ np.eye(len(sides), dim), float)


def _stack(
    poses: Float[Array, "batch *positions children child_dim"],
    kernel: Float[Array, "children child_dim parents dim"],
) -> Float[Array, "children batch *positions dim parents"]:
    count, child_dim, parents, dim = kernel.shape
    rows = jnp.moveaxis(poses, -2, 0).reshape(count, -1, child_dim)
    votes = rows @ kernel.mT.reshape(count, child_dim, -1)
    return votes.reshape(count, *poses.shape[:-2], dim, parents)
