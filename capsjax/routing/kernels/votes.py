"""Votes whose sums are kernels. A rule sees the same methods as on any other votes."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.errors import InputError
from capsjax.routing.capsules import Couplings, Poses
from capsjax.routing.competition import FAR_BELOW_ANY_LOGIT
from capsjax.routing.kernels import passes
from capsjax.routing.kernels.layout import Packed
from capsjax.routing.kernels.ledger import Term, blank_terms
from capsjax.routing.kernels.voters import Inputs, Voters
from capsjax.routing.votes import Gaussians, Moments, Votes, existing


@dataclasses.dataclass(frozen=True)
class FusedVotes(Votes):
    """They have no tiles, and so suit only the rules that are declared to have kernels."""

    voters: Voters
    inputs: Inputs
    ledger: Iterator[Term]

    @classmethod
    def of(cls, voters: Voters, inputs: Inputs, passes: int, **fields: Any) -> Self:
        ledger = blank_terms(voters, 2 * passes + 1, inputs)
        return cls(voters, jax.lax.stop_gradient(inputs), iter(ledger), **fields)

    @property
    def shape(self) -> tuple[int, ...]:
        layout, (children, _, parents, dim) = self.voters.layout, self.voters.sizes
        return (layout.batch, *layout.sides, children, parents, dim)

    def kept_numbers(self, passes: int) -> int:
        """About how many the backward pass holds at once: its terms, and the inputs' gradient."""
        return 2 * (passes * math.prod(self.voters.weights_shape) + self.inputs[0].size)

    def total(self) -> Poses:
        return self.voters.layout.unpack(self._run(passes.total))

    def uniform_sum(self) -> Poses:
        if isinstance(self._uniform_share(), float):
            return super().uniform_sum()
        sums = self._run(passes.combine, self._packed_uniform_couplings())
        return self.voters.layout.unpack(sums) + self.bias

    def agreeing_sum(self, poses: Poses) -> tuple[Poses, Couplings]:
        layout, competition = self.voters.layout, self.competition
        if competition.reach or not self.voters.sees_all_parents:
            couplings = self._softmax(self._run(passes.agreement, layout.pack(poses)))
            sums = self._run(passes.combine, couplings)
        else:
            options = self.voters, competition.leaky, competition.stop_gradients
            terms = self._term(), self._term()
            couplings, sums = passes.agree(*options, self.inputs, terms, layout.pack(poses))
        return layout.unpack(sums) + self.bias, self._unpacked(couplings)

    def moments(self, centre: Poses, gaussians: Gaussians | None) -> tuple[Moments, Couplings]:
        layout = self.voters.layout
        pack = layout.pack
        if gaussians is None:
            couplings = self._packed_uniform_couplings()
        else:
            square = pack(-0.5 / gaussians.variance)
            factors = passes.Polynomial(pack(gaussians.peak), jnp.zeros_like(square), square)
            couplings = self._softmax(self._run(passes.quadratic, pack(gaussians.mean), factors))
        weights = layout.weigh(couplings, layout.pack_children(self.children.activations))
        sums = self._run(passes.moments, pack(centre), weights)
        return Moments(*map(layout.unpack, sums)), self._unpacked(couplings)

    def sweep(self, function: Callable[..., Any], *state: Any) -> NoReturn:
        raise InputError("This rule asks for tiles, so register it without `kernels`.")

    couplings = sweep  # type: ignore[assignment]

    def _run(self, kernel: Callable[..., Any], *operands: Any) -> Any:
        return kernel(self.voters, self.inputs, self._term(), *operands)

    def _term(self) -> Term:
        if (term := next(self.ledger, None)) is None:
            raise InputError(
                "On kernels, a rule may take one sum of the votes in each pass, and one more. "
                "Register this one without `kernels`."
            )
        return term

    def _unpacked(self, couplings: Packed) -> Couplings:
        return existing(self.voters.layout.unpack_couplings(couplings), self.children.mask)

    def _packed_uniform_couplings(self) -> Packed:
        share = jnp.asarray(self._uniform_share(), jnp.float32)
        if share.ndim and self.children.mask is not None:
            return self._for_each_parent(share[..., 0])
        # All lanes share them, since windowed votes are never cut into strips.
        by_position = share.reshape(1, -1, share.shape[-2], 1, 1) if share.ndim else share
        return jnp.broadcast_to(by_position, self.voters.weights_shape)

    def _softmax(self, logits: Packed) -> Packed:
        if self.competition.reach and self.children.mask is not None:
            exists = self._for_each_parent(self.children.mask) > 0
            logits = jnp.where(exists, logits, FAR_BELOW_ANY_LOGIT)
        return self.voters.layout.softmax(logits, self.competition)

    def _for_each_parent(self, x: Float[Array, "batch *positions children"]) -> Packed:
        packed = self.voters.layout.pack_children(x)
        return jnp.broadcast_to(packed[..., None, :], self.voters.weights_shape)
