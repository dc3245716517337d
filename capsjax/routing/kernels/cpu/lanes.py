"""How a batch lies in a processor's vector lanes: one example, or one strip of it, in each."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from capsjax.ops.counting import divide_up, round_up
from capsjax.ops.native.compiler import compiler
from capsjax.ops.native.transposes import repack
from capsjax.routing.competition import FAR_BELOW_ANY_LOGIT, Competition
from capsjax.routing.kernels.cpu import rivals
from capsjax.routing.kernels.layout import Layout, Packed, Taps

_COST_OF_A_CUT = 0.6  # In lines. The rows beside a cut are copied into both strips.


@dataclasses.dataclass(frozen=True)
class Lanes(Layout):
    """A small batch would leave lanes empty, so its maps are cut into `strips` of this `height`."""

    strips: int = 1
    height: int = 1

    @classmethod
    def whole(cls, batch: int, sides: tuple[int, ...] = ()) -> Self:
        return cls(batch, sides, 1, sides[0] if sides else 1)

    @classmethod
    def in_strips(cls, batch: int, sides: tuple[int, ...], multiple: int = 1) -> Self:
        """With the fewest lines to compute. A strip's height is a `multiple` of this."""
        counts = (2**power for power in range(compiler().lanes.bit_length()))
        options = [cls(batch, sides, n, round_up(divide_up(sides[0], n), multiple)) for n in counts]
        return min(options, key=lambda layout: layout.blocks * (layout.height + _COST_OF_A_CUT))

    @property
    def blocks(self) -> int:
        return divide_up(self.batch * self.strips, compiler().lanes)

    @property
    def positions(self) -> int:
        """In one strip."""
        return self.height * math.prod(self.sides[1:])

    def examples_in_whole_blocks(self, most: int) -> int:
        per_block = compiler().lanes // self.strips
        return max(most // per_block, 1) * per_block

    def shape(self, *features: int) -> tuple[int, ...]:
        return (self.blocks, self.positions, *features, compiler().lanes)

    def pack(self, x: Float[Array, "batch ..."]) -> Packed:
        return self._in_lanes(x, self.shape(*x.shape[1 + len(self.sides) :]), self.strips)

    def pack_strips(self, x: Float[Array, "strips ..."]) -> Float[Array, "blocks ... lanes"]:
        return self._in_lanes(x, (self.blocks, *x.shape[1:], compiler().lanes), 1)

    def unpack(self, x: Packed) -> Float[Array, "batch ..."]:
        shape = (*self.sides, *x.shape[2:-1])
        rows = repack(jax.lax.collapse(x, 1, -1), (self.batch, math.prod(shape)), self.strips)
        return rows.reshape(self.batch, *shape)

    def _in_lanes(self, x: Array, shape: tuple[int, ...], strips: int) -> Array:
        blocks = shape[0], math.prod(shape[1:-1]), shape[-1]
        return repack(x.astype(jnp.float32).reshape(len(x), -1), blocks, strips).reshape(shape)

    def softmax(self, logits: Packed, competition: Competition) -> Packed:
        if competition.stop_gradients:
            logits = jax.lax.stop_gradient(logits)
        if self.sides and self.strips * self.height > self.sides[0]:
            on_the_map = self.pack(jnp.ones((self.batch, *self.sides, 1, 1))) > 0
            logits = jnp.where(on_the_map, logits, FAR_BELOW_ANY_LOGIT)
        groups = rivals.groups_of(self.sides, self.positions, logits.shape[2], competition.reach)
        strips = self.strips if competition.reach else 1
        return rivals.softmax(rivals.Rivals(groups, strips, competition.leaky), logits)

    def weigh(self, couplings: Packed, activations: Packed) -> Packed:
        return rivals.weigh(couplings, activations)


def pack_map(
    layout: Lanes, x: Float[Array, "batch height width types dim"], down: Taps
) -> tuple[Float[Array, "blocks rows width types dim lanes"], Int[np.ndarray, "lines size"]]:
    """The rows of a map that each strip reads, and which of them each of its taps reads."""
    if layout.strips == 1:
        return layout.pack_strips(x), down.sources(layout.height, 0, x.shape[1])
    first = -down.before // down.dilation
    end = ((layout.height - 1) * down.stride + down.size - 1 - down.before) // down.dilation + 1
    step, rows = layout.height * down.stride // down.dilation, end - first
    x = padded(x, 1, (layout.strips - 1) * step + rows, before=-first)
    strips = jnp.stack([x[:, n * step : n * step + rows] for n in range(layout.strips)], 1)
    packed = layout.pack_strips(strips.reshape(-1, *strips.shape[2:]))
    return packed, down.sources(layout.height, first, end)


def padded(x: Array, axis: int, size: int, before: int = 0) -> Array:
    """With zeros, to at least this size."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (before, max(size - before - x.shape[axis], 0))
    return jnp.pad(x, widths)
