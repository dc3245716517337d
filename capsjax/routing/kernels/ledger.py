"""Collects the votes' gradient from all passes of a rule, so that it is spent only once.

Spending it on the poses and the transforms costs more than the rest of a backward pass. So a pass
does not differentiate those inputs. It takes blank entries from a ledger instead, ignores their
values, and gives its terms of the votes' gradient as their gradients. JAX hands all of these to the
ledger's own backward pass.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from capsjax.routing.kernels.layout import Packed
from capsjax.routing.kernels.voters import Inputs, VoteGradient, Voters


class Term(NamedTuple):
    """d vote[i,j] += weights[i,j] · (offset[j] + slope[j] · vote[i,j]). A part may be missing."""

    weights: Packed | None = None
    offset: Packed | None = None
    slope: Packed | None = None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def blank_terms(voters: Voters, count: int, inputs: Inputs) -> list[Term]:
    shapes = voters.weights_shape, voters.poses_shape, voters.poses_shape
    return [Term(*(jnp.zeros(shape, jnp.float32) for shape in shapes))] * count


def _forward(voters: Voters, count: int, inputs: Any) -> tuple[list[Term], Inputs]:
    poses, transforms = (x.value for x in inputs)
    return blank_terms(voters, count, (poses, transforms)), (poses, transforms)


def _backward(voters: Voters, _: int, inputs: Inputs, entries: Sequence[Term]) -> tuple[Inputs]:
    terms = [Term(*(None if isinstance(x, SymbolicZero) else x for x in term)) for term in entries]
    common = (x.offset for x in terms if x.weights is None and x.offset is not None)
    weighted = sorted((x for x in terms if x.weights is not None), key=lambda x: x.slope is None)
    weights = [x.weights for x in weighted if x.weights is not None]
    offsets = [x.offset for x in weighted if x.offset is not None]
    slopes = [x.slope for x in weighted if x.slope is not None]
    zeros = jnp.zeros(voters.poses_shape, jnp.float32)
    return (voters.backward(inputs, VoteGradient(sum(common, zeros), weights, offsets, slopes)),)


blank_terms.defvjp(_forward, _backward, symbolic_zeros=True)
