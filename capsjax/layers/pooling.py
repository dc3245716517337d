"""The layers of group-equivariant capsules, whose poses are rotations stored as unit 2-vectors."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.errors import require_count
from capsjax.ops.squash import length, normalize
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing.capsules import Capsules
from capsjax.routing.registry import route

Rotations = Float[Array, "... 2"]

_CORNERS = ((-1, -1), (-1, 1), (1, -1), (1, 1))  # Of a 2×2 block, as (down, right).
_FAINTEST_EDGE = 1e-3  # The direction of a fainter one is rounding noise.


def compose(a: Rotations, b: Rotations) -> Rotations:
    """The product of the two as complex numbers."""
    (ax, ay), (bx, by) = jnp.moveaxis(a, -1, 0), jnp.moveaxis(b, -1, 0)
    return jnp.stack([ax * bx - ay * by, ax * by + ay * bx], -1)


def edge_capsules(images: Float[Array, "batch height width channels"]) -> Capsules:
    """For each channel, the direction and the strength of the Sobel gradient."""
    x = jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")

    def down(x: Array) -> Array:
        steps = x[:, 2:] - x[:, :-2]
        return (steps[:, :, :-2] + steps[:, :, 2:] + 2 * steps[:, :, 1:-1]) / 4

    gradients = jnp.stack([down(x), down(x.swapaxes(1, 2)).swapaxes(1, 2)], -1)
    return Capsules(normalize(gradients), nn.relu(length(gradients) - _FAINTEST_EDGE))


class AlignedPooling(nn.Module):
    """Routes each 2×2 block to one position, so that a turned input gives turned poses.

    A fixed transform for each corner would not turn with the image. So the transforms are learned
    functions of where a corner lies as seen from the block's mean pose.
    """

    capsules: int
    iterations: int = 1

    @nn.compact
    def __call__(self, children: Capsules) -> Capsules:
        require_count(capsules=self.capsules)
        poses, activations = (extract_windows(x, Window(2, 2)) for x in children[:2])
        *blocks, corners, types = activations.shape
        mean = jax.lax.stop_gradient(normalize((poses * activations[..., None]).sum(3)))
        seen = compose(jnp.array(_CORNERS)[:, None], mean[:, :, :, None] * jnp.array([1, -1]))
        hidden = nn.Dense(32, use_bias=False)(seen.reshape(*blocks, corners, 2 * types))
        angles = nn.Dense(types * self.capsules, use_bias=False)(hidden)
        angles = angles.reshape(*blocks, corners * types, self.capsules)
        turns = jnp.stack([jnp.cos(angles), jnp.sin(angles)], -1)
        return route(
            compose(poses.reshape(*blocks, corners * types, 1, 2), turns),
            "group",
            self.iterations,
            activations=activations.reshape(*blocks, corners * types),
            alpha=self.param("alpha", nn.initializers.ones, ()),
            beta=self.param("beta", nn.initializers.ones, ()),
        )
