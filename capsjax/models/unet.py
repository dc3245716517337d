"""The U-Net (Ronneberger, Fischer and Brox, 2015): the baseline for segmenting without capsules."""

import abc
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp

from capsjax.errors import InputError, require_count
from capsjax.layers.conv import ConvNorm
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.padding import padded
from capsjax.ops.maps import Map, enlarge, max_pool
from capsjax.ops.squash import at_least_float32
from capsjax.ops.windows import Window


class UShape(Model):
    """Levels of convolutions that halve the map, a core, and levels that double it again.

    Attributes:
        channels: those of each level above the core, from full resolution down.
    """

    num_classes: int = 2
    channels: Sequence[int] = (16, 32)

    tasks = ("structures",)
    takes_volumes = True
    head_layer = "classes"

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        if not self.channels:
            raise InputError("channels needs an entry for at least one level.")
        require_count(channels=min(self.channels))
        x, skips = padded(images, volumes=True), []
        for level, width in enumerate(self.channels, 1):
            x = self.convolve(x, width, train, f"down{level}_layer1")
            skips.append(self.convolve(x, width, train, f"down{level}_layer2"))
            x = halved(skips[-1])
        x = self.core(x, train)
        for level in range(len(self.channels), 0, -1):
            x = self.join(x, skips.pop(), train, f"up{level}")
        logits = nn.Dense(self.num_classes, name="classes")(at_least_float32(x))
        return Output(nn.softmax(logits), logits=logits)

    @abc.abstractmethod
    def core(self, x: Map, train: bool) -> Map:
        """What happens where the map is small. It keeps the map's size."""

    @nn.nowrap
    def convolve(self, x: Map, width: int, train: bool, name: str, size: int = 3) -> Map:
        layer = ConvNorm(width, Window(size), self.axis_name, self.dtype, relu=True, name=name)
        return layer(x, train)

    @nn.nowrap
    def join(self, below: Map, skip: Map, train: bool, name: str) -> Map:
        """Brings a map up to the one that it was halved from, and mixes the two."""
        _, *sides, width = skip.shape
        below = self.convolve(below, width, train, f"{name}_narrow", size=1)
        below = enlarge(below, (2,) * len(sides))[:, *map(slice, sides)]
        return self.convolve(jnp.concatenate([skip, below], -1), width, train, name)


def halved(x: Map) -> Map:
    return max_pool(x, (2,) * (x.ndim - 2))


class UNet(UShape):
    """Its core is two more levels of convolutions.

    Attributes:
        core_channels: those of the first. The second has twice as many.
    """

    core_channels: int = 64

    rule_fields = ()
    pass_fields = ()

    @nn.nowrap
    def core(self, x: Map, train: bool) -> Map:
        require_count(core_channels=self.core_channels)

        def level(x: Map, width: int, name: str) -> Map:
            x = self.convolve(x, width, train, f"{name}_layer1")
            return self.convolve(x, width, train, f"{name}_layer2")

        upper = level(x, self.core_channels, "core1")
        lower = level(halved(upper), 2 * self.core_channels, "core2")
        return self.join(lower, upper, train, "core_up")
