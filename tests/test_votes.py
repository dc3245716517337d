"""Every form of the routed layers against the equations, in values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.ops.forms import ROUTING_FORMS

import oracle
from helpers import VECTOR_RULES, assert_close, normal, python, with_gradients

# Tiles so small that there are several, the last of them padded.
FORMS = [{"routing": form, "tile_size": 200} for form in ROUTING_FORMS]
FORMS += [{"backend": "gpu"}]


def random_options(seed):
    random = np.random.default_rng(seed)
    return {
        "rule": str(random.choice(["dynamic", "dynamic3d", "optim"])),
        "iterations": int(random.integers(2, 5)),
        "leaky": bool(random.integers(2)),
        "stop_gradients": bool(random.integers(2)),
    }


def compare(layer, shape, plain_votes, transform_axes, forms=({"tile_size": 200},)):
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
        *voters, rivals = plain_votes(*children[:2], transforms)
        options = layer.iterations, bias, layer.leaky, layer.stop_gradients, rivals
        return oracle.RULES[layer.rule](oracle.Layer(*voters, *options), **learned)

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


def in_windows(layer, x):
    """[batch, positions, offsets · types, ...], and each entry's place in the map."""
    geometry = layer.kernel_size, layer.stride, layer.padding
    members, pads = oracle.window_members(*x.shape[1:4], *geometry)
    x = jnp.pad(x, [(0, 0), *pads] + [(0, 0)] * (x.ndim - 3))
    return x.reshape(len(x), -1, *x.shape[4:])[:, members], members


def compare_conv(shape, parents, dim, forms, **options):
    layer = capsjax.ConvCaps(parents, dim, **options_for(**options))

    def plain_votes(u, a, w):
        votes = oracle.conv3d_votes(u, w, layer.stride, layer.padding)
        batch, positions, types = votes.shape[:3]
        a = in_windows(layer, a)[0].reshape(batch, positions, -1, types).mean(2)
        u = in_windows(layer, u)[0].reshape(batch, positions, -1, types, shape[-1])
        u = u.swapaxes(2, 3).reshape(batch, positions, types, -1)
        return votes, a, u, np.tile(np.arange(types), (positions, 1))

    compare(layer, shape, plain_votes, (0, 1, 2, 4), forms)


@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_dense_votes(rule):
    child_dim, dim = (4, 5) if rule in VECTOR_RULES else (2, 2)
    compare_dense(2, 19, child_dim, 3, dim, FORMS if rule == "dynamic" else FORMS[:2], rule=rule)


@pytest.mark.parametrize("rule", VECTOR_RULES)
def test_convolutional_votes_are_the_literal_3d_convolution(rule):
    compare_conv((2, 3, 4, 5, 2), 3, 4, FORMS if rule == "dynamic" else FORMS[:2], rule=rule)


@pytest.mark.slow
@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_windowed_votes(rule):
    dim = 4 if rule in VECTOR_RULES else 2
    geometry = {"kernel_size": 2, "padding": "VALID"}
    if rule in ("em", "dynamic3d"):
        geometry = {"stride": 2, "leaky": rule == "dynamic3d", "matrices": rule == "em"}
    layer = capsjax.ConvCaps(3, dim, votes="windowed", **options_for(rule, **geometry))

    def plain_votes(u, a, w):
        u, w = full_transforms(layer, u, w.swapaxes(1, 2))
        (u, members), (a, _) = in_windows(layer, u), in_windows(layer, a)
        return jnp.einsum("bpid,ijde->bpije", u, w), a, u, members

    compare(layer, (2, 4, 5, 2, dim), plain_votes, (1, 3))


@pytest.mark.parametrize(
    ("rule", "size", "stride"), [("dynamic", 4, 2), ("dynamic3d", 3, 2), ("self_routing", 2, 3)]
)
def test_transposed_votes(rule, size, stride):
    options = options_for(rule, votes="transposed", kernel_size=size, stride=stride)

    def plain_votes(u, a, w):
        votes = oracle.transposed_votes(u, w, stride)
        u, a = (jax.lax.collapse(x.repeat(stride, 1).repeat(stride, 2), 1, 3) for x in (u, a))
        return votes, a, u, np.tile(np.arange(3), (votes.shape[1], 1))

    compare(capsjax.ConvCaps(2, 4, **options), (2, 2, 3, 3, 2), plain_votes, ())


@pytest.mark.slow
def test_coordinates_are_added_to_matrix_votes():
    layer = capsjax.DenseCaps(3, 4, coordinate_addition=True, **options_for("em", matrices=True))

    def plain_votes(u, a, w):
        votes = jnp.einsum("byxid,ijde->byxije", *full_transforms(layer, u, w.swapaxes(1, 2)))
        for y, x in np.ndindex(2, 3):
            votes = votes.at[:, y, x].add(np.array([(y + 0.5) / 2, (x + 0.5) / 3, 0, 0]))
        return votes.reshape(2, 1, -1, 3, 4), a.reshape(2, 1, -1), None, None

    compare(layer, (2, 2, 3, 2, 4), plain_votes, ())


@pytest.mark.slow
def test_in_em_parents_at_other_positions_compete():
    layer = capsjax.ConvCaps(2, 4, "em", 1, votes="windowed", padding="VALID")
    couplings = layer.init_with_output(jax.random.key(0), normal(0, 1, 3, 5, 1, 4))[0].couplings
    assert_close([couplings[0, 0, 0, 0], couplings[0, 0, 1, 1]], [[1 / 2] * 2, [1 / 6] * 2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_dense_votes_at_random_sizes(seed):
    sizes = np.random.default_rng(seed).integers(1, [5, 40, 6, 45, 7]).tolist()
    compare_dense(*sizes[:-1], sizes[-1] + 1, FORMS[:-1], **random_options(seed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_convolutional_votes_at_random_sizes(seed):
    random = np.random.default_rng(seed)
    size, stride, parents = random.integers(1, [4, 3, 5]).tolist()
    shape = random.integers([1, size, size, 1, 1], [8, 6, 6, 5, 4]).tolist()
    geometry = {"kernel_size": size, "stride": stride, "padding": ["SAME", "VALID"][seed % 2]}
    forms = [form | {"tile_size": 1500} for form in FORMS[:-1]]
    compare_conv(shape, parents, 3, forms, **geometry, **random_options(seed + 5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (capsjax.DenseCaps(10, 32), (4096, 8)),
        (capsjax.ConvCaps(8, 32, "dynamic3d"), (8, 8, 64, 8)),
    ],
)
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators take larger tiles")
def test_the_vote_tensor_is_never_held(layer, shape):
    def temporary_bytes(batch):
        children = jax.ShapeDtypeStruct((batch, *shape), jnp.float32)
        variables = jax.eval_shape(layer.init, jax.random.key(0), children)
        gradient = jax.grad(lambda v, u: layer.apply(v, u).activations.sum(), (0, 1))
        compiled = jax.jit(gradient).lower(variables, children).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    per_example = (temporary_bytes(128) - temporary_bytes(64)) / 64
    one_value_per_child_and_parent = 4 * np.prod(shape[:-1]) * layer.capsules
    # Copies and gradients of the layer's input and output take the rest.
    assert per_example < one_value_per_child_and_parent * layer.dim / 4


@pytest.mark.slow
def test_the_fast_forms_hold_with_the_optimisations_that_users_compile_with():
    """The other tests turn XLA's optimisations off, to compile sooner."""
    script = """
import os, jax, test_conv, test_votes
jax.config.update("jax_default_matmul_precision", "highest")
assert not jax.config.read("jax_disable_most_optimizations") and "XLA_FLAGS" not in os.environ
test_votes.test_dense_votes("dynamic")
test_votes.test_convolutional_votes_are_the_literal_3d_convolution("dynamic3d")
test_votes.test_windowed_votes("em")
test_votes.test_transposed_votes("dynamic", 4, 2)
test_conv.test_every_form_matches_lax((16, 16), test_conv.Window(stride=2))
"""
    python("-c", script, unset=("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS"))
