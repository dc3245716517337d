"""One layer's routing: a kind of votes under a rule, by fused kernels or by array operations."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from capsjax.errors import InputError
from capsjax.ops import forms
from capsjax.ops.native.calls import only_shapes
from capsjax.ops.native.substitution import substitute
from capsjax.ops.trials import verdicts
from capsjax.ops.trials.verdicts import Question
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules
from capsjax.routing.competition import Competition
from capsjax.routing.kernels.cpu.device import Processor
from capsjax.routing.kernels.cuda.device import Card
from capsjax.routing.kernels.kinds import Device, Needs
from capsjax.routing.kernels.votes import FusedVotes
from capsjax.routing.registry import get_rule
from capsjax.routing.trial import Bias, Operands, Trial, shapes_of
from capsjax.routing.votes import Votes

_MOST_PASSES_ON_A_CARD = 64  # Each adds up to six buffers to a kernel, which may take 512.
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
    array_forms: tuple[str, ...] = ("stored",)

    @property
    def kind(self) -> str:
        """The function that routes, and its window."""
        route = functools.partial(self.route)
        return " ".join([route.func.__name__, *map(str, route.keywords.values())])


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
        if (form := self._form(operands)) != "fused":
            with forms.with_routing(form):
                return self._by_arrays(*operands)
        ways = self._by_kernels, self._by_arrays
        return Capsules(*substitute(*ways, operands, [_COUPLINGS], _device().platform))

    def _form(self, operands: Operands) -> str:
        """With "auto", the layer takes the array form that is usual for its sizes."""
        asked, (children, kernel, *_) = forms.asked_routing_form(), operands
        if asked in forms.ARRAY_FORMS or not self.voting.fused:
            return asked.replace("fused", "auto")
        products, insists = self._products(children, kernel), asked == "fused"
        if not (insists or forms.is_worth_choosing_for(products, children.poses.shape[0])):
            return "auto"
        obstacle = self._obstacle(operands)
        if obstacle and insists:
            raise InputError(f'The routing form "fused" cannot be used: {obstacle}.')
        if forms.on_cpu() or not forms.has_the_device():
            return "auto" if obstacle else "fused"
        if obstacle and (len(self.voting.array_forms) == 1 or forms.unusual_type(operands)):
            return "auto"
        trial = Trial(
            shapes_of(operands),
            self.voting.summed * kernel.shape[self.voting.axes.index("e")] // self.pose_rows,
            self.voting.array_forms,
            self._by_arrays,
            None if obstacle else self._by_kernels,
        )
        question = Question(
            self._name(operands), not obstacle, insists, forms.as_now(trial.contest)
        )
        return verdicts.chooser.value(question)

    def _products(self, children: Capsules, kernel: Array) -> int:
        """About how many one example needs, beyond what XLA computes well."""
        rule = get_rule(self.rule)
        if rule.kernels != "moments" and (self.iterations == 1 or not rule.iterates):
            return 0  # One pass with equal couplings is a single product.
        # Each number of each child meets about this many weights.
        transforms = self.voting.sizes.get("i", 1) * self.voting.repeats
        weights = kernel.size // (children.poses.shape[-1] * transforms)
        return math.prod(children.poses.shape[1:]) * weights

    def _obstacle(self, operands: Operands) -> str | None:
        if not get_rule(self.rule).kernels:
            return f'the rule "{self.rule}" has no kernel'
        if (obstacle := forms.why_no_kernel(operands)) or forms.on_cpu():
            return obstacle
        if self.iterations > _MOST_PASSES_ON_A_CARD:
            return f"{self.iterations} passes are too many for its kernels"
        found: list[str | None] = []
        with only_shapes(True):
            jax.eval_shape(
                lambda *x: found.append(self._fused_votes(*x).voters.obstacle), *operands[:2]
            )
        return found[0]

    def _name(self, operands: Operands) -> str:
        poses, kernel = (jax.typeof(x).str_short() for x in (operands[0].poses, operands[1]))
        precision = jax.config.jax_default_matmul_precision or "default"  # type: ignore[attr-defined]
        return (
            f"{self.voting.kind}: {poses} by {kernel} in {self.pose_rows} rows, at {precision} "
            f"precision; {self.rule}, {self.iterations} passes, {self.competition}"
        )

    def _by_arrays(self, children: Capsules, kernel: Array, *rest: Any) -> Capsules:
        return self.voting.route(lambda votes: self._apply_rule(votes, *rest), children, kernel)

    def _by_kernels(self, children: Capsules, kernel: Array, *rest: Any) -> Capsules:
        votes_of = functools.partial(self._fused_votes, kernel=kernel)
        votes, batch = votes_of(children), len(children.poses)
        most = batch * forms.fused_size() // votes.kept_numbers(self.iterations)
        if most >= batch:
            return self._apply_rule(votes, *rest)
        most = votes.voters.layout.examples_in_whole_blocks(most)
        return tiling.over_examples(lambda x: self._apply_rule(votes_of(x), *rest), children, most)

    def _fused_votes(self, children: Capsules, kernel: Array) -> FusedVotes:
        assert self.voting.fused
        squares = get_rule(self.rule).kernels == "moments"
        needs = Needs(_device(), self.iterations, squares, self.pose_rows)
        return self.voting.fused(children, kernel, needs)

    def _apply_rule(self, votes: Votes, bias: Bias, options: Mapping[str, Any]) -> Capsules:
        votes = dataclasses.replace(votes, competition=self.competition, bias=bias)
        return get_rule(self.rule).function(votes, self.iterations, **options)


def _device() -> Device:
    return Processor() if forms.on_cpu() else Card()
