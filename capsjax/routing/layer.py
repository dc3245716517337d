"""One layer's routing: a kind of votes under a rule, by fused kernels or by array operations."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from capsjax.ops import forms
from capsjax.ops.native.substitution import substitute
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules
from capsjax.routing.competition import Competition
from capsjax.routing.kernels.kinds import Needs
from capsjax.routing.kernels.votes import FusedVotes
from capsjax.routing.registry import get_rule
from capsjax.routing.votes import Votes

Bias = Float[Array, "parents dim"] | float
_COUPLINGS = Capsules._fields.index("couplings")


class Voting(NamedTuple):
    """A kind of votes, at the sizes of one layer."""

    route: Callable[..., Capsules]  # Of a router, the children and the kernel.
    fused: Callable[..., FusedVotes] | None  # Of the children, the kernel and the `Needs`.
    axes: str  # Of the kernel: the window's z, y and x, child i and dim d, parent j and dim e.
    sizes: dict[str, int]  # Of the axes z, y, x and i.
    children: int  # That vote for one parent.
    summed: int = 1  # The poses that one vote sums.
    positions: int = 1  # That one child reaches.
    joined: int = 1  # The poses that a rule sees as one child's.
    repeats: int = 1  # How often the stored transforms are repeated along the kernel's last axis.


@dataclasses.dataclass(frozen=True)
class Routing:
    """All of a routed layer that is no array. `pose_rows` is 1 unless poses are matrices."""

    voting: Voting
    rule: str
    iterations: int
    competition: Competition
    pose_rows: int

    def __call__(
        self, children: Capsules, kernel: Array, bias: Bias, options: Mapping[str, Any]
    ) -> Capsules:
        operands = children, kernel, bias, dict(options)
        if not self._fuses(*operands):
            return self._by_arrays(*operands)
        return Capsules(*substitute(self._by_kernels, self._by_arrays, operands, [_COUPLINGS]))

    def _fuses(self, children: Capsules, kernel: Array, *rest: Any) -> bool:
        rule = get_rule(self.rule)
        obstacle = None if rule.kernels else f'the rule "{self.rule}" has no kernel'
        # One pass with equal couplings is a single product, which XLA computes well.
        is_one_product = rule.kernels != "moments" and (self.iterations == 1 or not rule.iterates)
        # Each number of each child meets about this many weights.
        transforms = self.voting.sizes.get("i", 1) * self.voting.repeats
        weights = kernel.size // (children.poses.shape[-1] * transforms)
        products = 0 if is_one_product else math.prod(children.poses.shape[1:]) * weights
        operands = children, kernel, rest
        return bool(self.voting.fused) and forms.fuses_routing(obstacle, products, operands)

    def _by_arrays(self, children: Capsules, kernel: Array, *rest: Any) -> Capsules:
        return self.voting.route(lambda votes: self._apply_rule(votes, *rest), children, kernel)

    def _by_kernels(self, children: Capsules, kernel: Array, *rest: Any) -> Capsules:
        assert self.voting.fused
        needs = Needs(self.iterations, get_rule(self.rule).kernels == "moments", self.pose_rows)
        votes_of = functools.partial(self.voting.fused, kernel=kernel, needs=needs)
        votes, batch = votes_of(children), len(children.poses)
        most = batch * forms.fused_size() // votes.kept_numbers(self.iterations)
        if most >= batch:
            return self._apply_rule(votes, *rest)
        most = votes.voters.layout.examples_in_whole_blocks(most)
        return tiling.over_examples(lambda x: self._apply_rule(votes_of(x), *rest), children, most)

    def _apply_rule(self, votes: Votes, bias: Bias, options: Mapping[str, Any]) -> Capsules:
        votes = dataclasses.replace(votes, competition=self.competition, bias=bias)
        return get_rule(self.rule).function(votes, self.iterations, **options)
