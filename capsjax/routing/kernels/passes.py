"""The kernels that a rule's passes are made of, each with its backward pass. All is packed.

None gives a gradient for `inputs`. Each gives its terms to the ledger instead.
"""

import functools
from typing import Any, NamedTuple

import jax

from capsjax.routing.kernels.layout import Packed
from capsjax.routing.kernels.ledger import Term
from capsjax.routing.kernels.voters import Inputs, Voters

_with_backward = functools.partial(jax.custom_vjp, nondiff_argnums=(0,))


class Polynomial(NamedTuple):
    """For each parent, the factors of 1, y and y², where y is a vote less a centre.

    Weighted sums of 1, y and y² over the children have the same shapes.
    """

    constant: Packed
    linear: Packed
    square: Packed


@_with_backward
def total(voters: Voters, inputs: Inputs, term: Term) -> Packed:
    """Σ_i vote[i,j]"""
    return voters.run("total", inputs, [], sums=[voters.poses_shape])[0]


total.defvjp(
    lambda *arguments: (total(*arguments), None),
    lambda _voters, _saved, d_sums: (None, Term(offset=d_sums)),
)


@_with_backward
def agreement(voters: Voters, inputs: Inputs, term: Term, poses: Packed) -> Packed:
    """⟨vote[i,j], poses[j]⟩"""
    return voters.run("agreement", inputs, [poses], [voters.weights_shape])[0]


@_with_backward
def combine(voters: Voters, inputs: Inputs, term: Term, weights: Packed) -> Packed:
    """Σ_i weights[i,j] · vote[i,j]"""
    return voters.run("combine", inputs, [weights], sums=[voters.poses_shape])[0]


def _agreement_backward(voters: Voters, saved: Any, d_logits: Packed) -> tuple[None, Term, Packed]:
    inputs, poses = saved
    return None, Term(d_logits, poses), combine(voters, inputs, Term(), d_logits)


def _combine_backward(voters: Voters, saved: Any, d_sums: Packed) -> tuple[None, Term, Packed]:
    inputs, weights = saved
    return None, Term(weights, d_sums), agreement(voters, inputs, Term(), d_sums)


def _saving_the_operands(function: Any) -> Any:
    """The forward pass of a function whose backward pass needs all but its term."""

    def forward(voters: Voters, inputs: Inputs, term: Term, *operands: Any) -> Any:
        return function(voters, inputs, term, *operands), (inputs, *operands)

    return forward


agreement.defvjp(_saving_the_operands(agreement), _agreement_backward)
combine.defvjp(_saving_the_operands(combine), _combine_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def agree(
    voters: Voters,
    leaky: bool,
    stop_gradients: bool,
    inputs: Inputs,
    terms: tuple[Term, Term],
    poses: Packed,
) -> tuple[Packed, Packed]:
    """`agreement`, a softmax at each position and `combine`, in one visit to each vote.

    It gives the couplings, which have no gradient, and the sums.
    """
    shapes = [voters.weights_shape], [voters.poses_shape]
    couplings, sums = voters.run("agree", inputs, [poses], *shapes, leaky=leaky)
    return couplings, sums


def _agree_forward(*arguments: Any) -> tuple[tuple[Packed, Packed], Any]:
    *_, inputs, _, poses = arguments
    couplings, sums = agree(*arguments)
    return (couplings, sums), (inputs, poses, couplings)


def _agree_backward(
    voters: Voters, _leaky: bool, stop_gradients: bool, saved: Any, gradients: tuple[Packed, Packed]
) -> tuple[None, tuple[Term, Term], Packed | None]:
    (inputs, poses, couplings), (_, d_sums) = saved, gradients
    if stop_gradients:
        return None, (Term(couplings, d_sums), Term()), None
    shapes = [voters.weights_shape], [voters.poses_shape]
    d_logits, d_poses = voters.run("agree_backward", inputs, [d_sums, couplings], *shapes)
    return None, (Term(couplings, d_sums), Term(d_logits, poses)), d_poses


agree.defvjp(_agree_forward, _agree_backward)


@_with_backward
def quadratic(
    voters: Voters, inputs: Inputs, term: Term, centre: Packed, factors: Polynomial
) -> Packed:
    """The polynomial of each vote, summed over its entries."""
    return voters.run("quadratic", inputs, [centre, *factors], [voters.weights_shape])[0]


@_with_backward
def moments(
    voters: Voters, inputs: Inputs, term: Term, centre: Packed, weights: Packed
) -> Polynomial:
    """The transpose of `quadratic`."""
    shapes = [voters.layout.shape(voters.sizes.parents), voters.poses_shape, voters.poses_shape]
    return Polynomial(*voters.run("moments", inputs, [centre, weights], sums=shapes))


def _of_a_weighted_polynomial(
    centre: Packed, weights: Packed, factors: Polynomial, sums: Polynomial
) -> tuple[Term, Packed]:
    """The gradient of Σ weights · polynomial for the votes, and for the centre."""
    slope = 2 * factors.square
    d_centre = -(sums.constant[..., None, :] * factors.linear + sums.linear * slope)
    return Term(weights, factors.linear - slope * centre, slope), d_centre


def _quadratic_backward(voters: Voters, saved: Any, d_logits: Packed) -> tuple[Any, ...]:
    inputs, centre, factors = saved
    d_factors = moments(voters, inputs, Term(), centre, d_logits)
    return None, *_of_a_weighted_polynomial(centre, d_logits, factors, d_factors), d_factors


def _moments_forward(*arguments: Any) -> tuple[Polynomial, Any]:
    _, inputs, _, centre, weights = arguments
    sums = moments(*arguments)
    return sums, (inputs, centre, weights, sums)


def _moments_backward(voters: Voters, saved: Any, d_sums: Polynomial) -> tuple[Any, ...]:
    inputs, centre, weights, sums = saved
    d_weights = quadratic(voters, inputs, Term(), centre, d_sums)
    return None, *_of_a_weighted_polynomial(centre, weights, d_sums, sums), d_weights


quadratic.defvjp(_saving_the_operands(quadratic), _quadratic_backward)
moments.defvjp(_moments_forward, _moments_backward)
