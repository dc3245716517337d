"""Dense votes: vote[i, j] = W[i, j]ᵀ · u[i]."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float, Int

from capsjax.ops import forms
from capsjax.ops.short_axes import inner, repeat
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules, Children, Couplings, Poses
from capsjax.routing.competition import Competition
from capsjax.routing.stored import StoredVotes
from capsjax.routing.votes import Router, Tile, Votes, existing

Kernel = Float[Array, "parents dim child_dim children"]


@dataclasses.dataclass(frozen=True)
class _DenseTile(Tile):
    """Some children of all examples. The children lie last, so that loops vectorise over them."""

    competition: Competition
    count: int  # The children of all tiles. Any past them are padding.
    indices: Int[Array, " children"]
    poses: Float[Array, "batch child_dim children"]
    kernel: Float[Array, "parents dim child_dim*children"]
    mask: Float[Array, "batch children"] | None

    def agreement(self, poses: Poses) -> Couplings:
        pulled_back = jnp.einsum(
            "jbe,jek->jbk", poses.astype(self.kernel.dtype).swapaxes(0, 1), self.kernel
        )
        logits = inner(pulled_back.reshape(-1, *self.poses.shape), self.poses[None], 2)
        return rearrange(logits, "parents b 1 children -> b children parents")

    def combine(self, couplings: Couplings) -> Poses:
        parents, child_dim = len(self.kernel), self.poses.shape[1]
        weights = couplings.astype(self.poses.dtype)
        weights = rearrange(weights, "b children parents -> parents b 1 children")
        weighted = repeat(weights, child_dim, 2) * repeat(self.poses[None], parents, 0)
        weighted = rearrange(weighted, "parents b dim children -> parents b (dim children)")
        return jnp.einsum("jbk,jek->jbe", weighted, self.kernel).swapaxes(0, 1)

    def explicit(self) -> Float[Array, "batch children parents dim"]:
        kernel = self.kernel.reshape(*self.kernel.shape[:2], *self.poses.shape[1:])
        return jnp.einsum("bdi,jedi->bije", self.poses, kernel)

    def select(self, table: Array | float) -> Couplings:
        table = jnp.broadcast_to(table, jnp.broadcast_shapes(jnp.shape(table), (self.count, 1)))
        rows = jnp.take(table, self.indices, -2, fill_value=0)
        shape = len(self.poses), len(self.indices), len(self.kernel)
        return existing(jnp.broadcast_to(rows, shape), self.mask)

    def softmax(self, logits: Couplings) -> Couplings:
        logits = rearrange(existing(logits, self.mask), "b children parents -> parents b children")
        couplings = self.competition.softmax(logits, axis=0)
        if self.count % len(self.indices):
            couplings *= self.indices < self.count
        return existing(rearrange(couplings, "parents b children -> b children parents"), self.mask)


@dataclasses.dataclass(frozen=True)
class _DenseVotes(Votes):
    """Never formed. Tiles are runs of children."""

    kernel: Kernel

    @property
    def shape(self) -> tuple[int, ...]:
        parents, dim, _, children = self.kernel.shape
        return (len(self.children.poses), children, parents, dim)

    def total(self) -> Poses:
        batch, _, parents, dim = self.shape
        poses = self.children.poses.mT.reshape(batch, -1)
        return (poses @ self.kernel.reshape(parents * dim, -1).T).reshape(-1, parents, dim)

    def sweep(self, function: Callable[..., Any], *state: Any) -> Any:
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def run(tile: tuple[Any, ...]) -> Any:
            return function(_DenseTile(self.competition, self.shape[1], *tile), *state)

        def add(total: Any, tile: tuple[Any, ...]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, run(tile)), None

        tiles = self._tiles()
        shapes = jax.eval_shape(run, jax.tree.map(lambda part: part[0], tiles))
        return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), tiles)[0]

    def couplings(self, couple: Callable[..., Couplings], *state: Any) -> Couplings:
        def run(tile: tuple[Any, ...]) -> Array:
            return couple(_DenseTile(self.competition, self.shape[1], *tile), *state).swapaxes(0, 1)

        return tiling.join(jax.lax.map(run, self._tiles()), self.shape[1]).swapaxes(0, 1)

    def _tiles(self) -> tuple[Any, ...]:
        batch, _, parents, dim = self.shape
        most = forms.tile_size() // (parents * self.kernel.shape[2] * batch)
        most = 1 << max(most.bit_length() - 1, 0)
        poses = tiling.split(self.children.poses.mT, most, axis=2)
        kernel = tiling.split(self.kernel, most, axis=3).reshape(len(poses), parents, dim, -1)
        mask = jax.tree.map(lambda x: tiling.split(x, most, axis=1), self.children.mask)
        return jnp.arange(poses[:, 0, 0].size).reshape(len(poses), -1), poses, kernel, mask


def route_dense(router: Router, children: Children, kernel: Kernel) -> Capsules:
    """One transform for each child and parent."""
    parents, dim, child_dim, count = kernel.shape
    if forms.dense_routing_form(child_dim, dim) == "vote_free":
        return router(_DenseVotes(kernel, children=children))

    def route(children: Children) -> Capsules:
        votes = jnp.einsum("bid,jedi->bjie", children.poses, kernel)
        return router(StoredVotes(votes, children=children))

    return tiling.over_examples(route, children, forms.stored_size() // (count * parents * dim))
