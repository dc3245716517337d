"""How a batch lies in memory for the kernels of a device."""

import abc
import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from capsjax.routing.competition import Competition

Packed = Float[Array, "blocks positions *features lanes"]


@dataclasses.dataclass(frozen=True)
class Layout(abc.ABC):
    """A block holds one example in each lane. Work that crosses positions depends on that too."""

    batch: int
    sides: tuple[int, ...] = ()  # Of the parents' map. A dense layer has none.

    @abc.abstractmethod
    def shape(self, *features: int) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def pack(self, x: Float[Array, "batch ..."]) -> Packed:
        """In float32."""

    @abc.abstractmethod
    def unpack(self, x: Packed) -> Float[Array, "batch ..."]: ...

    def pack_children(self, x: Float[Array, "batch ..."]) -> Packed:
        """For what each child has, where `pack` is for what each parent has."""
        return self.pack(x)

    def unpack_couplings(self, x: Packed) -> Float[Array, "batch ..."]:
        return self.unpack(x)

    @abc.abstractmethod
    def softmax(self, logits: Packed, competition: Competition) -> Packed: ...

    def weigh(self, couplings: Packed, activations: Packed) -> Packed:
        return couplings * activations[..., None, :]

    def examples_in_whole_blocks(self, most: int) -> int:
        """At most this many, unless that would leave lanes empty."""
        return max(most, 1)


class Taps(NamedTuple):
    """Along one axis, tap t of position p reads the map at (p · stride + t − before) / dilation."""

    size: int
    stride: int
    before: int
    dilation: int = 1

    def sources(self, positions: int, first: int, end: int) -> Int[np.ndarray, "positions size"]:
        """Counted from `first`. A tap that reads nothing from `first` up to `end` has −1."""
        places = np.arange(positions)[:, None] * self.stride + np.arange(self.size) - self.before
        sources, between = np.divmod(places, self.dilation)
        reads = (between == 0) & (first <= sources) & (sources < end)
        return np.where(reads, sources - first, -1).astype(np.int32)
