"""The equations, written as plainly as they can be. Nothing here uses the package.

Votes are `[batch, positions, children, parents, dim]`. Dense votes have one position.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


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


def of_each_type(convolution, u, w, stride, padding):
    def of_type(i):
        sides = "DHW"[6 - w.ndim :]
        layout = f"N{sides}C", f"{sides}IO", f"N{sides}C"
        kernel, strides = w.reshape(*w.shape[:-2], -1), (stride,) * len(sides)
        return convolution(u[..., i, :], kernel, strides, padding, dimension_numbers=layout)

    votes = jnp.stack([of_type(i) for i in range(u.shape[-2])], -2)
    return votes.reshape(len(u), -1, u.shape[-2], *w.shape[-2:])


def volume_votes(u, w, stride, padding):
    """Each child type is convolved by itself, with the kernel that they share."""
    return of_each_type(jax.lax.conv_general_dilated, u, w, stride, padding)


def transposed_votes(u, w, stride):
    return of_each_type(jax.lax.conv_transpose, u, w, stride, "SAME")


def window_members(sides, types, size, stride, padding):
    """For each position and each child in its window, that capsule's number in the padded map."""
    pads = jax.lax.padtype_to_pads(sides, [size] * len(sides), [stride] * len(sides), padding)
    sides = [side + sum(pad) for side, pad in zip(sides, pads, strict=True)]
    numbers = np.arange(np.prod(sides) * types).reshape(*sides, types)
    corners = itertools.product(*(range(0, side - size + 1, stride) for side in sides))
    windows = [numbers[*(slice(x, x + size) for x in corner)].ravel() for corner in corners]
    return np.array(windows), pads


def softmax(logits, leaky=False, stop_gradients=False, rivals=None):
    """Over the parent types, and over the entries [position, child] that `rivals` numbers alike."""
    logits = jax.lax.stop_gradient(logits) if stop_gradients else logits
    _, positions, children, _ = logits.shape
    rivals = np.arange(positions * children) if rivals is None else np.ravel(rivals)
    flat = logits.reshape(len(logits), 1, len(rivals), -1)
    compete = (rivals[:, None] == rivals)[..., None]
    total = jax.nn.logsumexp(flat + np.where(compete, 0, -np.inf), (2, 3))
    total = jnp.logaddexp(total, 0) if leaky else total
    return jnp.exp(logits - total.reshape(-1, positions, children, 1))


def weighted_sum(couplings, votes):
    return (couplings[..., None] * votes).sum(2)


def agreement(votes, poses):
    return (votes * poses[:, :, None]).sum(-1)


class Layer(NamedTuple):
    """What a rule may use. It returns poses, activations and couplings."""

    votes: jax.Array
    activations: jax.Array  # [batch, positions, children]
    poses: jax.Array  # [batch, positions, children, child_dim]
    iterations: int
    bias: jax.Array | int = 0
    leaky: bool = False
    stop_gradients: bool = False
    rivals: np.ndarray | None = None
    is_windowed: bool = False

    def softmax(self, logits, across_positions=False):
        logits = jnp.broadcast_to(logits, self.votes.shape[:-1])
        rivals = self.rivals if across_positions else None
        return softmax(logits, self.leaky, self.stop_gradients, rivals)

    def sum(self, couplings):
        return weighted_sum(couplings, self.votes) + self.bias


def with_lengths(poses, couplings):
    return poses, norm(poses)[..., 0], couplings


def dynamic(x, across_positions=False):
    logits = 0.0
    for _ in range(x.iterations):
        couplings = x.softmax(logits, across_positions)
        poses = squash(x.sum(couplings))
        logits += agreement(x.votes, poses)
    return with_lengths(poses, couplings)


def dynamic3d(x):
    return dynamic(x, across_positions=True)


def uniform(x):
    return dynamic(x._replace(iterations=1))


def sharp(x, log_sharpness=0.0):
    logits, (children, parents) = 0.0, x.votes.shape[2:4]
    for _ in range(x.iterations):
        couplings = x.softmax(logits)
        s = x.sum(couplings)
        logits += jnp.exp(log_sharpness) * children / parents * agreement(x.votes, s / norm(s))
    return with_lengths(squash(s), couplings)


def optim(x):
    logits = 0.0
    for _ in range(x.iterations):
        couplings = x.softmax(logits)
        z = x.sum(couplings)
        logits = agreement(x.votes, z / norm(z))
    return with_lengths(z / (1 + norm(z).max(2, keepdims=True)), couplings)


def random(x):
    draw = np.random.RandomState(0).uniform(0.8, 1.2, x.votes.shape[2:4])
    couplings = jnp.broadcast_to(draw / (draw.sum(1, keepdims=True) + x.leaky), x.votes.shape[:-1])
    return with_lengths(squash(x.sum(couplings)), couplings)


def em(x, beta_u=0, beta_a=0):
    logits, usual_mass = 0.0, x.softmax(0.0, across_positions=True).sum(2)
    for t in range(1, x.iterations + 1):
        couplings = x.softmax(logits, across_positions=True)
        weights = couplings * x.activations[..., None]
        mass = weights.sum(2)
        mean = weighted_sum(weights, x.votes) / (mass[..., None] + 1e-9)
        squares = (x.votes - mean[:, :, None]) ** 2
        variance = weighted_sum(weights, squares) / (mass[..., None] + 1e-9) + 1e-4
        cost = mass / usual_mass * (jnp.asarray(beta_u)[..., None] + jnp.log(variance) / 2).sum(-1)
        activations = jax.nn.sigmoid((1 - 0.95**t) * (beta_a - cost))
        densities = jax.scipy.stats.norm.logpdf(
            x.votes, mean[:, :, None], variance[:, :, None] ** 0.5
        )
        logits = jnp.log(activations)[:, :, None] + densities.sum(-1)
    return mean + x.bias, activations, couplings


def vb(x, beta_u=0, beta_a=0):
    """A variational mixture of Gaussians, as in section 10.2 of Bishop's book, with unit priors."""
    logits, (parents, dim), digamma = 0.0, x.votes.shape[-2:], jax.scipy.special.digamma
    for _ in range(x.iterations):
        couplings = x.softmax(logits, across_positions=x.is_windowed)
        weights = couplings * x.activations[..., None]
        n = weights.sum(2)[..., None]
        average = weighted_sum(weights, x.votes) / n
        alpha, kappa, nu = 1 + n, 1 + n, dim + 1 + n
        mean = n * average / kappa
        spread = weighted_sum(weights, (x.votes - average[:, :, None]) ** 2)
        psi = 1 / (1 + spread + n / kappa * average**2)
        log_pi = (digamma(alpha) - digamma(alpha.sum(2, keepdims=True)))[..., 0]
        log_lambda = (digamma((nu - np.arange(dim)) / 2) + jnp.log(2 * psi)).sum(-1)
        squares = ((nu * psi)[:, :, None] * (x.votes - mean[:, :, None]) ** 2).sum(-1)
        logits = (log_pi + (log_lambda - dim / kappa[..., 0]) / 2)[:, :, None] - squares / 2
    entropy = (dim * np.log(2 * np.pi * np.e) - log_lambda) / 2
    activations = jax.nn.sigmoid(beta_a - parents * jnp.exp(log_pi) * (beta_u + entropy / dim))
    return mean + x.bias, activations, couplings


def group(x, alpha=1, beta=1):
    def mean(weights):
        return x.sum(weights) / norm(x.sum(weights))

    def nearness(poses):
        return 1 - (1 - agreement(x.votes, poses)) / 2

    poses = mean(x.activations[..., None])
    for _ in range(x.iterations):
        weights = nearness(poses) * x.activations[..., None]
        poses = mean(weights)
    support = (nearness(poses) * weights).sum(2) / (x.activations > 0).sum(2, keepdims=True)
    return poses, jax.nn.sigmoid(alpha * support + beta - 1), weights


def self_attention(x, prior=0):
    pairs = jnp.einsum("bpije,bpkje->bpikj", x.votes, x.votes)
    couplings = x.softmax(pairs.sum(3) / x.votes.shape[-1] ** 0.5) + prior
    s = x.sum(couplings)
    return with_lengths((1 - jnp.exp(-norm(s))) * s / norm(s), couplings)


def self_routing(x, router=None, router_bias=0.0):
    logits = 0 if router is None else (x.poses[:, :, :, None] * router).sum(-1)
    couplings = x.softmax(logits + router_bias)
    weights = couplings * x.activations[..., None]
    poses = weighted_sum(weights, x.votes) / weights.sum(2)[..., None] + x.bias
    return poses, weights.sum(2) / x.activations.sum(2, keepdims=True), couplings


def inverted(x, scale=1, shift=0, readout=None):
    logits = 0.0
    for _ in range(x.iterations):
        couplings = x.softmax(logits)
        poses = jax.nn.standardize(x.sum(couplings), epsilon=1e-5) * scale + shift
        logits = agreement(x.votes, poses) / x.votes.shape[-1] ** 0.5
    return poses, jax.nn.sigmoid(poses[..., 0] if readout is None else poses @ readout), couplings


RULES = (
    dynamic,
    dynamic3d,
    optim,
    uniform,
    random,
    em,
    group,
    self_attention,
    self_routing,
    inverted,
    sharp,
    vb,
)
RULES = {rule.__name__: rule for rule in RULES}
