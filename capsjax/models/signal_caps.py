"""Capsules along one axis, for signals, and the same body without them.

A signal that is shorter than its batch ends in NaN. No answer depends on how much of that there is.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.errors import InputError, require_count, require_examples
from capsjax.layers.conv import Conv, ConvSquash
from capsjax.layers.norm import MaskedNorm
from capsjax.layers.routed import DenseCaps
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.logits import LogitModel
from capsjax.models.signal_frames import Map, Places, frame_for, in_frames
from capsjax.ops.maps import max_pool
from capsjax.ops.squash import at_least_float32
from capsjax.ops.windows import Window


class SignalBody(Model):
    """The options and the layers that `signal_caps` and `signal_cnn` share.

    Attributes:
        frame: the samples that the first convolution takes as one step. Of 16, or a multiple, it
            takes the spectrum.
        channels: those of each convolution. Max-pooling halves the map after each.
        kernel_size: the steps that a convolution spans.
    """

    num_classes: int = 10
    frame: int = 1
    channels: Sequence[int] = (64, 64, 64)
    kernel_size: int = 7

    takes_images, takes_signals = False, True
    head_layer = "classes"

    @classmethod
    def fields_for_sides(cls, sides: Sequence[int]) -> dict[str, Any]:
        return {"frame": frame_for(max(sides))}

    @nn.nowrap
    def features(self, signals: Images, train: bool) -> tuple[Map, Places]:
        if signals.ndim != 3:
            raise InputError(f"Signals must be [batch, length, channels], not {signals.shape}.")
        require_examples(signals.shape)
        require_count(frame=self.frame, channels=min(self.channels, default=0))
        x, places = in_frames(signals, self.frame)
        for number, channels in enumerate(self.channels, 1):
            window = Window(self.kernel_size)
            x = Conv(channels, window, use_bias=False, dtype=self.dtype, name=f"layer{number}")(x)
            norm = MaskedNorm(self.axis_name, name=f"norm{number}")
            x = max_pool(nn.relu(norm(jnp.where(places, x, 0), train, places)), [2])
            places = places[:, ::2]
        return x, places


class SignalCaps(SignalBody):
    """The body and a layer of primary capsules, whose two means over the signal vote.

    Attributes:
        types, dim: the primary capsules at each place.
        class_dim: the dimension of a class capsule.
        rule, iterations: the routing.
    """

    types: int = 8
    dim: int = 8
    class_dim: int = 16
    rule: str = "dynamic"
    iterations: int = 3

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        x, places = self.features(images, train)
        primary = ConvSquash(
            self.types,
            self.dim,
            self.kernel_size,
            use_norm=True,
            axis_name=self.axis_name,
            dtype=self.dtype,
            name="primary",
        )(x[:, :, None], train, places)
        means = _means(jax.lax.collapse(primary.poses, 2), places)
        classes = DenseCaps(
            self.num_classes,
            self.class_dim,
            self.rule,
            self.iterations,
            init_scale=0.5,
            dtype=self.dtype,
            name="classes",
        )(rearrange(means, "b (children dim) -> b children dim", dim=self.dim))
        return Output(classes.activations, classes.poses)


class SignalCNN(LogitModel, SignalBody):
    """The body, the same two means of each channel over the signal, and a dense layer."""

    channels: Sequence[int] = (64, 64, 64, 64)

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        means = _means(*self.features(images, train))
        return self.scored(nn.Dense(self.num_classes, name="classes")(means))


def _means(x: Map, places: Places) -> Float[Array, "batch 2*channels"]:
    """The plain mean, and one whose weights fall from 1 to −1 along the signal.

    The first says what is there. The second says where, which in a spectrum is all that matters.
    """
    places, steps = places.astype(jnp.float32), np.arange(x.shape[1], dtype=np.float32)[:, None]
    count = places.sum(1, keepdims=True)
    shares = at_least_float32(x) * places / count
    falling = 1 - (2 * steps + 1) / count
    return jnp.concatenate([shares.sum(1), (falling * shares).sum(1)], -1)
