"""Residual networks (He, Zhang, Ren and Sun, 2016): the baseline without capsules."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from capsjax.errors import InputError, require_count
from capsjax.layers.conv import ConvNorm, overlapping_max_pool
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.logits import LogitModel
from capsjax.models.padding import padded
from capsjax.ops.squash import at_least_float32
from capsjax.ops.windows import Window

_FOUR_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


class _Block(nn.Module):
    features: int
    stride: int
    projects: bool
    axis_name: str | None
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        def conv(x: Array, window: Window) -> Array:
            return ConvNorm(self.features, window, self.axis_name, self.dtype)(x, train)

        y = conv(nn.relu(conv(x, Window(3, self.stride))), Window())
        if self.stride > 1 and self.projects:
            x = conv(x, Window(1, self.stride))
        elif self.stride > 1:
            x = x[:, *[slice(None, None, self.stride)] * (x.ndim - 2)]
            x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, self.features - x.shape[-1])])
        return nn.relu(x + y)


class ResNetBody(Model):
    """The options and the layers that `resnet` and `resnet_caps` share.

    Attributes:
        depth: 18 or 34, with four stages and projected shortcuts; or 6n + 2, such as 20 or 110,
            with three stages and shortcuts without weights, as published for CIFAR-10.
        width: multiplies the channels.
        large_stem: begins with a 7×7 convolution and pooling, as published for ImageNet.
    """

    num_classes: int = 10
    depth: int = 20
    width: float = 1.0
    large_stem: bool = False

    takes_volumes = True
    head_layer = "classes"

    @nn.nowrap
    def features(self, images: Images, train: bool) -> Array:
        deep = self.depth in _FOUR_STAGES
        if not deep and (self.depth % 6 != 2 or self.depth < 8):
            raise InputError(f"depth must be 18, 34, or one of 8, 14, 20, …, not {self.depth}.")
        require_count(channels=(channels := round((64 if deep else 16) * self.width)))
        window = Window(7, 2) if self.large_stem else Window()
        stem = ConvNorm(channels, window, self.axis_name, self.dtype, name="stem")
        x = nn.relu(stem(padded(images, volumes=True), train))
        if self.large_stem:
            x = overlapping_max_pool(x, "SAME")
        for stage, blocks in enumerate(_FOUR_STAGES.get(self.depth, (self.depth // 6,) * 3)):
            for block in range(blocks):
                stride, name = 2 if stage and not block else 1, f"stage{stage + 1}_block{block + 1}"
                layer = _Block(
                    channels << stage, stride, deep, self.axis_name, self.dtype, name=name
                )
                x = layer(x, train)
        return x


class ResNet(LogitModel, ResNetBody):
    """The body, average pooling and a dense layer."""

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        features = at_least_float32(self.features(images, train))
        pooled = features.mean(tuple(range(1, features.ndim - 1)))
        return self.scored(nn.Dense(self.num_classes, name="classes")(pooled))
