"""The layers of group-equivariant capsules, whose poses are rotations stored as unit 2-vectors."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.errors import require_count
from capsjax.ops import forms
from capsjax.ops.maps import repeat_edges
from capsjax.ops.squash import length, normalize
from capsjax.ops.windows import Window, extract_windows
from capsjax.routing import tiling
from capsjax.routing.capsules import Capsules, Children
from capsjax.routing.rules.group import group
from capsjax.routing.stored import StackedVotes

_HIDDEN = 32
_STEEP = {"alpha": 6.0, "beta": -1.0}  # So that activations differ from the start.
_FAINTEST_EDGE = 1e-3  # The direction of a fainter one is rounding noise.

Rotations = Float[Array, "children blocks 1 parents"]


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
        normal, constant = nn.initializers.normal, nn.initializers.constant
        # With larger angles, five layers are a chaotic function that does not train.
        first = self.param("kernel", normal(0.3 * types**-0.5), (2 * types, _HIDDEN))
        shape = (types, _HIDDEN, self.capsules)
        second = self.param("transforms", normal(0.3 * _HIDDEN**-0.5), shape)
        learned = {name: self.param(name, constant(x), ()) for name, x in _STEEP.items()}

        def route(children: Capsules) -> Capsules:
            blocks = jax.tree.map(lambda x: extract_windows(x, Window(2, 2)), children)
            angles = _angles(_upper_corners(blocks), first, second)
            votes = _turned(blocks, *_rotations_of_all_corners(angles))
            return group(votes, self.iterations, **learned)._replace(couplings=None)

        per_example = 2 * height * width * types * self.capsules
        return tiling.over_examples(
            route, children._replace(couplings=None), forms.tile_size() // per_example
        )


def _upper_corners(blocks: Capsules) -> Float[Array, "corners*blocks 2*types"]:
    """Where a block's two upper corners lie, as seen from the mean pose of each type."""
    mean = normalize((blocks.poses * blocks.activations[..., None]).sum(3))
    down, right = rearrange(mean, "b h w types dim -> dim (b h w) types")
    upper_left = [-down - right, right - down]
    upper_right = [right - down, down + right]
    return jnp.block([upper_left, upper_right])


def _angles(
    corners: Float[Array, "corners*blocks 2*types"],
    first: Float[Array, "2*types hidden"],
    second: Float[Array, "types hidden parents"],
) -> Float[Array, "types corners blocks 1 parents"]:
    """Two linear layers give the angle by which each child is turned for each parent."""
    hidden = corners @ first
    angles = jnp.broadcast_to(hidden, (len(second), *hidden.shape)) @ second
    return rearrange(angles, "types (corners n) parents -> types corners n 1 parents", corners=2)


def _rotations_of_all_corners(
    angles: Float[Array, "types 2 blocks 1 parents"],
) -> tuple[Rotations, Rotations]:
    """The cosines and the sines. A lower corner lies opposite an upper one, and so turns back."""
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    cos = jnp.concatenate([cos, cos[:, ::-1]], 1)
    sin = jnp.concatenate([sin, -sin[:, ::-1]], 1)
    return jax.lax.collapse(cos, 0, 2), jax.lax.collapse(sin, 0, 2)


def _turned(blocks: Capsules, cos: Rotations, sin: Rotations) -> StackedVotes:
    """The votes: each child's pose, turned by its angle for each parent."""
    poses = rearrange(blocks.poses, "b h w corners types dim -> (types corners) (b h w) dim 1")
    quarter_turned = poses[..., ::-1, :] * jnp.array([[-1.0], [1.0]])
    votes = cos * poses + sin * quarter_turned
    rows, columns = blocks.poses.shape[1:3]
    votes = rearrange(votes, "children (b h w) ... -> children b h w ...", h=rows, w=columns)
    activations = rearrange(blocks.activations, "b h w corners types -> b h w (types corners)")
    return StackedVotes(votes, children=Children(poses, activations))
