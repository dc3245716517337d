"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from capsjax.errors import InputError, require_count, require_one_of
from capsjax.layers.conv import Conv
from capsjax.layers.norm import batch_norm
from capsjax.layers.routed import DenseCaps
from capsjax.models.capsnet import DECODERS, decoded
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.padding import padded
from capsjax.ops.squash import at_least_float32, exponential_squash
from capsjax.ops.windows import Window

_WINDOWS = tuple(Window(size, step, "VALID") for size, step in ((5, 1), (3, 1), (3, 1), (3, 2)))
_SMALLEST_SIDE = 11


class _Layer(nn.Module):
    """Its norm comes after the ReLU."""

    features: int
    window: Window
    axis_name: str | None
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        he = nn.initializers.he_normal()
        conv = Conv(self.features, self.window, kernel_init=he, dtype=self.dtype)
        return batch_norm(nn.relu(conv(x)), train, self.axis_name)


class _WholeMap(nn.Module):
    """A depthwise convolution whose kernel is as large as the map."""

    @nn.compact
    def __call__(self, x: Images) -> Float[Array, "batch channels"]:
        each_channel = nn.initializers.lecun_normal(in_axis=(0, 1), out_axis=2)
        kernel = self.param("kernel", each_channel, x.shape[1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        return (at_least_float32(x) * kernel).sum((1, 2)) + bias


class EfficientCapsNet(Model):
    """Four convolutions and a depthwise one make a few capsules, which are routed in one pass.

    Attributes:
        channels: those of the four convolutions.
        dim, class_dim: the dimensions of the primary capsules, and of the class capsules.
        rule, iterations: their routing. The published rule ignores the pass count.
        decoder, decoder_widths: "masked", "reduced" or "none", and its hidden layers.
    """

    num_classes: int = 10
    channels: Sequence[int] = (32, 64, 64, 128)
    dim: int = 8
    class_dim: int = 16
    rule: str = "self_attention"
    iterations: int = 3
    decoder: str = "masked"
    decoder_widths: Sequence[int] = (512, 1024)

    head_layer = "classes"
    decoder_layers = ("decode",)

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        require_one_of(DECODERS, self.decoder, "decoder")
        require_count(dim=self.dim, channels=min(self.channels, default=1))
        if len(self.channels) != len(_WINDOWS) or self.channels[-1] % self.dim:
            raise InputError("channels needs four entries, and dim must divide the last.")
        x = padded(images, smallest=_SMALLEST_SIDE)
        for number, layer in enumerate(zip(self.channels, _WINDOWS, strict=True), 1):
            x = _Layer(*layer, self.axis_name, self.dtype, name=f"layer{number}")(x, train)
        sums = rearrange(_WholeMap(name="primary")(x), "b (types dim) -> b types dim", dim=self.dim)
        classes = DenseCaps(
            self.num_classes,
            self.class_dim,
            self.rule,
            self.iterations,
            init_scale=0.15,
            dtype=self.dtype,
            name="classes",
        )(exponential_squash(sums))
        return decoded(
            self, classes, images, labels if train else None, self.decoder, self.decoder_widths
        )
