"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018)."""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from capsjax.errors import InputError, require_count
from capsjax.layers.conv import Conv
from capsjax.layers.norm import batch_norm
from capsjax.layers.routed import ConvCaps, DenseCaps
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.padding import padded
from capsjax.ops.squash import at_least_float32
from capsjax.ops.windows import Window
from capsjax.routing.capsules import Capsules

_DIM = 16  # A 4×4 matrix.
# With a negative cost for each child, a parent that wins children grows more active from the start.
_EM_HIDDEN = {"sharpness": 3, "beta_u": -0.3}
_EM_CLASSES = {"sharpness": 2, "beta_u": -1, "beta_a": -8}


class _Norm(nn.Module):
    """Batch norm of each type's poses, and of the logit of its activation.

    Ribeiro et al. (2020) have it after each layer of VB routing, whose prior shrinks the poses.
    """

    axis_name: str | None

    @nn.compact
    def __call__(self, capsules: Capsules, train: bool) -> Capsules:
        poses, activations, couplings = capsules
        logits = jax.scipy.special.logit(activations.clip(1e-6, 1 - 1e-6))
        both = jnp.concatenate([at_least_float32(poses), logits[..., None]], -1)
        both = batch_norm(jax.lax.collapse(both, -2), train, self.axis_name).reshape(both.shape)
        return Capsules(both[..., :-1].astype(poses.dtype), nn.sigmoid(both[..., -1]), couplings)


class MatrixCaps(Model):
    """A convolution, primary capsules, two routed 3×3 layers, and class capsules.

    Attributes:
        stem_channels, types: the paper's A, and its B, C and D. Its small model has 64 and 8,16,16.
        rule, iterations: the routing of all three layers. Under "vb", batch norm follows each.
    """

    num_classes: int = 10
    stem_channels: int = 32
    types: Sequence[int] = (32, 32, 32)
    rule: str = "em"
    iterations: int = 3

    head_layer = "classes"

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        if len(self.types) != 3:
            raise InputError(
                "types needs three entries: the primary layer and the two routed ones."
            )
        require_count(stem_channels=self.stem_channels, types=min(self.types))
        stem = Conv(self.stem_channels, Window(5, 2, "VALID"), dtype=self.dtype, name="stem")
        features = self.types[0] * (_DIM + 1)
        primary = Conv(features, Window(1), use_bias=False, dtype=self.dtype, name="primary")
        x = primary(nn.relu(stem(padded(images, smallest=17))))
        x = x.reshape(*x.shape[:3], self.types[0], _DIM + 1)
        capsules = Capsules(x[..., :_DIM], nn.sigmoid(at_least_float32(x[..., _DIM])))
        for number, stride in ((1, 2), (2, 1)):
            capsules = ConvCaps(
                self.types[number],
                stride=stride,
                padding="VALID",
                votes="windowed",
                name=f"layer{number}",
                **self._routing(_EM_HIDDEN),
            )(capsules)
            capsules = self._normed(capsules, train, f"norm{number}")
        layer = DenseCaps(
            self.num_classes, coordinate_addition=True, name="classes", **self._routing(_EM_CLASSES)
        )
        classes = self._normed(layer(capsules), train, "classes_norm")
        return Output(classes.activations, classes.poses)

    @nn.nowrap
    def _normed(self, capsules: Capsules, train: bool, name: str) -> Capsules:
        if self.rule != "vb":
            return capsules
        return _Norm(self.axis_name, name=name)(capsules, train)

    @nn.nowrap
    def _routing(self, em_options: Mapping[str, float]) -> dict[str, Any]:
        options = {"rule": self.rule, "iterations": self.iterations, "dim": _DIM, "matrices": True}
        if self.rule == "em":
            options |= {"rule_options": em_options, "kernel_init": nn.initializers.normal(1)}
        if self.rule == "vb":  # Under batch norm, small weights learn sooner.
            options["kernel_init"] = nn.initializers.normal(0.03)
        return options | {"dtype": self.dtype}
