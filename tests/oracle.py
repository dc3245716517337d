"""The equations, written as plainly as they can be. Nothing here uses the package.

Votes are `[batch, positions, children, parents, dim]`. Dense votes have one position.
"""

import jax
import jax.numpy as jnp


def norm(s):
    return jnp.sqrt((s**2).sum(-1, keepdims=True))


def squash(s):
    return s / norm(s) * norm(s) ** 2 / (1 + norm(s) ** 2)


def dense_votes(u, w):
    """u[b, i, d] and w[i, j, d, e]"""
    return (u[:, :, None, :, None] * w).sum(3)[:, None]


def conv3d_votes(u, w, stride, padding):
    """The paper's literal form: child types stacked in depth, and 3D kernels one capsule deep."""
    batch, height, width, children, child_dim = u.shape
    size, _, _, parents, dim = w.shape
    pads = jax.lax.padtype_to_pads((height, width), (size, size), (stride, stride), padding)
    votes = jax.lax.conv_general_dilated(
        u.reshape(batch, height, width, children * child_dim, 1),
        w.reshape(size, size, child_dim, 1, parents * dim),
        (stride, stride, child_dim),
        [*pads, (0, 0)],
        dimension_numbers=("NHWDC", "HWDIO", "NHWDC"),
    )
    return votes.reshape(batch, -1, children, parents, dim)


def softmax(logits, axes, leaky, stop_gradients):
    shares = jnp.exp(jax.lax.stop_gradient(logits) if stop_gradients else logits)
    return shares / (shares.sum(axes, keepdims=True) + leaky)


def weighted_sum(couplings, votes):
    return (couplings[..., None] * votes).sum(2)


def agreement(votes, poses):
    return (votes * poses[:, :, None]).sum(-1)


def dynamic(votes, iterations, bias=0, leaky=False, stop_gradients=False, axes=3):
    logits = jnp.zeros(votes.shape[:-1])
    for _ in range(iterations):
        couplings = softmax(logits, axes, leaky, stop_gradients)
        poses = squash(weighted_sum(couplings, votes) + bias)
        logits += agreement(votes, poses)
    return poses, couplings


def dynamic3d(votes, iterations, **options):
    return dynamic(votes, iterations, axes=(1, 3), **options)


def uniform(votes, iterations, **options):
    return dynamic(votes, 1, **options)


def optim(votes, iterations, bias=0, leaky=False, stop_gradients=False, alpha=1.0):
    logits = jnp.zeros(votes.shape[:-1])
    for _ in range(iterations):
        couplings = softmax(logits, 3, leaky, stop_gradients)
        z = weighted_sum(couplings, votes) + bias
        logits = agreement(votes, z / norm(z)) / alpha
    return z / (1 + norm(z).max(2, keepdims=True)), couplings


def random(votes, iterations, bias=0, leaky=False, stop_gradients=False):
    draw = jax.random.uniform(jax.random.key(0), votes.shape[2:4], minval=0.8, maxval=1.2)
    couplings = jnp.broadcast_to(draw / (draw.sum(1, keepdims=True) + leaky), votes.shape[:-1])
    return squash(weighted_sum(couplings, votes) + bias), couplings


RULES = {rule.__name__: rule for rule in (dynamic, dynamic3d, optim, uniform, random)}
