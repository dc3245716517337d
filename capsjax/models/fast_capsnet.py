"""Fast CapsNet (Mobiny and Van Nguyen, 2018), for volumes as published, and for images."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.layers.conv import Conv
from capsjax.layers.decoder import chosen_classes
from capsjax.layers.routed import DenseCaps
from capsjax.models.capsnet import primary_features
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.ops.counting import divide_up
from capsjax.ops.maps import resize
from capsjax.ops.squash import at_least_float32, squash
from capsjax.ops.windows import Window


class FastCapsNet(Model):
    """CapsNet with one long capsule at each position, and so far fewer couplings.

    Attributes:
        dim: the dimension of that capsule. The other options are those of `CapsNet`.
    """

    num_classes: int = 10
    stem_channels: int = 256
    dim: int = 256
    class_dim: int = 16
    rule: str = "dynamic"
    iterations: int = 3
    stop_gradients: bool = True

    takes_volumes = True
    head_layer = "classes"
    decoder_layers = ("decode", "pixels")

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        x = squash(nn.relu(primary_features(self, images, self.stem_channels, self.dim)))
        layer = DenseCaps(
            self.num_classes,
            self.class_dim,
            self.rule,
            self.iterations,
            stop_gradients=self.stop_gradients,
            init_scale=0.15,
            dtype=self.dtype,
            name="classes",
        )
        classes = layer(x[..., None, :])
        chosen = chosen_classes(classes, labels if train else None).astype(x.dtype)
        transforms = layer.variables["params"]["transforms"].astype(x.dtype)
        votes = jnp.einsum("bid,jedi->bjie", jax.lax.collapse(x, 1, x.ndim - 1), transforms)
        votes = (votes * chosen[..., None, None]).sum(1).reshape(*x.shape[:-1], self.class_dim)
        return Output(classes.activations, classes.poses, self._decode(votes, chosen, images))

    @nn.nowrap
    def _decode(
        self,
        votes: Float[Array, "batch *positions dim"],
        chosen: Float[Array, "batch classes"],
        images: Images,
    ) -> Images:
        """Enlarges the map of the votes for the chosen class fourfold."""
        _, *sides, channels = images.shape
        x = resize(votes, *(divide_up(side, 4) for side in sides))
        everywhere = jnp.expand_dims(chosen, range(1, x.ndim - 1)) * jnp.ones_like(x[..., :1])
        x = jnp.concatenate([x, everywhere], -1)
        x = nn.relu(Conv(16, Window(4, 2), transposed=True, dtype=self.dtype, name="decode")(x))
        x = Conv(channels, Window(4, 2), transposed=True, dtype=self.dtype, name="pixels")(x)
        return nn.sigmoid(at_least_float32(x))[:, *map(slice, sides)]
