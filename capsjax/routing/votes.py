"""What a routing rule sees of the votes, however they are made.

Votes are an object, not a tensor. A rule hands it a function of one tile, and the object runs
that function over all tiles, so that layout and tiling never show in a rule.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.ops.squash import at_least_float32
from capsjax.routing.capsules import Capsules, Children, Couplings, Poses
from capsjax.routing.competition import FAR_BELOW_ANY_LOGIT, Competition, Reach


class Gaussians(NamedTuple):
    """One for each parent, by which `Votes.moments` shares the children out.

    A vote's logit is peak − ½ Σ (vote − mean)² / variance.

    Example:
        >>> import capsjax
        >>> def by_distance(mean):
        ...     return capsjax.Gaussians(mean, variance=1 + 0 * mean, peak=0 * mean[..., 0])
    """

    mean: Poses
    variance: Poses
    peak: Float[Array, "... parents"]


class Moments(NamedTuple):
    """The weighted sums, over the children, of 1, of vote − centre, and of its square.

    Example:
        >>> def mean_of(moments, centre):
        ...     return centre + moments.first / moments.mass[..., None]
    """

    mass: Float[Array, "... parents"]
    first: Poses
    second: Poses


class Tile(abc.ABC):
    """The votes of some children, which `Votes` hands to a function of your rule.

    Logits and couplings are `[..., children in the tile, parents]`. For a child that does not
    exist, `select` and `softmax` give zeros.

    Example:
        >>> def couple(tile, poses):
        ...     return tile.softmax(tile.agreement(poses))
    """

    @abc.abstractmethod
    def agreement(self, poses: Poses) -> Couplings:
        """⟨vote[i, j], poses[j]⟩"""

    @abc.abstractmethod
    def combine(self, couplings: Couplings) -> Poses:
        """Σ_i couplings[i, j] · vote[i, j]"""

    @abc.abstractmethod
    def explicit(self) -> Float[Array, "... children parents dim"]:
        """The votes themselves, which the two methods above often need not form."""

    @abc.abstractmethod
    def select(self, table: Array | float) -> Couplings:
        """This tile's part of a table that broadcasts to `[..., children, parents]`."""

    @abc.abstractmethod
    def softmax(self, logits: Couplings) -> Couplings:
        """Shares each child out among the parents that compete for it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Votes(abc.ABC):
    """The vote of every child for every parent, which a layer hands to a rule.

    The votes may never be formed. So a rule works on them through the methods below.

    Attributes:
        children: the voters' `poses` `[..., children, child_dim]`, their `activations`
            `[..., children]`, and their `mask`, which may be None.
        reach: for the votes of a map, the positions that a child votes at.
        competition, bias: the layer's options, which the methods honour.

    Example:
        >>> import capsjax
        >>> def one_pass(votes, iterations):
        ...     poses = capsjax.squash(votes.uniform_sum())
        ...     return capsjax.Capsules(poses, capsjax.length(poses), votes.uniform_couplings())
    """

    children: Children
    reach: Reach | None = None
    competition: Competition = Competition()
    bias: Float[Array, "parents dim"] | float = 0.0

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """`[..., children, parents, dim]`, as if the votes were stored."""

    @abc.abstractmethod
    def total(self) -> Poses:
        """Σ_i vote[i, j]"""

    @abc.abstractmethod
    def sweep(self, function: Callable[..., Any], *state: Any) -> Any:
        """Adds up `function(tile, *state)`, which sums over a tile's children, over all tiles."""

    @abc.abstractmethod
    def couplings(self, couple: Callable[..., Couplings], *state: Any) -> Couplings:
        """Joins `couple(tile, *state)` of all tiles."""

    @property
    def count(self) -> Float[Array, "... 1 1"] | int:
        """How many children exist, and at least 1. It broadcasts against the parents' poses."""
        if (mask := self.children.mask) is None:
            return self.shape[-3]
        return jnp.maximum(mask.sum(-1), 1)[..., None, None]

    def centre(self) -> Poses:
        """The plain mean of the votes, without a gradient, about which to take first `moments`."""
        return jax.lax.stop_gradient(at_least_float32(self.total()) / self.count)

    def across_positions(self) -> Self:
        """The same votes, with the parents at all positions that a child reaches competing."""
        competition = dataclasses.replace(self.competition, reach=self.reach)
        return dataclasses.replace(self, competition=competition)

    def across_windows(self) -> Self:
        """The same only where a capsule lies in several windows, and votes in each apart."""
        return self.across_positions() if self.reach and self.reach.window else self

    def uniform_couplings(self) -> Couplings:
        """The softmax of equal logits."""
        return existing(
            jnp.broadcast_to(self._uniform_share(), self.shape[:-1]), self.children.mask
        )

    def uniform_sum(self) -> Poses:
        """The first pass of most rules: `weighted_sum` with uniform couplings, but cheaper."""
        if isinstance(share := self._uniform_share(), float):
            return at_least_float32(self.total()) * share + self.bias
        return self.weighted_sum(lambda tile: tile.select(share))

    def weighted_sum(self, couple: Callable[..., Couplings], *state: Any) -> Poses:
        """Σ_i c[i, j] · vote[i, j] + bias[j], where c is `couple(tile, *state)`."""

        def combine(tile: Tile, *state: Any) -> Poses:
            return at_least_float32(tile.combine(couple(tile, *state)))

        return self.sweep(combine, *state) + self.bias

    def agreeing_sum(self, poses: Poses) -> tuple[Poses, Couplings]:
        """One pass of routing by agreement: `weighted_sum` and its couplings, which are

        c[i] = softmax(⟨vote[i, j], poses[j]⟩)
        """

        def couple(tile: Tile, poses: Poses) -> Couplings:
            return tile.softmax(tile.agreement(poses))

        return self.weighted_sum(couple, poses), self.couplings(couple, poses)

    def moments(self, centre: Poses, gaussians: Gaussians | None) -> tuple[Moments, Couplings]:
        """One pass of a mixture: `Moments` with the weights c[i, j] · activation[i], and c.

        These are the softmax of the Gaussians' logits, or uniform without any. Squares about a
        `centre` near the mean do not cancel when the variance is taken.
        """

        def about(tile: Tile, point: Poses) -> Array:
            return at_least_float32(tile.explicit()) - point[..., None, :, :]

        def couple(tile: Tile) -> Couplings:
            if gaussians is None:
                return tile.select(self._uniform_share())
            squares = jnp.square(about(tile, gaussians.mean))
            distances = (squares * (1 / gaussians.variance)[..., None, :, :]).sum(-1)
            return tile.softmax(gaussians.peak[..., None, :] - distances / 2)

        def of_a_tile(tile: Tile) -> Moments:
            weights = couple(tile) * tile.select(self.children.activations[..., None])
            offsets = about(tile, centre)
            weighted = weights[..., None] * offsets
            return Moments(weights.sum(-2), weighted.sum(-3), (weighted * offsets).sum(-3))

        return self.sweep(of_a_tile), self.couplings(couple)

    def _uniform_share(self) -> Float[Array, "#batch *positions children 1"] | float:
        reach, parents, mask = self.competition.reach, self.shape[-2], self.children.mask
        if not reach:
            return 1 / (parents + self.competition.leaky)
        if reach.window:  # Children near the border reach fewer positions.
            voters = jnp.ones((1, *self.shape[1:-2])) if mask is None else mask
            reached = reach.pool(voters, jnp.add, 0)
        elif mask is None:
            return 1 / (math.prod(self.shape[1:-3]) * parents + self.competition.leaky)
        else:
            reached = mask.sum(tuple(range(1, mask.ndim - 1)), keepdims=True)
        rivals = jnp.maximum(reached[..., None], 1) * parents + self.competition.leaky
        return existing(1 / rivals, mask)


def existing(
    table: Couplings, mask: Float[Array, "... children"] | None, or_else: float = 0
) -> Array:
    """With another value in the rows of the children that do not exist."""
    return table if mask is None else jnp.where(mask[..., None] > 0, table, or_else)


class SingleTile(Votes, Tile):
    """Votes that are few enough to be their own only tile."""

    def sweep(self, function: Callable[..., Any], *state: Any) -> Any:
        return function(self, *state)

    def couplings(self, couple: Callable[..., Couplings], *state: Any) -> Couplings:
        return couple(self, *state)

    def select(self, table: Array | float) -> Couplings:
        return existing(jnp.broadcast_to(table, self.shape[:-1]), self.children.mask)

    def softmax(self, logits: Couplings) -> Couplings:
        logits = existing(logits, mask := self.children.mask, FAR_BELOW_ANY_LOGIT)
        return existing(self.competition.softmax_of_map(logits.mT).mT, mask)


# A rule with its pass count and options filled in.
Router = Callable[[Votes], Capsules]
