"""Dense votes, vote[i, j] = W[i, j]ᵀ · u[i], routed without forming them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from capsjax.ops import forms
from capsjax.routing import tiling
from capsjax.routing.capsules import Couplings, Poses
from capsjax.routing.votes import Competition, Tile, Votes


@dataclasses.dataclass(frozen=True)
class _DenseTile(Tile):
    """Some children of all examples. The batch lies last, so that every loop vectorises over it."""

    competition: Competition
    indices: Int[Array, " children"]
    poses: Float[Array, "children child_dim batch"]
    kernel: Float[Array, "parents children child_dim dim"]

    def agreement(self, poses: Poses) -> Couplings:
        poses = poses.astype(self.kernel.dtype).transpose(1, 2, 0)
        pulled_back = jnp.einsum("jide,jeb->jidb", self.kernel, poses)
        return (pulled_back * self.poses).sum(2).T

    def combine(self, couplings: Couplings) -> Poses:
        weighted = couplings.astype(self.poses.dtype).T[:, :, None] * self.poses
        return jnp.einsum("jide,jidb->jeb", self.kernel, weighted).transpose(2, 0, 1)

    def select(self, table: Float[Array, "children parents"]) -> Couplings:
        rows = table.at[self.indices].get(mode="clip")
        return jnp.broadcast_to(rows, (self.poses.shape[-1], *rows.shape))

    def softmax(self, logits: Couplings) -> Couplings:
        return self.competition.softmax(logits.T, (0,)).T


@dataclasses.dataclass(frozen=True)
class DenseVotes(Votes):
    """One transform for each child and parent. Tiles are runs of children."""

    poses: Float[Array, "batch children child_dim"]
    kernel: Float[Array, "children parents child_dim dim"]

    @property
    def shape(self) -> tuple[int, ...]:
        children, parents, _, dim = self.kernel.shape
        return (len(self.poses), children, parents, dim)

    def explicit(self) -> Float[Array, "batch children parents dim"]:
        return jnp.einsum("bid,ijde->bije", self.poses, self.kernel)

    def total(self) -> Poses:
        return jnp.einsum("bid,ijde->bje", self.poses, self.kernel)

    def sweep(self, function: Callable[..., Any], *state: Any) -> Any:
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def run(tile: tuple[Array, ...]) -> Any:
            return function(_DenseTile(self.competition, *tile), *state)

        def add(total: Any, tile: tuple[Array, ...]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, run(tile)), None

        tiles = self._tiles()
        shapes = jax.eval_shape(run, tuple(part[0] for part in tiles))
        return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), tiles)[0]

    def couplings(self, couple: Callable[..., Couplings], *state: Any) -> Couplings:
        def run(tile: tuple[Array, ...]) -> Array:
            return couple(_DenseTile(self.competition, *tile), *state).swapaxes(0, 1)

        return tiling.join(jax.lax.map(run, self._tiles()), self.shape[1]).swapaxes(0, 1)

    def _tiles(self) -> tuple[Array, ...]:
        batch, children, parents, _ = self.shape
        most = forms.tile_size() // (parents * self.poses.shape[-1] * batch)
        return (
            tiling.split(jnp.arange(children), most),
            tiling.split(self.poses.transpose(1, 2, 0), most),
            tiling.split(self.kernel, most).swapaxes(1, 2),
        )
