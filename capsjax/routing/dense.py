"""Dense votes, vote[i, j] = W[i, j]ᵀ · u[i], routed without forming them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from capsjax.ops import forms
from capsjax.ops.short_axes import add_up, repeat
from capsjax.routing import tiling
from capsjax.routing.capsules import Couplings, Poses
from capsjax.routing.competition import Competition
from capsjax.routing.votes import Tile, Votes


@dataclasses.dataclass(frozen=True)
class _DenseTile(Tile):
    """Some children of all examples. The children lie last, so that loops vectorise over them."""

    competition: Competition
    indices: Int[Array, " children"]
    poses: Float[Array, "batch child_dim children"]
    kernel: Float[Array, "parents dim child_dim*children"]

    def agreement(self, poses: Poses) -> Couplings:
        pulled_back = jnp.einsum(
            "jbe,jek->jbk", poses.astype(self.kernel.dtype).swapaxes(0, 1), self.kernel
        )
        children = self._poses_for_each_parent()
        logits = add_up(pulled_back.reshape(children.shape) * children, 2)
        return logits.squeeze(2).transpose(1, 2, 0)

    def combine(self, couplings: Couplings) -> Poses:
        weights = couplings.astype(self.poses.dtype).transpose(2, 0, 1)[:, :, None]
        weighted = repeat(weights, self.poses.shape[1], 2) * self._poses_for_each_parent()
        weighted = weighted.reshape(*weighted.shape[:2], -1)
        return jnp.einsum("jbk,jek->jbe", weighted, self.kernel).swapaxes(0, 1)

    def select(self, table: Float[Array, "children parents"]) -> Couplings:
        rows = table.at[self.indices].get(mode="clip")
        return jnp.broadcast_to(rows, (len(self.poses), *rows.shape))

    def softmax(self, logits: Couplings) -> Couplings:
        return self.competition.softmax(logits.transpose(2, 0, 1), 0).transpose(1, 2, 0)

    def _poses_for_each_parent(self) -> Float[Array, "parents batch child_dim children"]:
        return repeat(self.poses[None], len(self.kernel), 0)


@dataclasses.dataclass(frozen=True)
class DenseVotes(Votes):
    """One transform for each child and parent. Tiles are runs of children."""

    poses: Float[Array, "batch children child_dim"]
    kernel: Float[Array, "parents dim child_dim children"]

    @property
    def shape(self) -> tuple[int, ...]:
        parents, dim, _, children = self.kernel.shape
        return (len(self.poses), children, parents, dim)

    def explicit(self) -> Float[Array, "batch children parents dim"]:
        return jnp.einsum("bid,jedi->bije", self.poses, self.kernel)

    def total(self) -> Poses:
        parents, dim, *_ = self.kernel.shape
        poses = self.poses.swapaxes(1, 2).reshape(len(self.poses), -1)
        return (poses @ self.kernel.reshape(parents * dim, -1).T).reshape(-1, parents, dim)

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
        batch, children, parents, dim = self.shape
        most = forms.tile_size() // (parents * self.poses.shape[-1] * batch)
        most = 1 << max(most.bit_length() - 1, 0)
        poses = tiling.split(self.poses.swapaxes(1, 2), most, axis=2)
        kernel = tiling.split(self.kernel, most, axis=3).reshape(len(poses), parents, dim, -1)
        return tiling.split(jnp.arange(children), most), poses, kernel
