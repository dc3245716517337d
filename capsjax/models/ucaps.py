"""A segmenter in the manner of 3D-UCaps (Nguyen, Hua and Le, 2021), for images and volumes."""

import flax.linen as nn
from einops import rearrange

from capsjax.errors import require_count
from capsjax.layers.conv import ConvNorm, squash_channels
from capsjax.layers.routed import ConvCaps
from capsjax.models.unet import UShape, halved
from capsjax.ops.maps import Map
from capsjax.ops.windows import Window


class UCaps(UShape):
    """Its core is two levels of routed capsules. All that comes back from there has been routed.

    Attributes:
        types: the capsule types of both levels.
        dim: the dimension of the first level's capsules. The second has twice as much.
        rule, iterations: the routing of both.
    """

    types: int = 4
    dim: int = 16
    rule: str = "dynamic"
    iterations: int = 3

    @nn.nowrap
    def core(self, x: Map, train: bool) -> Map:
        require_count(types=self.types, dim=self.dim)
        upper = self._level(x, self.dim, train, "core1")
        lower = self._level(halved(upper), 2 * self.dim, train, "core2")
        return self.join(lower, upper, train, "core_up")

    @nn.nowrap
    def _level(self, x: Map, dim: int, train: bool, name: str) -> Map:
        """A convolution makes capsules, which are routed to others and read as channels again."""
        primary = ConvNorm(
            self.types * dim, Window(), self.axis_name, self.dtype, name=f"{name}_primary"
        )
        children = squash_channels(nn.relu(primary(x, train)) * dim**-0.5, dim)
        routed = ConvCaps(
            self.types,
            dim,
            self.rule,
            self.iterations,
            use_bias=True,
            dtype=self.dtype,
            name=f"{name}_routed",
        )
        return rearrange(routed(children).poses, "... types dim -> ... (dim types)")
