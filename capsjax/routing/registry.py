"""The routing rules by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float

from capsjax.errors import InputError, look_up, require_count
from capsjax.routing.capsules import Capsules
from capsjax.routing.competition import Competition
from capsjax.routing.rules.dynamic import dynamic, dynamic3d
from capsjax.routing.rules.optim import optim
from capsjax.routing.rules.random import random
from capsjax.routing.rules.uniform import uniform
from capsjax.routing.stored import StoredVotes


class Rule(NamedTuple):
    """A function of votes and a pass count, and what it needs from a layer."""

    function: Callable[..., Capsules]
    iterates: bool = True
    across_positions: bool = False  # Parents at all positions of a map compete for a child.
    needs_key: bool = False
    needs_fixed_norm: bool = False  # Each transform is rescaled to one Frobenius norm.


RULES = {
    "dynamic": Rule(dynamic),
    "dynamic3d": Rule(dynamic3d, across_positions=True),
    "optim": Rule(optim, needs_fixed_norm=True),
    "uniform": Rule(uniform, iterates=False),
    "random": Rule(random, iterates=False, needs_key=True),
}


def list_rules() -> list[str]:
    """The names of the routing rules."""
    return list(RULES)


def get_rule(name: str) -> Rule:
    return look_up(RULES, name, "routing rule")


def route(
    votes: Float[ArrayLike, "... children parents dim"],
    rule: str = "dynamic",
    iterations: int = 3,
    *,
    leaky: bool = False,
    stop_gradients: bool = False,
    **options: Any,
) -> Capsules:
    """Routes an array of votes.

    Args:
        votes: each child's vote for each parent. Leading axes are routed independently.
        rule: one of `list_rules()`.
        iterations: the number of passes. The first has equal couplings.
        leaky: lets a child give part of its share to no parent.
        stop_gradients: differentiates the last pass only. The values are the same.
        **options: the rule's own, such as `alpha` for "optim" and `key` for "random".

    Returns:
        The parents' poses and activations, and the couplings of the last pass.
    """
    votes = jnp.asarray(votes)
    if votes.ndim < 3:
        raise InputError(f"Votes must be [..., children, parents, dim], not {votes.shape}.")
    require_count(iterations=iterations)
    votes = votes.astype(jnp.result_type(votes, float))
    stored = StoredVotes(votes, competition=Competition(leaky, stop_gradients))
    return get_rule(rule).function(stored, iterations, **options)
