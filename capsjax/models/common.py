"""What all models share: their output, their options, and how they take images."""

from typing import NamedTuple

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

from capsjax.errors import InputError, require_examples
from capsjax.ops.maps import repeat_edges

Images = Float[Array, "batch height width channels"]
# A class number for each image; or booleans, for each class or for each pixel.
Labels = Shaped[Array, "batch ..."]


class Output(NamedTuple):
    """Scores from 0 to 1, for each class or each pixel, and whatever else the model has."""

    scores: Float[Array, "batch ..."]
    poses: Float[Array, "batch ... dim"] | None = None
    reconstruction: Images | None = None
    logits: Float[Array, "batch classes"] | None = None


class Model(nn.Module):
    """Called as `model(images, labels=None, train=False)`. Labels reach a decoder in training only.

    Attributes:
        axis_name: the `pmap` axis over which batch statistics are shared.
        dtype: the type of the products. Weights, norms and softmax stay float32.
    """

    axis_name: str | None = None
    dtype: DTypeLike | None = None


def padded(images: Images, smallest: int = 1, multiple: int = 1) -> Images:
    """Repeats the last row and column until each side suits the model's windows."""
    if images.ndim != 4:
        raise InputError(f"Images must be [batch, height, width, channels], not {images.shape}.")
    require_examples(images.shape)
    pads = [(0, max(smallest - side, -side % multiple)) for side in images.shape[1:3]]
    return repeat_edges(images, *pads)
