"""Every array form of the routed layers against the equations, in values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.ops.forms import ARRAY_FORMS

from comparisons import (
    compare_conv,
    compare_dense,
    compare_transposed,
    compare_windowed,
    compare_with_coordinates,
    random_options,
)
from helpers import VECTOR_RULES, assert_close, normal, python, with_gradients

# Tiles so small that there are several, the last of them padded.
FORMS = [{"routing": form, "tile_size": 200} for form in ARRAY_FORMS]
FORMS += [{"backend": "gpu"}]
SMALL_TILES = [{"tile_size": 200}]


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
    compare_windowed((2, 4, 5, 2, dim), 3, dim, SMALL_TILES, rule=rule, **geometry)


@pytest.mark.parametrize(
    ("rule", "size", "stride"), [("dynamic", 4, 2), ("dynamic3d", 3, 2), ("self_routing", 2, 3)]
)
def test_transposed_votes(rule, size, stride):
    compare_transposed(
        (2, 2, 3, 3, 2), 2, 4, SMALL_TILES, rule=rule, kernel_size=size, stride=stride
    )


@pytest.mark.slow
def test_coordinates_are_added_to_matrix_votes():
    compare_with_coordinates(SMALL_TILES)


@pytest.mark.parametrize(
    "form", ["stored", "vote_free", pytest.param("auto", marks=pytest.mark.slow)]
)
def test_shared_transforms_are_one_set_that_every_position_has(form):
    children, kernel = normal(0, 4, 5, 3, 4, 8, scale=0.3), normal(1, 9, 16, 8, 4, scale=0.3)

    def shared(children, kernel):
        layer = capsjax.DenseCaps(9, 16, shared_transforms=True)
        with capsjax.use_forms(routing=form):
            return layer.apply({"params": {"transforms": kernel}}, children).poses

    def plain(children, kernel):
        votes = jnp.einsum("bhwtd,jedt->bhwtje", children, kernel)
        return capsjax.route(votes.reshape(4, -1, 9, 16)).poses

    assert_close(*(with_gradients(x, children, kernel) for x in (shared, plain)), 1e-4)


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
@pytest.mark.parametrize(("form", "share"), [("vote_free", 1 / 4), ("auto", 1 / 3)])
def test_the_vote_tensor_is_never_held(layer, shape, form, share):
    def temporary_bytes(batch):
        children = jax.ShapeDtypeStruct((batch, *shape), jnp.float32)
        variables = jax.eval_shape(layer.init, jax.random.key(0), children)
        gradient = jax.grad(lambda v, u: layer.apply(v, u).activations.sum(), (0, 1))
        with capsjax.use_forms(routing=form):
            compiled = jax.jit(gradient).lower(variables, children).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    per_example = (temporary_bytes(128) - temporary_bytes(64)) / 64
    one_value_per_child_and_parent = 4 * np.prod(shape[:-1]) * layer.capsules
    # The rest is copies and gradients of the input and output, and the couplings of a kernel.
    assert per_example < one_value_per_child_and_parent * layer.dim * share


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
