"""3D-convolutional votes, routed without forming them.

The paper stacks the child types into one volume and slides 3D kernels over it, one capsule deep.
That is one 2D convolution shared by the child types: vote[p, i, j] = W[j]ᵀ · window[p, i].
W does not depend on the child i, so it can be applied after the sum over children.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import tiling
from capsjax.routing.capsules import Couplings, Poses
from capsjax.routing.competition import Competition
from capsjax.routing.votes import Tile, Votes


@dataclasses.dataclass(frozen=True)
class _ConvTile(Tile):
    """All positions and children of some examples, with the children last."""

    competition: Competition
    windows: Float[Array, "batch rows columns taps children"]
    kernel: Float[Array, "taps parents dim"]

    def agreement(self, poses: Poses) -> Couplings:
        pulled_back = jnp.einsum("bhwje,kje->bhwjk", poses.astype(self.kernel.dtype), self.kernel)
        return (pulled_back @ self.windows).mT

    def combine(self, couplings: Couplings) -> Poses:
        weights = couplings.astype(self.kernel.dtype).mT
        mixed = jnp.einsum("bhwji,bhwki->bhwjk", weights, self.windows)
        return jnp.einsum("bhwjk,kje->bhwje", mixed, self.kernel)

    def select(self, table: Float[Array, "children parents"]) -> Couplings:
        return jnp.broadcast_to(table, self.windows.shape[:3] + table.shape)

    def softmax(self, logits: Couplings) -> Couplings:
        logits = logits.mT
        if not self.competition.across_positions:
            return self.competition.softmax(logits, -2).mT
        rivals = logits.reshape(len(logits), -1, logits.shape[-1])
        return self.competition.softmax(rivals, -2).reshape(logits.shape).mT


@dataclasses.dataclass(frozen=True)
class ConvVotes(Votes):
    """At each position, each child type casts one vote for each parent type.

    Tiles are runs of examples, so that parents can compete across positions inside one.
    """

    poses: Float[Array, "batch height width children child_dim"]
    kernel: Float[Array, "size size child_dim parents dim"]
    window: Window
    is_map: bool = dataclasses.field(default=True, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        batch, height, width, children, _ = self.poses.shape
        rows, columns = self.window.count(height), self.window.count(width)
        return (batch, rows, columns, children, *self.kernel.shape[-2:])

    def explicit(self) -> Float[Array, "batch rows columns children parents dim"]:
        tile = self._tile(self.poses)
        return jnp.einsum("bhwki,kje->bhwije", tile.windows, tile.kernel)

    def total(self) -> Poses:
        tile = self._tile(self.poses.sum(3, keepdims=True))
        return jnp.einsum("bhwk,kje->bhwje", tile.windows.squeeze(4), tile.kernel)

    def sweep(self, function: Callable[..., Any], *state: Any) -> Any:
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def run(examples: tuple[Array, tuple]) -> Any:
            poses, state = examples
            return function(self._tile(poses), *state)

        batch, rows, columns, children, parents, _ = self.shape
        taps = self.window.size**2 * self.poses.shape[-1]
        most = forms.tile_size() // (rows * columns * taps * max(children, parents))
        tiles = jax.tree.map(lambda x: tiling.split(x, most), (self.poses, state))
        return jax.tree.map(lambda x: tiling.join(x, batch), jax.lax.map(run, tiles))

    def couplings(self, couple: Callable[..., Couplings], *state: Any) -> Couplings:
        return self.sweep(couple, *state)

    def _tile(self, poses: Float[Array, "batch height width children child_dim"]) -> _ConvTile:
        windows = extract_windows(poses.mT, self.window)
        windows = windows.reshape(*windows.shape[:3], -1, windows.shape[-1])
        return _ConvTile(
            self.competition, windows, self.kernel.reshape(-1, *self.kernel.shape[-2:])
        )
