"""Routed capsule layers: a kind of votes, and a rule."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float

from capsjax.errors import InputError, require_count, require_one_of
from capsjax.layers import transforms
from capsjax.layers.common import MAP_RANKS, as_children, correlated, for_any_batch, normal
from capsjax.ops.counting import divide_up
from capsjax.ops.forms import ARRAY_FORMS
from capsjax.ops.native.calls import only_shapes
from capsjax.ops.squash import normalize, with_full_range
from capsjax.ops.trials import verdicts
from capsjax.ops.windows import Padding, PerAxis, Window
from capsjax.routing.capsules import Capsules, Children, Sizes
from capsjax.routing.choice import in_the_best_form
from capsjax.routing.competition import Competition
from capsjax.routing.convolutional import route_conv, route_transposed
from capsjax.routing.dense import route_dense
from capsjax.routing.kernels import kinds
from capsjax.routing.layer import Fan, KernelShape, Routing, VoteForms, Voting
from capsjax.routing.registry import Rule, get_rule
from capsjax.routing.windowed import flattened, route_windowed, route_with_coordinates


class RoutedCaps(nn.Module):
    """The options of every routed layer.

    Attributes:
        capsules: the number of parents, or of parent types in a map.
        dim: the dimension of a parent.
        rule: one of `list_rules()`. "random" draws from the "routing" stream, if there is one.
        iterations: the number of routing passes.
        leaky: lets a child give part of its share to no parent.
        stop_gradients: differentiates the last pass only. The values are the same.
        rule_options: the rule's own options, such as `alpha` for "optim". For one that the
            layer learns, this is where it starts.
        transform_norm: the Frobenius norm at which "optim" holds each transform. The published
            rule has 1, at which deep stacks fade, so the default is the expected initial norm.
        matrices: poses are square matrices, and a vote is pose · W (Hinton et al., 2018).
        use_bias: adds a learned vector to each parent's sum of votes.
        kernel_init: by default, normal with the variance that keeps capsule lengths alive.
        init_scale: multiplies those default weights.
        init_correlation: how alike the parents' default weights are, from 0 to 1. Routing among
            unlike parents magnifies small changes, so a deep stack of them may never learn.
        dtype: the type of the products. Norms and softmax are at least float32, and so is all
            routing of float16, whose range is too small.
    """

    capsules: int
    dim: int
    rule: str = "dynamic"
    iterations: int = 3
    leaky: bool = False
    stop_gradients: bool = False
    rule_options: Mapping[str, Any] | None = None
    transform_norm: float | None = None
    matrices: bool = False
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer | None = None
    init_scale: float = 1.0
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    init_correlation: float = 0.0

    @nn.nowrap
    def _route(self, voting: Voting, children: Children, kernel: Array | None = None) -> Capsules:
        """Without a `kernel`, it takes the layer's own transforms."""
        require_count(capsules=self.capsules, dim=self.dim, iterations=self.iterations)
        if not 0 <= self.init_correlation <= 1:
            raise InputError(f"init_correlation must be from 0 to 1, not {self.init_correlation}.")
        rule, options = get_rule(self.rule), dict(self.rule_options or {})
        child_dim = children.poses.shape[-1]
        kernel = self._kernel(voting, rule, child_dim) if kernel is None else kernel
        if rule.needs_key and self.has_rng("routing"):
            options["key"] = self.make_rng("routing")
        sizes = Sizes(voting.fan.children, child_dim * voting.fan.joined, self.capsules, self.dim)
        for name, first in rule.first_weights(sizes, self._key_for_weights).items():
            start = nn.initializers.constant(options.get(name, first))
            options[name] = self.param(name, start, first.shape, self.param_dtype)
        bias: Array | float = 0.0
        if self.use_bias:
            bias = self.param("bias", self.bias_init, (self.capsules, self.dim), self.param_dtype)

        poses = normalize(children.poses) if rule.needs_rotations else children.poses
        poses, kernel = promote_dtype(poses, kernel, dtype=self.dtype)
        competition = Competition(self.leaky, self.stop_gradients)
        pose_rows = math.isqrt(self.dim) if self.matrices else 1
        routing = Routing(voting, self.rule, self.iterations, competition, pose_rows)
        route = functools.partial(
            in_the_best_form, routing, kernel=with_full_range(kernel), bias=bias, options=options
        )
        # First weights are made once, and for one example. A trial would be time lost.
        chooser = verdicts.without_kernels if self.is_initializing() else verdicts.chooser.value
        may_not_run = only_shapes(only_shapes.value or self.is_initializing())
        with jax.named_scope(self.rule), verdicts.chooser(chooser), may_not_run:
            parents = for_any_batch(route, children._replace(poses=with_full_range(poses)))
        return parents._replace(poses=parents.poses.astype(poses.dtype))

    @nn.nowrap
    def _key_for_weights(self) -> Array:
        """Once they are made, only their shapes are needed."""
        return self.make_rng("params") if self.is_initializing() else jax.random.key(0)

    @nn.nowrap
    def _first_divisor(self, fan: Fan, rule: Rule) -> float:
        """The first pass divides by the rival parents, or the children. Weights make up for it."""
        windows = fan.windows if rule.across_windows else 1
        rivals = self.capsules * (fan.positions if rule.across_positions else windows)
        if rule.averages:  # A child weighs about half its share, as it is about half active.
            return fan.children + 2 * rivals * rule.prior_mass
        return rivals

    @nn.nowrap
    def _kernel(self, voting: Voting, rule: Rule, child_dim: int) -> Array:
        kind = "rotation" if rule.needs_rotations else "matrix" if self.matrices else "vector"
        rows, columns = transforms.stored_shape(kind, child_dim, self.dim)
        (axes, sizes, repeats), fan = voting.kernel, voting.fan
        sizes = sizes | {"d": rows, "j": self.capsules, "e": columns}
        variance = rule.squared_gain * (self._first_divisor(fan, rule) * self.init_scale) ** 2
        variance /= fan.children * fan.summed * columns
        initializer = correlated(normal(variance), axes.index("j"), self.init_correlation)
        initializer = nn.initializers.uniform(2 * math.pi) if kind == "rotation" else initializer
        shape = [sizes[axis] for axis in axes]
        kernel = self.param("transforms", self.kernel_init or initializer, shape, self.param_dtype)
        if rule.needs_fixed_norm:
            one_transform = tuple(n for n, axis in enumerate(axes) if axis not in "ij")
            initial_norm = math.sqrt(variance * math.prod(shape[n] for n in one_transform))
            kernel = normalize(kernel, one_transform) * (self.transform_norm or initial_norm)
        kernel = transforms.expand(kind, kernel, (axes.index("d"), axes.index("e")))
        return jnp.tile(kernel, repeats) if repeats > 1 else kernel


class DenseCaps(RoutedCaps):
    """Fully connected capsules, with one transform for each child and parent.

    It takes `Capsules` or poses `[batch, children, dim]`, or a capsule map, which it flattens. It
    returns `Capsules` with poses `[batch, capsules, dim]`. A `mask`, in the shape of the children's
    activations, says which of them exist.

    Attributes:
        capsules, dim: the number and the dimension of the parents.
        rule, iterations: one of `list_rules()`, and its number of passes. The base class,
            `RoutedCaps`, lists the rarer options.
        coordinate_addition: the positions of a map share their transforms, and add their place
            along each axis, from 0 to 1, to the first entries of a vote.
        shared_transforms: they share their transforms, and add nothing.

    Example:
        >>> import jax, capsjax
        >>> layer = capsjax.DenseCaps(capsules=10, dim=16, rule="dynamic", iterations=3)
        >>> parents, _ = layer.init_with_output(jax.random.key(0), jax.numpy.ones((2, 32, 8)))
        >>> parents.poses.shape, parents.couplings.shape
        ((2, 10, 16), (2, 32, 10))
    """

    coordinate_addition: bool = False
    shared_transforms: bool = False

    @nn.compact
    def __call__(
        self,
        children: Capsules | Float[Array, "batch *children dim"],
        mask: Bool[ArrayLike, " batch *children"] | None = None,
    ) -> Capsules:
        needs_a_map = self.coordinate_addition or self.shared_transforms
        voters = as_children(children, mask, *(MAP_RANKS if needs_a_map else (3, *MAP_RANKS)))
        counts = voters.poses.shape[1:-1]
        count = math.prod(counts)
        if self.coordinate_addition:
            if self.dim < len(counts) - 1 or get_rule(self.rule).needs_rotations:
                raise InputError("Coordinates need a pose entry for each axis, and no rotations.")
            forms = VoteForms(route_with_coordinates, kinds.with_coordinates)
            kernel = KernelShape("idje", {"i": counts[-1]})
            return self._route(Voting(forms, kernel, Fan(children=count)), voters)
        own = counts[-1] if self.shared_transforms else count
        forms = VoteForms(route_dense, kinds.dense, ARRAY_FORMS)
        kernel = KernelShape("jedi", {"i": own}, repeats=count // own)
        return self._route(Voting(forms, kernel, Fan(children=count)), flattened(voters))


class ConvCaps(RoutedCaps):
    """Convolutional capsules, routed at each position.

    It takes `Capsules` or poses `[batch, height, width, types, dim]`, and returns such `Capsules`.
    A volume has its depth before its height, and a signal has one side. With a `mask`, in the
    shape of the activations, a map may be padded at the end of each axis, and with further types.
    Parents beyond it are empty.

    Attributes:
        capsules, dim: the number of parent types, and their dimension.
        rule, iterations: one of `list_rules()`, and its number of passes. The base class,
            `RoutedCaps`, lists the rarer options.
        kernel_size: the side of the window, or one for each axis.
        stride: the step between windows, or one for each axis.
        padding: "SAME" or "VALID"; or how many zeros to add on every side; or, for each axis, a
            number or a pair (before, after).
        votes: "3d", where the child types share one convolution and each casts one vote;
            "transposed", the same with a map that grows by the stride; or "windowed", where each
            capsule in the window votes with a transform of its own.

    Example:
        >>> import jax, capsjax
        >>> layer = capsjax.ConvCaps(capsules=4, dim=8, kernel_size=(3, 1), padding="VALID")
        >>> parents, _ = layer.init_with_output(jax.random.key(0), jax.numpy.ones((1, 6, 6, 2, 4)))
        >>> parents.poses.shape
        (1, 4, 6, 4, 8)
    """

    kernel_size: PerAxis = 3
    stride: PerAxis = 1
    padding: Padding = "SAME"
    votes: str = "3d"

    @nn.compact
    def __call__(
        self,
        children: Capsules | Float[Array, "batch *sides types dim"],
        mask: Bool[ArrayLike, "batch *sides types"] | None = None,
    ) -> Capsules:
        require_one_of(("3d", "transposed", "windowed"), self.votes, "kind of votes")
        voters = as_children(children, mask, *MAP_RANKS)
        _, *sides, types, _ = voters.poses.shape
        return self._route(self._voting(sides, types), voters)

    @nn.nowrap
    def _voting(self, sides: Sequence[int], types: int) -> Voting:
        window = Window(self.kernel_size, self.stride, self.padding, len(sides))

        def on_window(route: Callable, fused: Callable) -> VoteForms:
            return VoteForms(
                functools.partial(route, window=window), functools.partial(fused, window=window)
            )

        # Along each axis, how many windows hold one position of the map.
        overlaps = list(map(divide_up, window.sizes, window.strides))
        if self.votes == "windowed":
            count, forms = window.offsets * types, on_window(route_windowed, kinds.in_windows)
            reached = math.prod(map(min, overlaps, (x.stops for x in window.slides(sides))))
            fan = Fan(children=count, positions=reached, windows=reached)
            return Voting(forms, KernelShape("idje", {"i": count}), fan)
        if get_rule(self.rule).needs_rotations:
            raise InputError(
                f'The rule "{self.rule}" routes rotations, and a {self.votes} vote sums a window '
                'of them, which is no rotation. Use votes="windowed", or the model group_caps.'
            )
        sizes = dict(zip("zyx"[-window.axes :], window.sizes, strict=True))
        kernel = KernelShape("".join([*sizes, "dje"]), sizes)
        if self.votes == "3d":
            forms = on_window(route_conv, kinds.convolved)._replace(array_forms=ARRAY_FORMS)
            offsets, positions = window.offsets, window.positions(sides)
            fan = Fan(children=types, summed=offsets, positions=positions, joined=offsets)
            return Voting(forms, kernel, fan)
        if str(self.padding).upper() != "SAME":
            raise InputError('Transposed votes take padding="SAME" only.')
        positions = math.prod((*sides, *window.strides))
        fan = Fan(children=types, summed=math.prod(overlaps), positions=positions)
        return Voting(on_window(route_transposed, kinds.transposed), kernel, fan)
