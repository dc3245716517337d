"""The paper's one-pass layer, with more passes."""

import flax.linen as nn
import jax
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.errors import InputError
from capsjax.layers.common import normal
from capsjax.layers.conv import normed_capsules
from capsjax.layers.routed import ConvCaps
from capsjax.ops.squash import SQUARED_GAIN, length
from capsjax.ops.windows import Window
from capsjax.routing.capsules import Capsules, Children
from capsjax.routing.registry import get_rule

_SHORTEST = 1e-6


class RoutedConvSquash(ConvCaps):
    """Has the kernel of `ConvSquash`, but each capsule of a window casts a vote of its own.

    Equal couplings then give a full convolution. Votes by 3D convolution cannot: their child types
    share one kernel, so equal couplings see only the types' sum, which is a few numbers.

    Attributes:
        use_norm, use_relu, axis_name: as in `ConvSquash`. They act on the routed parents.
    """

    votes: str = "windowed"
    use_norm: bool = False
    use_relu: bool = False
    axis_name: str | None = None

    @nn.compact
    def __call__(  # type: ignore[override]
        self, children: Float[Array, "batch *sides types child_dim"], train: bool = False
    ) -> Capsules:
        _, *sides, types, child_dim = children.shape
        if (rule := get_rule(self.rule)).needs_fixed_norm or rule.needs_rotations:
            raise InputError(
                f'The rule "{self.rule}" needs transforms of its own kind, and these are a '
                "convolution's. Use inner_votes=3d."
            )
        voting = self._voting(sides, types)
        window = Window(self.kernel_size, axes=len(sides))
        kernel = self.param(
            "kernel",
            self.kernel_init or normal(SQUARED_GAIN / (voting.fan.children * self.dim)),
            (*window.sizes, child_dim * types, self.dim * self.capsules),
            self.param_dtype,
        )
        transforms = rearrange(
            kernel, "... (d types) (e j) -> (... types) d j e", d=child_dim, e=self.dim
        )
        transforms *= self._first_divisor(voting.fan, rule)
        routed = self._route(voting, Children(children, length(children)), transforms)
        if not (self.use_norm or self.use_relu):
            return routed
        # The rule's squash has squared the short lengths, and a second squash follows.
        roots = routed.poses * jax.lax.rsqrt(length(routed.poses)[..., None] + _SHORTEST)
        channels = rearrange(roots.astype(routed.poses.dtype), "... types dim -> ... (dim types)")
        options = self.use_norm, self.use_relu, self.axis_name
        parents = normed_capsules(channels, self.dim, train, *options)
        return parents._replace(couplings=routed.couplings)
