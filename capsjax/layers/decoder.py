"""The decoders that rebuild an image from its class capsules."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Shaped

from capsjax.errors import require_count
from capsjax.layers.conv import Conv
from capsjax.layers.norm import batch_norm
from capsjax.ops.counting import divide_up
from capsjax.ops.losses import presence
from capsjax.ops.maps import resize
from capsjax.ops.squash import at_least_float32, length
from capsjax.ops.windows import Window
from capsjax.routing.capsules import Capsules

Code = Float[Array, "batch features"]
Images = Float[Array, "batch *sides channels"]


def chosen_classes(
    classes: Capsules, labels: Shaped[Array, "batch ..."] | None
) -> Bool[Array, "batch classes"]:
    """The labelled classes, or the most active one when there are no labels."""
    chosen = classes.activations.argmax(-1) if labels is None else labels
    return presence(chosen, classes.activations.shape)


def select_capsule(
    classes: Capsules, labels: Shaped[Array, "batch ..."] | None, masked: bool
) -> Code:
    """The chosen class's pose alone; or, if `masked`, every pose with the others zeroed."""
    kept = classes.poses * chosen_classes(classes, labels)[..., None]
    return jax.lax.collapse(kept, 1) if masked else kept.sum(1)


class Decoder(nn.Module):
    """Dense layers with ReLU, and a sigmoid that gives pixels in [0, 1].

    With a `largest_side`, it draws a larger image at that size and then stretches it.
    """

    image_shape: tuple[int, ...]
    widths: Sequence[int] = (512, 1024)
    dtype: DTypeLike | None = None
    largest_side: int = 0

    @nn.compact
    def __call__(self, x: Code) -> Images:
        *sides, channels = self.image_shape
        scale = min(self.largest_side / max(sides), 1) or 1
        drawn = [max(round(side * scale), 1) for side in sides]
        for width in self.widths:
            require_count(decoder_widths=width)
            x = nn.relu(nn.Dense(width, dtype=self.dtype)(x))
        x = nn.Dense(math.prod(drawn) * channels, dtype=self.dtype)(x)
        x = nn.sigmoid(at_least_float32(x)).reshape(-1, *drawn, channels)
        return x if drawn == sides else resize(x, *sides)


class ApartDecoder(Decoder):
    """Takes the masked code, draws each of its two longest poses alone, and overlays the drawings.

    Ink can only add up, so to match the image each drawing must come to hold one object.
    """

    classes: int = 10

    @nn.compact
    def __call__(self, x: Code) -> Images:
        draw = Decoder(self.image_shape, self.widths, self.dtype, self.largest_side, name="one")
        poses = rearrange(x, "batch (classes dim) -> batch classes dim", classes=self.classes)
        lengths, chosen = jax.lax.top_k(length(poses), 2)

        def ink(rank: int) -> Images:
            alone = poses * jax.nn.one_hot(chosen[:, rank], self.classes, dtype=x.dtype)[..., None]
            drawn = draw(alone.reshape(x.shape))
            return drawn * jnp.expand_dims(lengths[:, rank] > 0, range(1, drawn.ndim))

        return 1 - (1 - ink(0)) * (1 - ink(1))


class ConvDecoder(nn.Module):
    """DeepCaps' decoder: a dense layer makes a small map, which transposed convolutions enlarge."""

    image_shape: tuple[int, ...]
    axis_name: str | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: Code, train: bool) -> Images:
        *sides, channels = self.image_shape
        widths = (32, 16) if max(sides) <= 32 else (32, 16, 8)
        start = (*(divide_up(side, 2 ** len(widths)) for side in sides), 16)
        x = nn.relu(nn.Dense(math.prod(start), dtype=self.dtype)(x)).reshape(-1, *start)
        x = Conv(64, dtype=self.dtype)(batch_norm(x, train, self.axis_name))
        for features in widths:
            x = Conv(features, Window(3, 2), transposed=True, dtype=self.dtype)(x)
        x = Conv(channels, dtype=self.dtype)(x)
        return nn.relu(at_least_float32(x))[:, *map(slice, sides)]
