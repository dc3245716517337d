"""One layer's routing: a kind of votes under a rule, by fused kernels or by array operations."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules, Children
from capsjax.routing.competition import Competition
from capsjax.routing.kernels.cpu.device import Processor
from capsjax.routing.kernels.cuda.device import Gpu
from capsjax.routing.kernels.kinds import Device, Needs
from capsjax.routing.kernels.votes import FusedVotes
from capsjax.routing.registry import get_rule
from capsjax.routing.votes import Votes

Bias = Float[Array, "parents dim"] | float
Operands = tuple[Children, Array, Bias, Mapping[str, Any]]  # The last are the rule's options.


class VoteForms(NamedTuple):
    """The ways to compute a kind of votes."""

    route: Callable[..., Capsules]  # Of a router, the children and the kernel.
    fused: Callable[..., FusedVotes] | None  # Of the children, the kernel and the `Needs`.
    array_forms: tuple[str, ...] = ("stored",)  # Those that `route` has.

    @property
    def name(self) -> str:
        """The function that routes, and its window."""
        route = functools.partial(self.route)
        return " ".join([route.func.__name__, *map(str, route.keywords.values())])


class KernelShape(NamedTuple):
    """How a layer's transforms lie in one array."""

    axes: str  # The window's z, y and x, child i and dim d, parent j and dim e.
    sizes: dict[str, int]  # Of the axes z, y, x and i.
    repeats: int = 1  # How often the stored transforms are repeated along the last axis.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fan:
    """How many capsules meet in a layer."""

    children: int  # That vote for one parent.
    summed: int = 1  # The poses that one vote sums.
    positions: int = 1  # That one child reaches.
    windows: int = 1  # Those of them whose window has it as a voter of its own.
    joined: int = 1  # The poses that a rule sees as one child's.


class Voting(NamedTuple):
    """A kind of votes, at the sizes of one layer."""

    forms: VoteForms
    kernel: KernelShape
    fan: Fan


@dataclasses.dataclass(frozen=True)
class Routing:
    """All of a routed layer that is no array. `pose_rows` is 1 unless poses are matrices."""

    voting: Voting
    rule: str
    iterations: int
    competition: Competition
    pose_rows: int

    def by_arrays(self, children: Children, kernel: Array, *rest: Any) -> Capsules:
        route = self.voting.forms.route
        return route(lambda votes: self._apply_rule(votes, *rest), children, kernel)

    def by_kernels(self, children: Children, kernel: Array, *rest: Any) -> Capsules:
        votes_of = functools.partial(self.fused_votes, kernel=kernel)
        votes, batch = votes_of(children), len(children.poses)
        most = batch * forms.fused_size() // votes.kept_numbers(self.iterations)
        if most >= batch:
            return self._apply_rule(votes, *rest)
        most = votes.voters.layout.examples_in_whole_blocks(most)
        return tiling.over_examples(lambda x: self._apply_rule(votes_of(x), *rest), children, most)

    def fused_votes(self, children: Children, kernel: Array) -> FusedVotes:
        assert self.voting.forms.fused
        squares = get_rule(self.rule).kernels == "moments"
        needs = Needs(device(), self.iterations, squares, self.pose_rows)
        return self.voting.forms.fused(children, kernel, needs)

    def _apply_rule(self, votes: Votes, bias: Bias, options: Mapping[str, Any]) -> Capsules:
        votes = dataclasses.replace(votes, competition=self.competition, bias=bias)
        return get_rule(self.rule).route(votes, self.iterations, options)


def device() -> Device:
    return Processor() if forms.on_cpu() else Gpu()
