"""Capsules, or a plain linear layer, on a pretrained body."""

import dataclasses
import itertools
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.errors import InputError, require_count
from capsjax.layers.norm import batch_norm
from capsjax.layers.routed import DenseCaps
from capsjax.models.backbones import published
from capsjax.models.backbones.body import Body
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.logits import LogitModel
from capsjax.models.padding import padded
from capsjax.ops.counting import divide_up
from capsjax.ops.maps import Map, average_to, resize
from capsjax.ops.squash import at_least_float32, squash
from capsjax.routing.registry import get_rule

BODY = "body"  # The name of the pretrained layer.

_MOST_BANDS = 15


class OnBackbone(Model):
    """What the two heads share. It takes pixels from 0 to 1, and normalises them as its body needs.

    Attributes:
        backbone: a name on Hugging Face's hub, or a folder with the same files.
        frozen: the body keeps its published weights.
        size: the longer side at which the body sees an image.
        grid: the body's map is averaged down to at most this many rows and columns.
        dropout: the share of the features that training hides from the head.
        architecture: the body's family, normalisation and sizes. A run reads them from `backbone`,
            and stores them so that it opens without that.
        takes_features: the model is the head alone, and takes what `features` gives.
    """

    num_classes: int = 10
    backbone: str = published.DEFAULT_BACKBONE
    frozen: bool = True
    size: int = 224
    grid: int = 4
    dropout: float = 0.3
    architecture: dict[str, Any] | None = None
    takes_features: bool = dataclasses.field(default=False, kw_only=True)

    head_layer = "classes"

    @classmethod
    def fields_for_task(cls, task: str) -> dict[str, Any]:
        return {"takes_features": False}

    @classmethod
    def fields_for_examples(cls, count: int) -> dict[str, Any]:
        """A run decides these from more than the count."""
        return {"frozen": cls.frozen, "size": cls.size}

    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        features = images if self.takes_features else self.features(images)
        return self.head(features, train)

    def head(self, features: Map, train: bool) -> Output:
        raise NotImplementedError

    @nn.nowrap
    def differentiable(self) -> Self:
        return super().differentiable().clone(frozen=False)

    @nn.nowrap
    def regularised(self, features: Map, train: bool) -> Map:
        """A feature is dropped at all positions at once, since they largely repeat each other."""
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout}.")
        drop = nn.Dropout(self.dropout, (1, 2), deterministic=not train, name="dropout")
        return drop(batch_norm(features, train, self.axis_name))

    @nn.compact
    def features(self, images: Images) -> Float[Array, "batch rows columns features"]:
        """The body sees three channels at a time, and what it makes of them lies side by side."""
        require_count(size=self.size, grid=self.grid)
        if not self.architecture:
            raise InputError("A model on a backbone is made by training it, with --backbone.")
        body = published.build(self.architecture, dtype=self.dtype, name=BODY)
        images = _in_threes(padded(images))
        if (sides := self.seen_sides(*images.shape[1:3])) != images.shape[1:3]:
            images = resize(images, *sides)
        mean, std = (jnp.array(self.architecture[name]) for name in ("mean", "std"))
        maps = []
        for first in range(0, images.shape[-1], 3):
            seen = body((images[..., first : first + 3] - mean) / std)
            maps.append(average_to(at_least_float32(seen.map), self.grid))
            if seen.whole is not None:
                maps.append(jnp.broadcast_to(seen.whole[:, None, None], maps[-1].shape))
        features = jnp.concatenate(maps, -1)
        return jax.lax.stop_gradient(features) if self.frozen else features

    @property
    def bare_body(self) -> Body:
        """One without weights, to ask what it needs."""
        return published.build(self.architecture or {}, parent=None)

    @nn.nowrap
    def seen_sides(self, height: int, width: int) -> tuple[int, int]:
        """The height and width at which the body sees an image of these."""
        multiple = self.bare_body.side_multiple
        steps = self.size / max(height, width) / multiple
        return max(round(height * steps), 1) * multiple, max(round(width * steps), 1) * multiple


class BackboneCaps(OnBackbone):
    """Each position's features become capsules, which vote with transforms that all share.

    Attributes:
        types, dim: the capsules at each position.
        class_dim: the dimension of a class capsule.
        rule, iterations: the routing. Under "group" every capsule is a rotation, of dimension 2.
    """

    types: int = 8
    dim: int = 8
    class_dim: int = 16
    rule: str = "dynamic"
    iterations: int = 3

    @nn.compact
    def head(self, features: Map, train: bool) -> Output:
        require_count(types=self.types, dim=self.dim)
        rotates = get_rule(self.rule).needs_rotations
        dim, class_dim = (2, 2) if rotates else (self.dim, self.class_dim)
        # From small weights and a long bias, the head starts nearly linear, and overfits less.
        small = nn.initializers.variance_scaling(0.01, "fan_in", "normal")
        primary = nn.Dense(self.types * self.dim // dim * dim, kernel_init=small, name="primary")
        sums = primary(self.regularised(features, train))
        poses = squash(rearrange(sums, "b h w (types dim) -> b h w types dim", dim=dim))
        classes = DenseCaps(
            self.num_classes,
            class_dim,
            self.rule,
            self.iterations,
            use_bias=not rotates,
            bias_init=nn.initializers.constant(class_dim**-0.5),
            init_scale=0.1,
            shared_transforms=True,
            name="classes",
        )(poses)
        return Output(classes.activations, classes.poses)


class BackboneLinear(LogitModel, OnBackbone):
    """The baseline: a dense layer on the mean of the features."""

    @nn.compact
    def head(self, features: Map, train: bool) -> Output:
        features = self.regularised(features.mean((1, 2), keepdims=True), train)
        layer = nn.Dense(self.num_classes, kernel_init=nn.initializers.normal(1e-3), name="classes")
        return self.scored(layer(features[:, 0, 0]))


def passes_for(channels: int) -> int:
    """How often the body runs on an image."""
    return divide_up(min(channels, _MOST_BANDS), 3)


def _in_threes(images: Images) -> Images:
    """Repeats the last channel, so grey becomes colour. Very many bands are first averaged."""
    if (bands := images.shape[-1]) > _MOST_BANDS:
        ends = [n * bands // _MOST_BANDS for n in range(_MOST_BANDS + 1)]
        return jnp.stack([images[..., a:b].mean(-1) for a, b in itertools.pairwise(ends)], -1)
    return jnp.concatenate([images] + [images[..., -1:]] * (-bands % 3), -1)
