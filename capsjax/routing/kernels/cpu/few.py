"""Dense votes for a batch that would leave most lanes empty. The lanes hold children instead."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.ops.counting import divide_up
from capsjax.ops.native.calls import Shape, call
from capsjax.ops.native.compiler import compiler
from capsjax.routing.capsules import Couplings, Sizes
from capsjax.routing.kernels.cpu.lanes import Lanes, padded
from capsjax.routing.kernels.cpu.voters import Finished
from capsjax.routing.kernels.kinds import Laid
from capsjax.routing.kernels.layout import Packed

Transforms = Float[Array, "parents*dim child_dim children"]

_SOURCE = Path(__file__).with_name("few.cc")
_VECTORS_OF_A_TASK = 2**13


@dataclasses.dataclass(frozen=True)
class _ChildrenInLanes(Lanes):
    """To the kernels, each lane is an example with its own share of the children.

    So all lanes get the same parents, and their sums are added.
    """

    children: int = 1

    @property
    def blocks(self) -> int:
        return self.batch

    @property
    def vectors(self) -> int:
        return divide_up(self.children, compiler().lanes)

    def examples_in_whole_blocks(self, most: int) -> int:
        return max(most, 1)

    def pack(self, x: Float[Array, "batch ..."]) -> Packed:
        return jnp.broadcast_to(x.astype(jnp.float32)[:, None, ..., None], self.shape(*x.shape[1:]))

    def unpack(self, x: Packed) -> Float[Array, "batch ..."]:
        return x[:, 0].sum(-1)

    def pack_children(self, x: Float[Array, "batch children ..."]) -> Packed:
        x = padded(x.astype(jnp.float32), 1, self.vectors * compiler().lanes)
        return rearrange(x, "b (vectors lanes) ... -> b 1 vectors ... lanes", vectors=self.vectors)

    def unpack_couplings(self, x: Packed) -> Couplings:
        return rearrange(x, "b 1 vectors j lanes -> b (vectors lanes) j")[:, : self.children]


@dataclasses.dataclass(frozen=True, eq=False)
class _InLanes(Finished):
    layout: _ChildrenInLanes

    @property
    def parts(self) -> int:
        votes = self.layout.vectors * self.sizes.parents * self.sizes.dim
        return min(divide_up(votes, _VECTORS_OF_A_TASK), self.layout.vectors)

    @property
    def weights_shape(self) -> Shape:
        return self.layout.shape(self.layout.vectors, self.sizes.parents)

    def _constants(self) -> Mapping[str, int]:
        return {**super()._constants(), "children": self.layout.vectors}


def suits(batch: int, sizes: Sizes) -> bool:
    """The votes must also be no larger than the copy of the transforms that they save."""
    return batch <= min(compiler().lanes // 2, sizes.child_dim)


def laid_out(poses: Float[Array, "batch children child_dim"], kernel: Array, sizes: Sizes) -> Laid:
    layout = _ChildrenInLanes(len(poses), children=sizes.children)
    votes = _votes(layout.pack_children(poses)[:, 0], jax.lax.collapse(kernel, 0, 2))
    return _InLanes(layout, sizes._replace(child_dim=1)), (votes, jnp.zeros(1, jnp.float32))


@jax.custom_vjp
def _votes(poses: Float[Array, "batch vectors child_dim lanes"], transforms: Transforms) -> Array:
    batch, vectors, child_dim, lanes = poses.shape
    shape = batch, vectors, len(transforms), lanes
    return call(_SOURCE, "vote", {"child_dim": child_dim}, [poses, transforms], [shape])[0]


def _backward(saved: tuple[Array, Transforms], d_votes: Array) -> tuple[Array, ...]:
    constants, shapes = {"child_dim": saved[0].shape[2]}, [x.shape for x in saved]
    return tuple(call(_SOURCE, "vote_backward", constants, [*saved, d_votes], shapes))


_votes.defvjp(lambda *operands: (_votes(*operands), operands), _backward)
