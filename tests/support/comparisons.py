"""Comparing each kind of routed layer with the oracle, in values and gradients, in given forms."""

import jax
import jax.numpy as jnp
import numpy as np

import capsjax

import oracle
from helpers import assert_close, normal, with_gradients


def random_options(seed):
    random = np.random.default_rng(seed)
    return {
        "rule": str(random.choice(["dynamic", "dynamic3d", "optim"])),
        "iterations": int(random.integers(2, 5)),
        "leaky": bool(random.integers(2)),
        "stop_gradients": bool(random.integers(2)),
    }


def compare(layer, shape, plain_votes, transform_axes, forms):
    """`plain_votes` gives the votes, the voters' activations and poses, and which are one."""
    children = capsjax.Capsules(
        normal(0, *shape, scale=0.5), jax.nn.sigmoid(normal(1, *shape[:-1]))
    )
    shapes = jax.eval_shape(layer.init, jax.random.key(0), children)["params"]
    params = {name: normal(2, *x.shape, scale=0.4) for name, x in shapes.items()}

    def ours(children, params):
        poses, activations, couplings = layer.apply({"params": params}, children)
        return (
            poses.reshape(shape[0], -1, *poses.shape[-2:]),
            activations.reshape(shape[0], -1, layer.capsules),
            couplings.reshape(shape[0], -1, *couplings.shape[-2:]),
        )

    def plain(children, params):
        learned = dict(params)
        transforms, bias = learned.pop("transforms"), learned.pop("bias", 0)
        if layer.rule == "optim":
            transforms /= jnp.sqrt((transforms**2).sum(transform_axes, keepdims=True))
        is_windowed = getattr(layer, "votes", None) == "windowed"
        *voters, rivals = plain_votes(*children[:2], transforms)
        options = layer.iterations, bias, layer.leaky, layer.stop_gradients, rivals
        return oracle.RULES[layer.rule](oracle.Layer(*voters, *options, is_windowed), **learned)

    expected = with_gradients(plain, children, params)
    for form in forms:
        with capsjax.use_forms(**form):
            tolerance = 1e-3 if layer.rule == "em" else 2e-5  # It divides by small variances.
            assert_close(with_gradients(ours, children, params), expected, tolerance)


def options_for(rule="dynamic", **options):
    return {
        "rule": rule,
        "use_bias": rule != "group",
        "transform_norm": 1,
        "iterations": 2,
    } | options


def full_transforms(layer, u, w):
    """The poses that vote, and w[i, j, d, e] whatever is stored."""
    if layer.rule == "group":
        cos, sin = jnp.cos(w[..., 0, 0]), jnp.sin(w[..., 0, 0])
        return u / oracle.norm(u), jnp.stack(
            [jnp.stack([cos, sin], -1), jnp.stack([-sin, cos], -1)], -2
        )
    if layer.matrices:
        side = w.shape[-1]
        units = jnp.eye(side**2).reshape(-1, side, side)
        return u, (units @ w[:, :, None]).reshape(*w.shape[:2], side**2, side**2)
    return u, w


def compare_dense(batch, children, child_dim, parents, dim, forms, **options):
    layer = capsjax.DenseCaps(parents, dim, **options_for(**options))

    def plain_votes(u, a, w):
        votes = oracle.dense_votes(*full_transforms(layer, u, w.transpose(3, 0, 2, 1)))
        return votes, a[:, None], u[:, None], None

    compare(layer, (batch, children, child_dim), plain_votes, (1, 2), forms)


def in_windows(layer, x, axes):
    """[batch, positions, offsets · types, ...], and each entry's place in the map."""
    geometry = layer.kernel_size, layer.stride, layer.padding
    members, pads = oracle.window_members(x.shape[1 : 1 + axes], x.shape[1 + axes], *geometry)
    x = jnp.pad(x, [(0, 0), *pads] + [(0, 0)] * (x.ndim - 1 - axes))
    return x.reshape(len(x), -1, *x.shape[2 + axes :])[:, members], members


def compare_conv(shape, parents, dim, forms, **options):
    layer = capsjax.ConvCaps(parents, dim, **options_for(**options))

    def plain_votes(u, a, w):
        literal = oracle.conv3d_votes if len(shape) == 5 else oracle.volume_votes
        votes = literal(u, w, layer.stride, layer.padding)
        batch, positions, types = votes.shape[:3]
        a = in_windows(layer, a, len(shape) - 3)[0].reshape(batch, positions, -1, types).mean(2)
        u = in_windows(layer, u, len(shape) - 3)[0].reshape(batch, positions, -1, types, shape[-1])
        u = u.swapaxes(2, 3).reshape(batch, positions, types, -1)
        return votes, a, u, np.tile(np.arange(types), (positions, 1))

    compare(layer, shape, plain_votes, (*range(len(shape) - 2), -1), forms)


def compare_windowed(shape, parents, dim, forms, **options):
    layer = capsjax.ConvCaps(parents, dim, votes="windowed", **options_for(**options))

    def plain_votes(u, a, w):
        u, w = full_transforms(layer, u, w.swapaxes(1, 2))
        (u, members), (a, _) = (
            in_windows(layer, u, len(shape) - 3),
            in_windows(layer, a, len(shape) - 3),
        )
        return jnp.einsum("bpid,ijde->bpije", u, w), a, u, members

    compare(layer, shape, plain_votes, (1, 3), forms)


def compare_transposed(shape, parents, dim, forms, **options):
    layer = capsjax.ConvCaps(parents, dim, votes="transposed", **options_for(**options))
    stride = layer.stride

    def plain_votes(u, a, w):
        votes = oracle.transposed_votes(u, w, stride)
        for axis in range(1, len(shape) - 2):
            u, a = u.repeat(stride, axis), a.repeat(stride, axis)
        u, a = (jax.lax.collapse(x, 1, len(shape) - 2) for x in (u, a))
        return votes, a, u, np.tile(np.arange(shape[-2]), (votes.shape[1], 1))

    compare(layer, shape, plain_votes, (*range(len(shape) - 2), -1), forms)


def compare_with_coordinates(forms, sides=(2, 3)):
    layer = capsjax.DenseCaps(3, 4, coordinate_addition=True, **options_for("em", matrices=True))

    def plain_votes(u, a, w):
        votes = jnp.einsum("...id,ijde->...ije", *full_transforms(layer, u, w.swapaxes(1, 2)))
        for place in np.ndindex(sides):
            votes = votes.at[:, *place, ..., : len(sides)].add((np.array(place) + 0.5) / sides)
        return votes.reshape(2, 1, -1, 3, 4), a.reshape(2, 1, -1), None, None

    compare(layer, (2, *sides, 2, 4), plain_votes, (), forms)
