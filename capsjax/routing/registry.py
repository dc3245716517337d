"""The routing rules by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from capsjax.errors import InputError, look_up_registered, require_count, require_one_of
from capsjax.ops.squash import SQUARED_GAIN, with_full_range
from capsjax.routing.capsules import Capsules, Children, Sizes
from capsjax.routing.competition import Competition
from capsjax.routing.rules import em, group, inverted, self_attention, self_routing, sharp, vb
from capsjax.routing.rules.dynamic import dynamic, dynamic3d
from capsjax.routing.rules.optim import optim
from capsjax.routing.rules.random import random
from capsjax.routing.rules.uniform import uniform
from capsjax.routing.stored import StoredVotes
from capsjax.routing.votes import Votes


class Rule(NamedTuple):
    """A function of votes and a pass count, and what it needs from a layer.

    Attributes:
        learned: the first values of the function's keyword arguments that a layer should train,
            from the layer's `Sizes` and, if it takes a second argument, a random key.
        iterates: whether the pass count matters.
        across_positions: the parents at all positions that a child reaches compete for it.
        across_windows: they do so only under windowed votes.
        averages: a parent is a mean of its votes, not a sum.
        prior_mass: is added to the children's weights in that mean, and so shrinks it.
        squared_gain: how much the first weights should enlarge the squared norm of a pose.
        needs_key: takes a random `key`.
        needs_fixed_norm: each transform is rescaled to one Frobenius norm.
        needs_rotations: poses are unit 2-vectors, and each transform is a rotation.
        kernels: the one method of the votes that it calls in each pass, if it never asks for tiles.
            It can then run on fused kernels.
    """

    function: Callable[..., Capsules]
    learned: Callable[..., dict[str, Array]] | None = None
    iterates: bool = True
    across_positions: bool = False
    across_windows: bool = False
    averages: bool = False
    prior_mass: float = 0
    squared_gain: float = SQUARED_GAIN
    needs_key: bool = False
    needs_fixed_norm: bool = False
    needs_rotations: bool = False
    kernels: Literal["agreeing_sum", "moments"] | None = None

    def first_weights(self, sizes: Sizes, key: Callable[[], PRNGKeyArray]) -> dict[str, Array]:
        """A key is drawn only if it is wanted, since that moves the layer's later draws."""
        if not self.learned:
            return {}
        _, *others = inspect.signature(self.learned).parameters.values()
        wants_a_key = any(
            x.name == "key" or (x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD)
            for x in others[:1]
        )
        first = self.learned(sizes, key()) if wants_a_key else self.learned(sizes)
        return {name: jnp.asarray(x) for name, x in first.items()}

    def route(self, votes: Votes, iterations: int, options: Mapping[str, Any]) -> Capsules:
        """Parents that have no child at all are empty."""
        parents = self.function(votes, iterations, **options)
        if (mask := votes.children.mask) is None:
            return parents
        has_children = (mask > 0).any(-1, keepdims=True)
        poses = jnp.where(has_children[..., None], parents.poses, 0)
        return Capsules(poses, jnp.where(has_children, parents.activations, 0), parents.couplings)


RULES = {
    "dynamic": Rule(dynamic, kernels="agreeing_sum"),
    "dynamic3d": Rule(dynamic3d, across_positions=True, kernels="agreeing_sum"),
    "optim": Rule(optim, needs_fixed_norm=True, kernels="agreeing_sum"),
    "em": Rule(
        em.em, em.learned, across_positions=True, averages=True, squared_gain=1, kernels="moments"
    ),
    "group": Rule(group.group, group.learned, needs_rotations=True),
    "self_attention": Rule(
        self_attention.self_attention, self_attention.learned, iterates=False, squared_gain=1.5
    ),
    "self_routing": Rule(
        self_routing.self_routing,
        self_routing.learned,
        iterates=False,
        averages=True,
        squared_gain=1,
    ),
    "inverted": Rule(inverted.inverted, inverted.learned, squared_gain=1, kernels="agreeing_sum"),
    "uniform": Rule(uniform, iterates=False, kernels="agreeing_sum"),
    "random": Rule(random, iterates=False, needs_key=True),
    "sharp": Rule(sharp.sharp, sharp.learned, kernels="agreeing_sum"),
    "vb": Rule(
        vb.vb,
        vb.learned,
        across_windows=True,
        averages=True,
        prior_mass=1,
        squared_gain=1,
        kernels="moments",
    ),
}
_BUILT_IN = frozenset(RULES)


def list_rules() -> list[str]:
    """The names of the routing rules.

    Returns:
        The built-in rules, and then those that `register_rule` has added.

    Example:
        >>> import capsjax
        >>> capsjax.list_rules()[:3]
        ['dynamic', 'dynamic3d', 'optim']
    """
    return list(RULES)


def get_rule(name: str) -> Rule:
    return look_up_registered(RULES, name, "routing rule")


def register_rule(name: str, function: Callable[..., Capsules], **needs: Any) -> None:
    """Makes a function of yours a rule that layers, configs, commands and stored runs can name.

    A run stores only the name. So register the rule again before you load one, which on the
    command line `--import` does.

    Args:
        name: any but a built-in rule's. Registering one of your own again replaces it.
        function: takes `Votes` and a pass count, and returns `Capsules`.
        **needs: what it needs from a layer: `learned`, a function from the layer's `Sizes`, and a
            random key if it takes one, to the first values of keyword arguments to train;
            `kernels`, "agreeing_sum" or "moments", if it takes its sums by that method alone;
            `iterates=False`, if it ignores the pass count; `needs_key=True`, for a random `key` in
            each step. The manual's page on routing lists the rest.

    Example:
        >>> import capsjax
        >>> capsjax.register_rule("one_pass", one_pass, iterates=False)  # doctest: +SKIP
    """
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in rule. Choose another name.")
    for need in needs:
        require_one_of(Rule._fields[1:], need, "need of a rule")
    if needs.get("kernels"):
        require_one_of(("agreeing_sum", "moments"), needs["kernels"], "kind of kernels")
    RULES[name] = Rule(function, **needs)


def route(
    votes: Float[ArrayLike, "... children parents dim"],
    rule: str = "dynamic",
    iterations: int = 3,
    *,
    activations: Float[ArrayLike, "... children"] = 1.0,
    poses: Float[ArrayLike, "... children child_dim"] | None = None,
    mask: Bool[ArrayLike, "... children"] | None = None,
    leaky: bool = False,
    stop_gradients: bool = False,
    **options: Any,
) -> Capsules:
    """Routes an array of votes.

    Args:
        votes: each child's vote for each parent. Leading axes are routed independently.
        rule: one of `list_rules()`.
        iterations: the number of passes. The first has equal couplings.
        activations: the children's, for "em", "vb", "group" and "self_routing".
        poses: the children's, for the `router` of "self_routing".
        mask: which children exist. The others change nothing.
        leaky: lets a child give part of its share to no parent.
        stop_gradients: differentiates the last pass only. The values are the same.
        **options: the rule's own, such as `alpha` for "optim" and `key` for "random".

    Returns:
        The parents' poses and activations, and the couplings of the last pass.

    Example:
        >>> import jax, capsjax
        >>> parents = capsjax.route(jax.numpy.ones((100, 10, 16)), "dynamic", iterations=3)
        >>> parents.poses.shape, parents.couplings.shape
        ((10, 16), (100, 10))
    """
    votes = jnp.asarray(votes)
    if votes.ndim < 3:
        raise InputError(f"Votes must be [..., children, parents, dim], not {votes.shape}.")
    require_count(iterations=iterations, children=votes.shape[-3])
    if poses is None and "router" in options:
        raise InputError("A router needs the children's poses. Pass poses=.")
    votes = with_full_range(votes.astype(jnp.result_type(votes, float)))
    children = Children.of(
        jnp.zeros((*votes.shape[:-2], 0)) if poses is None else jnp.asarray(poses),
        jnp.broadcast_to(jnp.asarray(activations, float), votes.shape[:-2]),
        mask,
    )
    if children.mask is not None:
        votes = jnp.where(children.mask[..., None, None] > 0, votes, 0)
    competition = Competition(leaky, stop_gradients)
    stored = StoredVotes(votes.swapaxes(-2, -3), children=children, competition=competition)
    return get_rule(rule).route(stored, iterations, options)
