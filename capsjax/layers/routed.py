"""Routed capsule layers: a kind of votes, and a rule."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from capsjax.errors import require_count
from capsjax.layers.common import gain_variance, normal, poses_of
from capsjax.ops.squash import normalize
from capsjax.ops.windows import Window
from capsjax.routing.capsules import Capsules
from capsjax.routing.competition import Competition
from capsjax.routing.convolutional import ConvVotes
from capsjax.routing.dense import DenseVotes
from capsjax.routing.registry import get_rule
from capsjax.routing.stored import in_chosen_form
from capsjax.routing.votes import Votes


class RoutedCaps(nn.Module):
    """The options of every routed layer.

    Attributes:
        capsules: the number of parents, or of parent types in a map.
        dim: the dimension of a parent.
        rule: one of `list_rules()`. "random" draws from the "routing" stream, if there is one.
        iterations: the number of routing passes.
        leaky: lets a child give part of its share to no parent.
        stop_gradients: differentiates the last pass only. The values are the same.
        rule_options: the rule's own options, such as `alpha` for "optim".
        transform_norm: the Frobenius norm at which "optim" holds each transform. The published
            rule has 1, at which deep stacks fade, so the default is the expected initial norm.
        use_bias: adds a learned vector to each parent's sum of votes.
        kernel_init: by default, normal with the variance that keeps capsule lengths alive.
        init_scale: multiplies those default weights.
        dtype: the type of the products. Norms and softmax are at least float32.
    """

    capsules: int
    dim: int
    rule: str = "dynamic"
    iterations: int = 3
    leaky: bool = False
    stop_gradients: bool = False
    rule_options: Mapping[str, Any] | None = None
    transform_norm: float | None = None
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer | None = None
    init_scale: float = 1.0
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def _route(
        self,
        make_votes: Callable[..., Votes],
        poses: Array,
        shape: tuple[int, ...],
        transform_axes: tuple[int, ...],
        terms: int,
        positions: int = 1,
    ) -> Capsules:
        """`transform_axes` span one transform of the kernel, and a parent sums `terms` poses."""
        require_count(capsules=self.capsules, dim=self.dim, iterations=self.iterations)
        rule, options = get_rule(self.rule), dict(self.rule_options or {})
        # The first pass divides by the number of rival parents, which the weights make up for.
        rivals = self.capsules * (positions if rule.across_positions else 1)
        variance = gain_variance(terms, self.dim) * (rivals * self.init_scale) ** 2
        initializer = self.kernel_init or normal(variance)
        kernel = self.param("transforms", initializer, shape, self.param_dtype)
        if rule.needs_fixed_norm:
            initial_norm = math.sqrt(variance * math.prod(shape[axis] for axis in transform_axes))
            kernel = normalize(kernel, transform_axes) * (self.transform_norm or initial_norm)
        if rule.needs_key and self.has_rng("routing"):
            options["key"] = self.make_rng("routing")
        bias: Array | float = 0.0
        if self.use_bias:
            bias = self.param("bias", self.bias_init, (self.capsules, self.dim), self.param_dtype)
        poses, kernel = promote_dtype(poses, kernel, dtype=self.dtype)
        competition = Competition(self.leaky, self.stop_gradients)
        votes = in_chosen_form(make_votes(poses, kernel, competition=competition, bias=bias))
        with jax.named_scope(self.rule):
            parents = rule.function(votes, self.iterations, **options)
        return parents._replace(poses=parents.poses.astype(poses.dtype))


class DenseCaps(RoutedCaps):
    """Fully connected capsules, with one transform for each child and parent.

    Takes `[batch, children, dim]`, or a capsule map, which it flattens. `RoutedCaps` lists the
    options.
    """

    @nn.compact
    def __call__(self, children: Capsules | Float[Array, "batch *children dim"]) -> Capsules:
        poses = poses_of(children, 3, 5)
        count, child_dim = math.prod(poses.shape[1:-1]), poses.shape[-1]
        poses = poses.reshape(len(poses), count, child_dim)
        shape = (self.capsules, self.dim, child_dim, count)
        return self._route(DenseVotes, poses, shape, transform_axes=(1, 2), terms=count)


class ConvCaps(RoutedCaps):
    """Convolutional capsules with votes by 3D convolution, routed at each position.

    Takes and returns `[batch, height, width, types, dim]`. `RoutedCaps` lists the other options.

    Attributes:
        kernel_size: the side of the window.
        stride: the step between windows.
        padding: "SAME" or "VALID".
    """

    kernel_size: int = 3
    stride: int = 1
    padding: str = "SAME"

    @nn.compact
    def __call__(
        self, children: Capsules | Float[Array, "batch height width types dim"]
    ) -> Capsules:
        require_count(kernel_size=self.kernel_size, stride=self.stride)
        poses = poses_of(children, 5)
        window = Window(self.kernel_size, self.stride, self.padding)
        height, width, types, child_dim = poses.shape[1:]
        return self._route(
            functools.partial(ConvVotes, window=window),
            poses,
            shape=(window.size, window.size, child_dim, self.capsules, self.dim),
            transform_axes=(0, 1, 2, 4),
            terms=types * window.size**2,
            positions=window.count(height) * window.count(width),
        )
