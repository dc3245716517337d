"""The votes of matrix capsules (Hinton et al., 2018), where each capsule of a map votes apart."""

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules
from capsjax.routing.competition import Reach
from capsjax.routing.stored import StackedVotes
from capsjax.routing.votes import Router


def route_windowed(
    router: Router,
    children: Capsules,
    kernel: Float[Array, "offsets*types child_dim parents dim"],
    window: Window,
) -> Capsules:
    """One transform for each offset in the window, child type and parent type."""

    def route(children: Capsules) -> Capsules:
        voters = voters_of(children, window)
        votes = _stack(voters.poses, kernel)
        return router(StackedVotes(votes, children=voters, reach=Reach(window)))

    per_example = window.positions(children.poses.shape[1:3]) * kernel[:, 0].size
    return tiling.over_examples(route, children, forms.tile_size() // per_example)


def route_with_coordinates(
    router: Router, children: Capsules, kernel: Float[Array, "types child_dim parents dim"]
) -> Capsules:
    """All positions share the transforms, and add their row and column to two entries of a vote."""
    _, height, width, types, _ = children.poses.shape
    parents, dim = kernel.shape[-2:]
    count = height * width * types

    def route(children: Capsules) -> Capsules:
        votes = _stack(children.poses, kernel)
        votes += coordinates(height, width, dim)[..., None].astype(votes.dtype)
        votes = rearrange(votes, "types b h w dim parents -> (h w types) b dim parents")
        voters = jax.tree.map(lambda x: jax.lax.collapse(x, 1, 4), children)
        return router(StackedVotes(votes, children=voters))

    return tiling.over_examples(route, children, forms.tile_size() // (count * parents * dim))


def voters_of(children: Capsules, window: Window) -> Capsules:
    """At each position, all the capsules in its window."""
    return jax.tree.map(lambda x: jax.lax.collapse(extract_windows(x, window), 3, 5), children)


def coordinates(height: int, width: int, dim: int) -> Float[Array, "height width dim"]:
    """Each position's row and column, from 0 to 1, and then zeros."""
    rows, columns = ((jnp.arange(side) + 0.5) / side for side in (height, width))
    return rows[:, None, None] * jnp.eye(dim)[0] + columns[:, None] * jnp.eye(dim)[1]


def _stack(
    poses: Float[Array, "batch rows columns children child_dim"],
    kernel: Float[Array, "children child_dim parents dim"],
) -> Float[Array, "children batch rows columns dim parents"]:
    count, child_dim, parents, dim = kernel.shape
    rows = jnp.moveaxis(poses, 3, 0).reshape(count, -1, child_dim)
    votes = rows @ kernel.mT.reshape(count, child_dim, -1)
    return votes.reshape(count, *poses.shape[:3], dim, parents)
