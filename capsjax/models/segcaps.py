"""SegCaps (LaLonde and Bagci, 2018), in which each pixel has a capsule for each structure."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array

from capsjax.errors import require_count
from capsjax.layers.conv import Conv
from capsjax.layers.routed import ConvCaps
from capsjax.models.contract import LOGITS_PER_SCORE, Images, Labels, Model, Output
from capsjax.models.padding import padded
from capsjax.ops.squash import at_least_float32, length
from capsjax.ops.windows import Window


class SegCaps(Model):
    """A U-Net of locally routed capsules. The length of a last capsule is its structure's score.

    Attributes:
        dim: the smallest capsule dimension. Deeper layers have twice and four times as much.
        kernel_size: the window of the layers that do not enlarge the map.
        rule, iterations: the routing of all layers. The first and the last make one pass.
        structures: the classes besides the background, which a run sets. For one, as published,
            the scores have no axis of classes.
    """

    dim: int = 16
    kernel_size: int = 5
    rule: str = "dynamic"
    iterations: int = 3
    structures: int = 1

    tasks = ("structures",)
    head_layer = None
    decoder_layers = ("Dense_0", "Dense_1", "Dense_2")

    @classmethod
    def fields_for_classes(cls, count: int) -> dict[str, Any]:
        return {"structures": count - 1}

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        require_count(structures=self.structures, dim=self.dim, kernel_size=self.kernel_size)
        dim, size = self.dim, self.kernel_size

        def layer(x: Array, types: int, dim: int, passes: int = 0, **window: float | str) -> Array:
            options: dict = {"kernel_size": size, "use_bias": True, "dtype": self.dtype} | window
            return ConvCaps(types, dim, self.rule, passes or self.iterations, **options)(x).poses

        def enlarge(x: Array, types: int, skip: Array) -> Array:
            x = layer(x, types, skip.shape[-1], kernel_size=4, stride=2, votes="transposed")
            return jnp.concatenate([x, skip], -2)

        stem = Conv(dim, Window(size), dtype=self.dtype, name="stem")
        whole = nn.relu(stem(padded(images, multiple=8)))[:, :, :, None]
        half = layer(layer(whole, 2, dim, passes=1, stride=2), 4, dim)
        quarter = layer(layer(half, 4, 2 * dim, stride=2), 8, 2 * dim)
        x = layer(layer(quarter, 8, 4 * dim, stride=2), 8, 2 * dim)
        x = layer(enlarge(x, 8, quarter), 4, 2 * dim)
        x = layer(enlarge(x, 4, half), 4, dim)
        x = layer(
            enlarge(x, 2, whole), self.structures, dim, passes=1, kernel_size=1, init_scale=0.3
        )
        poses = x[:, : images.shape[1], : images.shape[2]]
        lengths = length(poses)
        present = lengths > 0.5
        if train and labels is not None:
            present = labels[..., None] == jnp.arange(1, self.structures + 1)
        x = rearrange(poses * present[..., None], "... structures dim -> ... (structures dim)")
        for width in (64, 128):
            x = nn.relu(nn.Dense(width, dtype=self.dtype)(x))
        x = nn.Dense(images.shape[-1], dtype=self.dtype)(x)
        drawn = nn.sigmoid(at_least_float32(x))
        if self.structures == 1:
            return Output(lengths[..., 0], poses[..., 0, :], drawn)
        # A pixel is background unless some capsule is over half long.
        scores = jnp.concatenate([1 - lengths.max(-1, keepdims=True), lengths], -1)
        return Output(scores, poses, drawn, LOGITS_PER_SCORE * (scores.at[..., 0].set(0.5) - 0.5))
