"""CapsNet (Sabour, Frosst and Hinton, 2017)."""

from collections.abc import Sequence

import flax.linen as nn

from capsjax.errors import require_count, require_one_of
from capsjax.layers.conv import Conv, squash_channels
from capsjax.layers.decoder import Decoder, select_capsule
from capsjax.layers.routed import DenseCaps
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.padding import padded
from capsjax.ops.windows import Window
from capsjax.routing.capsules import Capsules

DECODERS = ("masked", "reduced", "none")


class CapsNet(Model):
    """Two 9×9 convolutions make the primary capsules, which are routed to the class capsules.

    Attributes:
        stem_channels: the channels of the first convolution.
        types, dim: the primary capsules at each position.
        class_dim, class_bias: the class capsules. The authors' code has the bias, their paper not.
        rule, iterations, leaky, stop_gradients: their routing, as in `route`.
        decoder, decoder_widths: "masked", "reduced" or "none", and its hidden layers.
        shared_transforms: all positions vote with the same transforms (Gu and Tresp, 2020).
    """

    num_classes: int = 10
    stem_channels: int = 256
    types: int = 32
    dim: int = 8
    class_dim: int = 16
    class_bias: bool = False
    rule: str = "dynamic"
    iterations: int = 3
    leaky: bool = False
    stop_gradients: bool = False
    decoder: str = "masked"
    decoder_widths: Sequence[int] = (512, 1024)
    shared_transforms: bool = False

    takes_volumes = True
    head_layer = "classes"
    decoder_layers = ("decode",)

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        require_one_of(DECODERS, self.decoder, "decoder")
        require_count(types=self.types, dim=self.dim)
        x = primary_features(self, images, self.stem_channels, self.types * self.dim)
        x = squash_channels(x, self.dim)
        classes = DenseCaps(
            self.num_classes,
            self.class_dim,
            self.rule,
            self.iterations,
            self.leaky,
            self.stop_gradients,
            use_bias=self.class_bias,
            init_scale=0.15,
            shared_transforms=self.shared_transforms,
            dtype=self.dtype,
            name="classes",
        )(x)
        return decoded(
            self, classes, images, labels if train else None, self.decoder, self.decoder_widths
        )


def decoded(
    model: Model,
    classes: Capsules,
    images: Images,
    labels: Labels | None,
    kind: str,
    widths: Sequence[int],
) -> Output:
    """With one of the `DECODERS`, as a layer of the calling model."""
    if kind == "none":
        return Output(classes.activations, classes.poses)
    code = select_capsule(classes, labels, kind == "masked")
    decoder = Decoder(images.shape[1:], widths, model.dtype, name="decode")
    return Output(classes.activations, classes.poses, decoder(code))


def primary_features(model: Model, images: Images, stem_channels: int, features: int) -> Images:
    """The two convolutions, as layers of the calling model."""
    require_count(stem_channels=stem_channels, primary_channels=features)
    stem = Conv(stem_channels, Window(9, 1, "VALID"), dtype=model.dtype, name="stem")
    primary = Conv(features, Window(9, 2, "VALID"), dtype=model.dtype, name="primary")
    return primary(nn.relu(stem(padded(images, smallest=17, volumes=True))))
