"""The decoder that rebuilds an image from its class capsules."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from capsjax.ops.squash import at_least_float32
from capsjax.routing.capsules import Capsules


def select_capsule(
    classes: Capsules, labels: Int[Array, " batch"] | None, masked: bool
) -> Float[Array, "batch features"]:
    """The pose of the labelled class, or of the longest capsule when there are no labels.

    The paper's reduced decoder gets that pose alone. The `masked` one gets every pose, with the
    others zeroed.
    """
    chosen = classes.activations.argmax(-1) if labels is None else labels
    mask = jax.nn.one_hot(chosen, classes.poses.shape[1], dtype=classes.poses.dtype)
    kept = classes.poses * mask[..., None]
    return kept.reshape(len(kept), -1) if masked else kept.sum(1)


class Decoder(nn.Module):
    """Dense layers with ReLU, and a sigmoid that gives pixels in [0, 1]."""

    image_shape: tuple[int, ...]
    widths: Sequence[int] = (512, 1024)
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch features"]
    ) -> Float[Array, "batch height width channels"]:
        for width in self.widths:
            x = nn.relu(nn.Dense(width, dtype=self.dtype)(x))
        x = nn.Dense(math.prod(self.image_shape), dtype=self.dtype)(x)
        return nn.sigmoid(at_least_float32(x)).reshape(-1, *self.image_shape)
