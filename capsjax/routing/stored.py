"""Votes held in a plain array."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.routing.capsules import Couplings, Poses
from capsjax.routing.votes import Tile, Votes


@dataclasses.dataclass(frozen=True)
class StoredVotes(Votes, Tile):
    """An array of votes, which is its own single tile."""

    array: Float[Array, "... children parents dim"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def explicit(self) -> Float[Array, "... children parents dim"]:
        return self.array

    def total(self) -> Poses:
        return self.array.sum(-3)

    def sweep(self, function: Callable[..., Any], *state: Any) -> Any:
        return function(self, *state)

    def couplings(self, couple: Callable[..., Couplings], *state: Any) -> Couplings:
        return couple(self, *state)

    def agreement(self, poses: Poses) -> Couplings:
        return jnp.einsum("...ije,...je->...ij", self.array, poses.astype(self.array.dtype))

    def combine(self, couplings: Couplings) -> Poses:
        return jnp.einsum("...ij,...ije->...je", couplings.astype(self.array.dtype), self.array)

    def select(self, table: Float[Array, "children parents"]) -> Couplings:
        return jnp.broadcast_to(table, self.shape[:-1])

    def softmax(self, logits: Couplings) -> Couplings:
        return self.competition.softmax_of_map(logits)


def in_chosen_form(votes: Votes) -> Votes:
    """The votes as they are, or stored if that form was asked for."""
    if forms.routing_form() == "vote_free":
        return votes
    shared = {field.name: getattr(votes, field.name) for field in dataclasses.fields(Votes)}
    return StoredVotes(votes.explicit(), **shared)
