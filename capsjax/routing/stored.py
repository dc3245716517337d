"""Votes held in a plain array."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float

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
