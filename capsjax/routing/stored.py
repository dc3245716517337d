"""Votes held in a plain array."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.ops.short_axes import add_up, repeat
from capsjax.ops.squash import at_least_float32
from capsjax.routing.capsules import Couplings, Poses
from capsjax.routing.votes import SingleTile


@dataclasses.dataclass(frozen=True)
class StoredVotes(SingleTile):
    """With the children next to the pose, each sum of routing is a batched matrix product."""

    array: Float[Array, "... parents children dim"]

    @property
    def shape(self) -> tuple[int, ...]:
        *leading, parents, children, dim = self.array.shape
        return (*leading, children, parents, dim)

    def explicit(self) -> Float[Array, "... children parents dim"]:
        return self.array.swapaxes(-2, -3)

    def total(self) -> Poses:
        return self.array.sum(-2)

    def agreement(self, poses: Poses) -> Couplings:
        return jnp.einsum("...jie,...je->...ji", self.array, poses.astype(self.array.dtype)).mT

    def combine(self, couplings: Couplings) -> Poses:
        return jnp.einsum("...ji,...jie->...je", couplings.astype(self.array.dtype).mT, self.array)


@dataclasses.dataclass(frozen=True)
class StackedVotes(SingleTile):
    """One plane of votes for each child, which is how a transform for each child leaves them.

    The sums are elementwise. On a CPU that costs less than the transposes that products would need.
    """

    array: Float[Array, "children ... dim parents"]

    @property
    def shape(self) -> tuple[int, ...]:
        children, *leading, dim, parents = self.array.shape
        return (*leading, children, parents, dim)

    def explicit(self) -> Float[Array, "... children parents dim"]:
        return jnp.moveaxis(self.array, 0, -3).mT

    def total(self) -> Poses:
        return self._add_planes(self._planes)

    def agreement(self, poses: Poses) -> Couplings:
        products = self._planes * poses.mT.reshape(1, -1, *self.array.shape[-2:])
        return jnp.moveaxis(add_up(products, 2).reshape(self.array[..., 0, :].shape), 0, -2)

    def combine(self, couplings: Couplings) -> Poses:
        children, _, dim, parents = self._planes.shape
        weights = jnp.moveaxis(couplings, -2, 0).reshape(children, -1, 1, parents)
        return self._add_planes(self._planes * repeat(weights, dim, 2))

    @property
    def _planes(self) -> Float[Array, "children positions dim parents"]:
        return at_least_float32(self.array).reshape(len(self.array), -1, *self.array.shape[-2:])

    def _add_planes(self, planes: Array) -> Poses:
        """As a product, since XLA reduces a first axis slowly on a CPU."""
        total = jnp.matmul(
            jnp.ones(len(planes)), planes.reshape(len(planes), -1), precision="highest"
        )
        return total.reshape(self.array.shape[1:]).mT
