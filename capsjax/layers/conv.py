"""Convolutional layers that do not route."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float

from capsjax.errors import require_count, require_examples
from capsjax.layers.common import MAP_RANKS, as_children, normal
from capsjax.layers.norm import MaskedNorm, batch_norm
from capsjax.ops.activation import Activation
from capsjax.ops.conv import convolve, convolve_transposed
from capsjax.ops.maps import max_pool
from capsjax.ops.squash import SQUARED_GAIN, length
from capsjax.ops.windows import Padding, PerAxis, Window
from capsjax.routing import masks
from capsjax.routing.capsules import Capsules


class Conv(nn.Module):
    """Like `flax.linen.Conv`, in the form that is fastest on the back end.

    Set `before_norm` when batch norm follows. The bias's gradient is then zero but for rounding,
    which Adam would blow up into steps that differ with the number of devices.
    """

    features: int
    window: Window = Window()
    use_bias: bool = True
    before_norm: bool = False
    transposed: bool = False
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *sides inputs"]
    ) -> Float[Array, "batch *positions features"]:
        window = self.window._replace(axes=x.ndim - 2)
        shape = (*window.sizes, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, self.param_dtype)
        x, kernel = promote_dtype(x, kernel, dtype=self.dtype)
        y = (convolve_transposed if self.transposed else convolve)(x, kernel, window)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, shape[-1:], self.param_dtype)
            y += (jax.lax.stop_gradient(bias) if self.before_norm else bias).astype(y.dtype)
        return y


def overlapping_max_pool(x: Array, padding: str) -> Array:
    """That of a ResNet's stem. The converter to ONNX takes these arguments by name only."""
    axes = x.ndim - 2
    return nn.max_pool(x, window_shape=(3,) * axes, strides=(2,) * axes, padding=padding)


class ConvNorm(nn.Module):
    """A convolution and batch norm, with max-pooling by `pool` between them, and any ReLU."""

    features: int
    window: Window = Window()
    axis_name: str | None = None
    dtype: DTypeLike | None = None
    pool: int = 1
    relu: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *sides inputs"], train: bool
    ) -> Float[Array, "batch *positions features"]:
        he = nn.initializers.he_normal()
        x = Conv(self.features, self.window, use_bias=False, kernel_init=he, dtype=self.dtype)(x)
        x = max_pool(x, [self.pool] * (x.ndim - 2)) if self.pool > 1 else x
        return batch_norm(x, train, self.axis_name, Activation(self.relu))


class ConvSquash(nn.Module):
    """The paper's one-pass layer: a full convolution over all child types, then squash.

    This differs from `ConvCaps` with one pass, whose kernel is shared by the child types. It takes
    `Capsules` or poses `[batch, height, width, types, dim]`, or those of a volume or a signal, and
    `train` for its batch norm. A `mask` is as in `ConvCaps`. Its `Capsules` have no couplings.

    Attributes:
        capsules: the number of parent types.
        dim: the dimension of a parent.
        kernel_size, stride, padding: as in `ConvCaps`.
        use_norm: applies batch norm, scaled by 1/√dim, before the squash.
        use_relu: applies ReLU before the squash.
        axis_name: the `pmap` axis over which batch statistics are shared.
        kernel_init: by default, normal with the variance that keeps capsule lengths alive.
        use_pool: convolves at every position and then max-pools by `stride`, which costs more
            than stepping by it, and loses less.
        dtype, param_dtype: the types of the products and of the weights.

    Example:
        >>> import jax, capsjax
        >>> layer = capsjax.ConvSquash(capsules=4, dim=8, stride=2)
        >>> parents, _ = layer.init_with_output(jax.random.key(0), jax.numpy.ones((1, 6, 6, 2, 4)))
        >>> parents.poses.shape
        (1, 3, 3, 4, 8)
    """

    capsules: int
    dim: int
    kernel_size: PerAxis = 3
    stride: PerAxis = 1
    padding: Padding = "SAME"
    use_norm: bool = False
    use_relu: bool = False
    axis_name: str | None = None
    kernel_init: nn.initializers.Initializer | None = None
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    use_pool: bool = False

    @nn.compact
    def __call__(
        self,
        children: Capsules | Float[Array, "batch *sides types dim"],
        train: bool = False,
        mask: Bool[ArrayLike, "batch *sides types"] | None = None,
    ) -> Capsules:
        require_count(capsules=self.capsules, dim=self.dim)
        poses, _, exists = as_children(children, mask, *MAP_RANKS)
        window = Window(self.kernel_size, self.stride, self.padding, poses.ndim - 3)
        require_examples(poses.shape)
        variance = SQUARED_GAIN / (poses.shape[-2] * window.offsets * self.dim)
        conv = Conv(
            self.capsules * self.dim,
            window._replace(stride=1) if self.use_pool else window,
            use_bias=False,
            kernel_init=self.kernel_init or normal(variance),
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            name="conv",
        )
        # Channels run [dim, types], so that the squash vectorises over types. Between two such
        # layers the transposes cancel.
        y = conv(rearrange(poses, "... types dim -> ... (dim types)"))
        places = None if exists is None else masks.positions(exists, conv.window)[..., None]
        if self.use_pool and max(window.strides) > 1:
            if places is not None:
                y = jnp.where(places, y, jnp.finfo(y.dtype).min)
                places = max_pool(places.astype(y.dtype), window.strides) > 0
            y = max_pool(y, window.strides)
        options = self.use_norm, self.use_relu, self.axis_name
        return normed_capsules(y, self.dim, train, *options, places)


def normed_capsules(
    x: Float[Array, "batch *sides dim*types"],
    dim: int,
    train: bool,
    use_norm: bool,
    use_relu: bool,
    axis_name: str | None,
    places: Bool[Array, "batch *sides 1"] | None = None,
) -> Capsules:
    """`squash_channels`, after any batch norm, which belongs to the calling layer, and ReLU.

    If only some `places` exist, the capsules at the others are empty.
    """
    activation = Activation(use_relu, dim, gain=dim**-0.5 if use_norm else 1)
    x = x if places is None else jnp.where(places, x, 0)
    if use_norm and places is not None:
        x = activation(MaskedNorm(axis_name, name="norm")(x, train, places))
    else:
        x = batch_norm(x, train, axis_name, activation) if use_norm else activation(x)
    poses = _as_poses(x, dim)
    return Capsules(poses, length(poses))


def squash_channels(
    x: Float[Array, "batch *sides dim*types"], dim: int
) -> Float[Array, "batch *sides types dim"]:
    """Reads a map's channels as capsules of this dimension, and squashes them."""
    return _as_poses(Activation(dim=dim)(x), dim)


def _as_poses(x: Float[Array, "... dim*types"], dim: int) -> Float[Array, "... types dim"]:
    return rearrange(x, "... (dim types) -> ... types dim", dim=dim)
