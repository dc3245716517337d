"""What the kernels of any device do for one kind of votes."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxtyping import Array

from capsjax.ops.native.calls import Shape
from capsjax.ops.short_axes import add_up
from capsjax.routing.capsules import Sizes
from capsjax.routing.kernels.layout import Layout, Packed

# A constant that is not given is one that the kernel does not use.
_UNUSED = {"leaky": 0, "terms": 0, "slopes": 0, "parts": 1}

# The children's poses and the transforms, as the kernels read them.
Inputs = tuple[Array, Array]


class VoteGradient(NamedTuple):
    """d vote[i,j] = common[j] + Σ_t weights[t][i,j] · (offsets[t][j] + slopes[t][j] · vote[i,j])

    Only the first terms have slopes. Each pass of a rule adds a term or two, so this is far smaller
    than the votes.
    """

    common: Packed
    weights: Sequence[Packed]
    offsets: Sequence[Packed]
    slopes: Sequence[Packed]

    @property
    def counts(self) -> dict[str, Any]:
        return {"terms": len(self.weights), "slopes": len(self.slopes)}


@dataclasses.dataclass(frozen=True, eq=False)
class Voters(abc.ABC):
    """Calls the kernels. It holds only sizes, and takes `Inputs` each time."""

    layout: Layout
    sizes: Sizes

    @abc.abstractmethod
    def backward(self, inputs: Inputs, gradient: VoteGradient) -> Inputs:
        """The gradients of the inputs."""

    @abc.abstractmethod
    def _call(
        self, kernel: str, constants: Mapping[str, Any], operands: list, results: list[Shape]
    ) -> list[Array]: ...

    @property
    def obstacle(self) -> str | None:
        """Why the kernels do not suit these sizes, if they do not."""
        return None

    @property
    def parts(self) -> int:
        """In how many parts a kernel leaves a sum over the children."""
        return 1

    @property
    def sees_all_parents(self) -> bool:
        """Whether one kernel can take a softmax over them, between its other work."""
        return True

    @property
    def poses_shape(self) -> Shape:
        return self.layout.shape(self.sizes.parents, self.sizes.dim)

    @property
    def weights_shape(self) -> Shape:
        return self.layout.shape(self.sizes.children, self.sizes.parents)

    def run(
        self,
        kernel: str,
        inputs: Inputs,
        arguments: Sequence[Array | VoteGradient],
        results: Sequence[Shape] = (),
        sums: Sequence[Shape] = (),
        **constants: Any,
    ) -> list[Array]:
        """Gives the `results`, and then the `sums` over the children."""
        in_parts = [(*shape[:2], self.parts, *shape[2:]) for shape in sums]
        known = _UNUSED | self.sizes._asdict() | {"parts": self.parts} | constants
        arrays = self._call(kernel, known, [*inputs, *arguments], [*results, *in_parts])
        return arrays[: len(results)] + [add_up(x, 2).squeeze(2) for x in arrays[len(results) :]]
