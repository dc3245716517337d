"""The baseline in plain JAX: `lax` convolutions, stored votes and einsum, on capsjax's weights."""

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float, Int, PyTree
from ml_collections import ConfigDict

from capsjax.ops import forms

# With the children next to the pose, each sum of routing is a batched matrix product.
Votes = Float[Array, "batch positions parents children dim"]


def squash(s: Array, axis: int = -1) -> Array:
    squared = jnp.square(s).sum(axis, keepdims=True)
    return s * (jnp.sqrt(squared + 1e-20) / (1 + squared))


def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, layout)


def make_votes(children: Array, transforms: Array) -> Votes:
    if children.ndim == 3:
        return jnp.einsum("bid,jedi->bjie", children, transforms)[:, None]
    maps = rearrange(children, "b h w children dim -> (b children) h w dim")
    votes = convolve(maps, transforms.reshape(*transforms.shape[:3], -1))
    pattern = "(b children) h w (parents dim) -> b (h w) parents children dim"
    return rearrange(votes, pattern, b=len(children), dim=transforms.shape[-1])


def route(
    votes: Votes, passes: int, bias: ArrayLike = 0, across_positions: bool = False
) -> Float[Array, "batch positions parents dim"]:
    rivals = votes.shape[2] * (votes.shape[1] if across_positions else 1)
    poses, logits = squash(votes.sum(3) / rivals + bias), jnp.zeros(())
    for _ in range(passes - 1):
        logits += jnp.einsum("bpjie,bpje->bpji", votes, poses)
        couplings = jax.nn.softmax(logits, (1, 2) if across_positions else 2)
        poses = squash(jnp.einsum("bpji,bpjie->bpje", couplings, votes) + bias)
    return poses


def total_length(transforms: Array, children: Array, passes: int) -> Array:
    votes = make_votes(children, transforms)
    if forms.on_gpu():  # With an axis for the positions, JAX 0.12.1 does not finish compiling.
        votes = jax.lax.collapse(votes, 0, 2)[:, None]
    return jnp.linalg.norm(route(votes, passes), axis=-1).sum()


def paper_loss(
    params: PyTree,
    images: Float[Array, "batch height width channels"],
    labels: Int[Array, " batch"],
    model: ConfigDict,
) -> Array:
    """The training loss of `cifar10_paper`."""

    def capsules(x: Array, name: str, dim: int, stride: int = 1) -> Array:
        y = convolve(x, params[name]["conv"]["kernel"], stride)
        return squash(y.reshape(*y.shape[:3], dim, -1), -2).reshape(y.shape)

    x = convolve(images, params["stem"]["kernel"]) + params["stem"]["bias"]
    x = jax.nn.standardize(x, (0, 1, 2), epsilon=1e-5)
    x = jax.nn.relu(x * params["norm"]["scale"] + params["norm"]["bias"])
    for cell, (dim, stride) in enumerate(zip(model.dims, model.strides, strict=True), 1):
        skip = capsules(x, f"cell{cell}_layer1", dim, stride)
        x = capsules(skip, f"cell{cell}_layer2", dim)
        if cell < len(model.dims):
            x = capsules(x, f"cell{cell}_layer3", dim) + skip
    x, skip = (y.reshape(*y.shape[:3], dim, -1).mT for y in (x, skip))
    last, classes = params[f"cell{cell}_layer3"], params["classes"]
    x = route(make_votes(x, last["transforms"]), model.iterations, last["bias"], True)
    x = (x + skip.reshape(x.shape)).reshape(len(x), -1, model.last_dim)
    poses = route(make_votes(x, classes["transforms"]), model.class_iterations, classes["bias"])[
        :, 0
    ]

    lengths = jnp.linalg.norm(poses, axis=-1)
    present = jax.nn.one_hot(labels, lengths.shape[-1])
    margins = present * jax.nn.relu(0.9 - lengths) ** 2
    margins += 0.5 * (1 - present) * jax.nn.relu(lengths - 0.1) ** 2
    x = (poses * present[..., None]).sum(1)
    for number in range(len(params["decode"])):
        dense = params["decode"][f"Dense_{number}"]
        x = (jax.nn.relu(x) if number else x) @ dense["kernel"] + dense["bias"]
    error = jnp.square(jax.nn.sigmoid(x) - images.reshape(x.shape)).mean()
    return margins.sum(-1).mean() + 0.4 * error
