"""What every pretrained body takes, gives and can read."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Config = Mapping[str, Any]  # As in the `config.json` beside published weights.
Tensors = Mapping[str, np.ndarray]  # Published weights, by PyTorch's names.
Shapes = Mapping[str, tuple[int, ...]]


class BodyOutput(NamedTuple):
    """What a body sees at each position and, if it has a class token, in the whole image."""

    map: Float[Array, "batch rows columns channels"]
    whole: Float[Array, "batch channels"] | None = None


class Body(nn.Module):
    """Is called on normalised colour images, and returns `BodyOutput`.

    A subclass has a field for each of its sizes, and these methods.
    """

    dtype: DTypeLike | None = None

    batch_on_a_cpu: ClassVar[int] = 16  # The number of images at which it runs fastest there.

    @property
    def side_multiple(self) -> int:
        """The pixels beyond a multiple of this would go unseen."""
        return 1

    @staticmethod
    def reads(config: Config) -> bool:
        """Whether this class is the published model's architecture."""
        raise NotImplementedError

    @staticmethod
    def sizes_of(config: Config, shapes: Shapes) -> dict[str, Any]:
        """The fields that give the published model."""
        raise NotImplementedError

    @nn.nowrap
    def converted(self, tensors: Tensors) -> dict[str, Any]:
        """The published weights as this module's variables."""
        raise NotImplementedError
