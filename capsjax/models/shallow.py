"""A few convolutions under class capsules, and the same under max-pooling.

With so small a body, most of the work falls to the head. That shows what a routing rule is worth.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn

from capsjax.errors import InputError, require_count, require_one_of
from capsjax.layers.conv import ConvNorm, squash_channels
from capsjax.layers.decoder import ApartDecoder, select_capsule
from capsjax.layers.routed import DenseCaps
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.logits import LogitModel
from capsjax.models.padding import padded
from capsjax.ops.maps import global_max_pool
from capsjax.ops.squash import at_least_float32
from capsjax.ops.windows import Window


class ShallowBody(Model):
    """The options and the layers that `shallow_caps` and `shallow_cnn` share.

    Attributes:
        channels: those of each convolution. The first is 5×5 with stride 2, and the others are 3×3.
            The second is max-pooled.
    """

    num_classes: int = 10
    channels: Sequence[int] = (32, 64, 64, 64)

    head_layer = "classes"

    @nn.nowrap
    def features(self, images: Images, train: bool) -> Images:
        """The last map, before any ReLU."""
        if not self.channels:
            raise InputError("channels needs an entry for each convolution.")
        require_count(channels=min(self.channels))
        options: dict[str, Any] = {"axis_name": self.axis_name, "dtype": self.dtype}
        x = ConvNorm(self.channels[0], Window(5, 2), name="stem", **options)(padded(images), train)
        for number, channels in enumerate(self.channels[1:], 1):
            layer = ConvNorm(
                channels, pool=2 if number == 1 else 1, name=f"layer{number}", **options
            )
            x = layer(nn.relu(x), train)
        return x


class ShallowCaps(ShallowBody):
    """The last map is read as capsules, which are routed to the class capsules.

    Attributes:
        dim, class_dim: the dimensions of those capsules, and of the class capsules.
        rule, iterations: their routing.
        shared_transforms: all positions vote with the same transforms. A class capsule then cannot
            tell where its object lies, and a decoder draws it blurred.
        decoder: "none", or "apart", which draws each of two labels alone.
        decoder_widths: its hidden layers.
    """

    dim: int = 8
    class_dim: int = 16
    rule: str = "sharp"
    iterations: int = 3
    shared_transforms: bool = True
    decoder: str = "none"
    decoder_widths: Sequence[int] = (128, 256)

    decoder_layers = ("decode",)

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        require_one_of(("none", "apart"), self.decoder, "decoder")
        require_count(dim=self.dim)
        x = self.features(images, train)
        if x.shape[-1] % self.dim:
            raise InputError(f"dim must divide the last layer's {x.shape[-1]} channels.")
        classes = DenseCaps(
            self.num_classes,
            self.class_dim,
            self.rule,
            self.iterations,
            init_scale=0.15,
            shared_transforms=self.shared_transforms,
            dtype=self.dtype,
            name="classes",
        )(squash_channels(x * self.dim**-0.5, self.dim))
        if self.decoder == "none":
            return Output(classes.activations, classes.poses)
        decoder = ApartDecoder(
            images.shape[1:],
            self.decoder_widths,
            self.dtype,
            classes=self.num_classes,
            name="decode",
        )
        code = select_capsule(classes, labels if train else None, masked=True)
        return Output(classes.activations, classes.poses, decoder(code))


class ShallowCNN(LogitModel, ShallowBody):
    """The body, each channel's maximum over the map, and a dense layer."""

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        x = nn.relu(at_least_float32(self.features(images, train)))
        return self.scored(nn.Dense(self.num_classes, name="classes")(global_max_pool(x)))
