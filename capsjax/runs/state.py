"""What changes in training, and so what a checkpoint holds."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import Array, Float, Int, PyTree


class State(NamedTuple):
    """All that a step changes. Every random draw follows from the seed and the step.

    Attributes:
        scale_exponent: that of the loss's scale, in float16 only.
    """

    step: Int[Array, ""]
    variables: dict[str, PyTree]
    optimizer: PyTree
    scale_exponent: Float[Array, ""] | None = None


@dataclasses.dataclass(frozen=True)
class Best:
    """The checkpoint that has validated best so far. A tie goes to the later one.

    Attributes:
        since: the step at which its merit was first reached.
    """

    step: int | None = None
    merit: float = 0
    measures: dict[str, float] = dataclasses.field(default_factory=dict)
    since: int = 0


class Saved(NamedTuple):
    step: int
    best: Best
    arrays: dict[str, PyTree]
    recent: Sequence[Sequence[float]] = ()  # The steps that the next logged row may average.
    scale_exponent: float | None = None
