"""Every form of the routed layers against the equations, in values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.ops.forms import ROUTING_FORMS

import oracle
from helpers import assert_close, normal, with_gradients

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


def compare(layer, children, transforms, plain_votes, transform_axes, forms):
    def ours(children, transforms, bias):
        parents = layer.apply({"params": {"transforms": transforms, "bias": bias}}, children)
        by_position = (len(children), -1)
        return (
            parents.poses.reshape(*by_position, *parents.poses.shape[-2:]),
            parents.couplings.reshape(*by_position, *parents.couplings.shape[-2:]),
        )

    def plain(children, transforms, bias):
        if layer.rule == "optim":
            transforms /= jnp.sqrt((transforms**2).sum(transform_axes, keepdims=True))
        options = {"bias": bias, "leaky": layer.leaky, "stop_gradients": layer.stop_gradients}
        votes = plain_votes(children, transforms)
        return oracle.RULES[layer.rule](votes, layer.iterations, **options)

    arguments = children, transforms, normal(2, layer.capsules, layer.dim, scale=0.1)
    expected = with_gradients(plain, *arguments)
    for form in forms:
        with capsjax.use_forms(**form):
            assert_close(with_gradients(ours, *arguments), expected)


def compare_dense(batch, children, child_dim, parents, dim, forms, **options):
    compare(
        capsjax.DenseCaps(parents, dim, use_bias=True, transform_norm=1, **options),
        normal(0, batch, children, child_dim),
        normal(1, parents, dim, child_dim, children, scale=0.5),
        lambda u, w: oracle.dense_votes(u, w.transpose(3, 0, 2, 1)),
        (1, 2),
        forms,
    )


def compare_conv(shape, parents, dim, forms, **options):
    layer = capsjax.ConvCaps(parents, dim, use_bias=True, transform_norm=1, **options)
    compare(
        layer,
        normal(0, *shape),
        normal(1, layer.kernel_size, layer.kernel_size, shape[-1], parents, dim, scale=0.3),
        lambda u, w: oracle.conv3d_votes(u, w, layer.stride, layer.padding),
        (0, 1, 2, 4),
        forms,
    )


@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_dense_votes(rule):
    compare_dense(2, 19, 4, 3, 5, FORMS, rule=rule)


@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_convolutional_votes_are_the_literal_3d_convolution(rule):
    compare_conv((3, 3, 4, 5, 2), 3, 6, FORMS, rule=rule)


@pytest.mark.parametrize("seed", range(5))
def test_dense_votes_at_random_sizes(seed):
    sizes = np.random.default_rng(seed).integers(1, [5, 40, 6, 45, 7]).tolist()
    compare_dense(*sizes[:-1], sizes[-1] + 1, FORMS[:-1], **random_options(seed))


@pytest.mark.parametrize("seed", range(5))
def test_convolutional_votes_at_random_sizes(seed):
    random = np.random.default_rng(seed)
    size, stride, parents = random.integers(1, [4, 3, 5]).tolist()
    shape = random.integers([1, size, size, 1, 1], [8, 6, 6, 5, 4]).tolist()
    geometry = {"kernel_size": size, "stride": stride, "padding": ["SAME", "VALID"][seed % 2]}
    forms = [form | {"tile_size": 1500} for form in FORMS[:-1]]
    compare_conv(shape, parents, 3, forms, **geometry, **random_options(seed + 5))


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
