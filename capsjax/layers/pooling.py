"""The layers of group-equivariant capsules, whose poses are rotations stored as unit 2-vectors."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from capsjax.errors import require_count
from capsjax.ops import forms
from capsjax.ops.maps import repeat_edges
from capsjax.ops.squash import length, normalize
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules
from capsjax.routing.rules.group import group
from capsjax.routing.stored import StackedVotes

_HIDDEN = 32
_STEEP = {"alpha": 6.0, "beta": -1.0}  # So that activations differ from the start.
_FAINTEST_EDGE = 1e-3  # The direction of a fainter one is rounding noise.


def edge_capsules(images: Float[Array, "batch height width channels"]) -> Capsules:
    """For each channel, the direction and the strength of the Sobel gradient."""
    x = repeat_edges(images, (1, 1), (1, 1))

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
        require_count(capsules=self.capsules, iterations=self.iterations)
        _, height, width, types = children.activations.shape
        start, constant = nn.initializers.normal, nn.initializers.constant
        # With larger angles, five layers are a chaotic function that does not train.
        first = self.param("kernel", start(0.3 * types**-0.5), (2 * types, _HIDDEN))
        second = self.param(
            "transforms", start(0.3 * _HIDDEN**-0.5), (types, _HIDDEN, self.capsules)
        )
        learned = {name: self.param(name, constant(x), ()) for name, x in _STEEP.items()}

        def route(children: Capsules) -> Capsules:
            poses, activations, _ = jax.tree.map(
                lambda x: extract_windows(x, Window(2, 2)), children
            )
            blocks = poses.shape[:3]
            mean = normalize((poses * activations[..., None]).sum(3))
            down, right = mean.reshape(-1, types, 2).transpose(2, 0, 1)
            # Two corners as seen from the mean pose. The others lie opposite them.
            seen = jnp.block([[-down - right, right - down], [right - down, down + right]])
            angles = jnp.broadcast_to(seen @ first, (types, seen.shape[0], _HIDDEN)) @ second
            angles = angles.reshape(types, 2, -1, 1, self.capsules)
            cos, sin = jnp.cos(angles), jnp.sin(angles)
            cos, sin = (
                jnp.concatenate([cos, cos[:, ::-1]], 1),
                jnp.concatenate([sin, -sin[:, ::-1]], 1),
            )
            cos, sin = jax.lax.collapse(cos, 0, 2), jax.lax.collapse(sin, 0, 2)
            poses = poses.transpose(4, 3, 0, 1, 2, 5).reshape(4 * types, -1, 2, 1)
            votes = cos * poses + sin * (poses[..., ::-1, :] * jnp.array([[-1.0], [1.0]]))
            voters = Capsules(poses, activations.mT.reshape(*blocks, -1))
            stacked = StackedVotes(votes.reshape(4 * types, *blocks, 2, -1), children=voters)
            return group(stacked, self.iterations, **learned)._replace(couplings=None)

        per_example = 2 * height * width * types * self.capsules
        return tiling.over_examples(
            route, children._replace(couplings=None), forms.tile_size() // per_example
        )
