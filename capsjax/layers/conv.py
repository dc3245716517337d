"""Convolutional layers that do not route."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from capsjax.errors import require_count, require_examples
from capsjax.layers.common import as_capsules, normal
from capsjax.ops.conv import conv2d, conv2d_transposed
from capsjax.ops.maps import max_pool
from capsjax.ops.squash import SQUARED_GAIN, length, squash
from capsjax.ops.windows import Window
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
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns features"]:
        shape = (self.window.size, self.window.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, self.param_dtype)
        x, kernel = promote_dtype(x, kernel, dtype=self.dtype)
        if self.transposed:
            y = conv2d_transposed(x, kernel, self.window.stride)
        else:
            y = conv2d(x, kernel, self.window)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, shape[-1:], self.param_dtype)
            y += (jax.lax.stop_gradient(bias) if self.before_norm else bias).astype(y.dtype)
        return y


def batch_norm(x: Array, train: bool, axis_name: str | None) -> Array:
    # Flax's momentum of 0.99 would leave the initial statistics in a short run's model.
    norm = nn.BatchNorm(not train, momentum=0.9, axis_name=axis_name, dtype=x.dtype, name="norm")
    return norm(x)


class ConvNorm(nn.Module):
    """A convolution and batch norm."""

    features: int
    window: Window = Window()
    axis_name: str | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch height width inputs"], train: bool
    ) -> Float[Array, "batch rows columns features"]:
        he = nn.initializers.he_normal()
        x = Conv(self.features, self.window, use_bias=False, kernel_init=he, dtype=self.dtype)(x)
        return batch_norm(x, train, self.axis_name)


class ConvSquash(nn.Module):
    """The paper's one-pass layer: a full convolution over all child types, then squash.

    This differs from `ConvCaps` with one pass, whose kernel is shared by the child types.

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
    """

    capsules: int
    dim: int
    kernel_size: int = 3
    stride: int = 1
    padding: str = "SAME"
    use_norm: bool = False
    use_relu: bool = False
    axis_name: str | None = None
    kernel_init: nn.initializers.Initializer | None = None
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    use_pool: bool = False

    @nn.compact
    def __call__(
        self, children: Capsules | Float[Array, "batch height width types dim"], train: bool = False
    ) -> Capsules:
        require_count(
            capsules=self.capsules, dim=self.dim, kernel_size=self.kernel_size, stride=self.stride
        )
        poses = as_capsules(children, 5).poses
        require_examples(poses.shape)
        variance = SQUARED_GAIN / (poses.shape[-2] * self.kernel_size**2 * self.dim)
        conv = Conv(
            self.capsules * self.dim,
            Window(self.kernel_size, 1 if self.use_pool else self.stride, self.padding),
            use_bias=False,
            kernel_init=self.kernel_init or normal(variance),
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            name="conv",
        )
        # Channels run [dim, types], so that the squash vectorises over types. Between two such
        # layers the transposes cancel.
        y = conv(poses.swapaxes(-1, -2).reshape(*poses.shape[:3], -1))
        if self.use_pool and self.stride > 1:
            y = max_pool(y, self.stride)
        if self.use_norm:
            y = batch_norm(y, train, self.axis_name) * self.dim**-0.5
        if self.use_relu:
            y = nn.relu(y)
        poses = squash(y.reshape(*y.shape[:3], self.dim, self.capsules), axis=-2).swapaxes(-1, -2)
        return Capsules(poses, length(poses))
