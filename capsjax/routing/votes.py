"""What a routing rule sees of the votes, however they are made.

Votes are an object, not a tensor. A rule hands it a function of one tile, and the object runs
that function over all tiles, so that layout and tiling never show in a rule.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

from jaxtyping import Array, Float

from capsjax.ops.squash import at_least_float32
from capsjax.routing.capsules import Couplings, Poses
from capsjax.routing.competition import Competition


class Tile(abc.ABC):
    """Some of the votes. Logits and couplings are `[..., children in the tile, parents]`."""

    @abc.abstractmethod
    def agreement(self, poses: Poses) -> Couplings:
        """⟨vote[i, j], poses[j]⟩"""

    @abc.abstractmethod
    def combine(self, couplings: Couplings) -> Poses:
        """Σ_i couplings[i, j] · vote[i, j]"""

    @abc.abstractmethod
    def select(self, table: Float[Array, "children parents"]) -> Couplings:
        """This tile's part of a table that all examples and positions share."""

    @abc.abstractmethod
    def softmax(self, logits: Couplings) -> Couplings:
        """Shares each child out among the parents that compete for it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Votes(abc.ABC):
    """The vote of every child for every parent.

    The `state` of a sweep holds arrays with values for each parent, such as poses. Pass them
    rather than closing over them, since a tile may cover only some of the examples.
    """

    competition: Competition = Competition()
    bias: Float[Array, "parents dim"] | float = 0.0
    is_map: bool = False  # The two axes before the children are rows and columns.

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """`[..., children, parents, dim]`, as if the votes were stored."""

    @abc.abstractmethod
    def explicit(self) -> Float[Array, "... children parents dim"]:
        """The whole vote tensor."""

    @abc.abstractmethod
    def total(self) -> Poses:
        """Σ_i vote[i, j]"""

    @abc.abstractmethod
    def sweep(self, function: Callable[..., Any], *state: Any) -> Any:
        """Adds up `function(tile, *state)`, which sums over a tile's children, over all tiles."""

    @abc.abstractmethod
    def couplings(self, couple: Callable[..., Couplings], *state: Any) -> Couplings:
        """Joins `couple(tile, *state)` of all tiles."""

    def across_positions(self) -> Self:
        """The same votes, with parents at all positions competing, if there are positions."""
        competition = dataclasses.replace(self.competition, across_positions=self.is_map)
        return dataclasses.replace(self, competition=competition)

    @property
    def uniform_coupling(self) -> float:
        """The softmax of equal logits."""
        positions = math.prod(self.shape[-5:-3]) if self.competition.across_positions else 1
        return 1 / (positions * self.shape[-2] + self.competition.leaky)

    def uniform_sum(self) -> Poses:
        """The first pass of most rules: `weighted_sum` with uniform couplings, but cheaper."""
        return at_least_float32(self.total()) * self.uniform_coupling + self.bias

    def weighted_sum(self, couple: Callable[..., Couplings], *state: Any) -> Poses:
        """Σ_i c[i, j] · vote[i, j] + bias[j], where c is `couple(tile, *state)`."""

        def combine(tile: Tile, *state: Any) -> Poses:
            return at_least_float32(tile.combine(couple(tile, *state)))

        return self.sweep(combine, *state) + self.bias
