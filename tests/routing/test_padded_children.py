"""Padded children change nothing: each padded example is compared with itself, alone."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax

from helpers import VECTOR_RULES, all_finite, assert_close, normal, with_gradients

KEY = jax.random.key(0)
ARRAYS = [{"routing": "stored"}, {"routing": "vote_free", "tile_size": 64}]
FUSED = [{"routing": "fused"}]


def weights_for(layer, poses):
    shapes = jax.eval_shape(layer.init, KEY, poses)
    return jax.tree.map(
        lambda x: (
            0.1
            + abs(normal(2, *x.shape, scale=0.4))
            * (np.sign(normal(3, *x.shape)) if len(x.shape) > 1 else 1)
        ),
        shapes,
    )


def first_of(params, like):
    """Weights that each child has for itself are cut to the children that exist."""
    return jax.tree.map(lambda x, y: x[*map(slice, y.shape)], params, like)


def compare_with_each_alone(layer, shape, sizes, forms, cut=first_of):
    """`sizes` has, for each example, how far it reaches along each axis of the activations."""
    mask = np.zeros((len(sizes), *shape[:-1]), bool)
    for one, size in zip(mask, sizes, strict=True):
        one[*map(slice, size)] = True
    poses = normal(0, len(sizes), *shape, scale=0.5)
    weights = weights_for(layer, poses)

    def padded(poses, weights):
        return layer.apply(weights, jnp.where(mask[..., None], 0, np.nan) + poses, mask=mask)[:2]

    def alone(poses, weights):
        whole, each = jax.eval_shape(padded, poses, weights), []
        for one, size in zip(poses, sizes, strict=True):
            own = one[None, *map(slice, size)]
            parents = layer.apply(cut(weights, jax.eval_shape(layer.init, KEY, own)), own)[:2]
            each.append([
                jnp.zeros(y.shape[1:]).at[*map(slice, x.shape[1:])].set(x[0])
                for x, y in zip(parents, whole, strict=True)
            ])  # fmt: skip
        return tuple(map(jnp.stack, zip(*each, strict=True)))

    with capsjax.use_forms("lax", "stored"):
        expected = with_gradients(alone, poses, weights)
    for form in forms:
        with capsjax.use_forms("lax", **form):
            assert_close(with_gradients(padded, poses, weights), expected, 1e-3)


@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_a_padded_set_is_routed_as_it_is_alone(rule):
    dim = 2 if rule == "group" else 4
    layer = capsjax.DenseCaps(3, dim, rule, 2, use_bias=rule != "group", transform_norm=1)
    compare_with_each_alone(layer, (11, dim), [(4,), (11,)], ARRAYS)


MAPS = {
    "3d": {},
    "3d, valid": {"padding": "VALID", "stride": 2},
    "windowed": {"votes": "windowed", "leaky": True},
    "transposed": {"votes": "transposed", "stride": 2},
}


def compare_maps(rule, kind, forms):
    # The weights of windowed votes are laid out by offset and type, so their types stay.
    layer = capsjax.ConvCaps(2, 4, rule, 2, transform_norm=1, **MAPS[kind])
    compare_with_each_alone(
        layer, (6, 5, 3, 4), [(4, 3, 3 if kind == "windowed" else 2), (6, 5, 3)], forms
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "kind"),
    [(rule, "3d") for rule in VECTOR_RULES]
    + list(itertools.product(["dynamic3d", "em"], list(MAPS)[1:])),
)
def test_a_padded_map_is_routed_as_it_is_alone(rule, kind):
    compare_maps(rule, kind, ARRAYS if kind == "3d" else ARRAYS[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "kind"),
    [("sharp", "3d"), ("dynamic3d", "3d"), ("em", "windowed"), ("em", "transposed"), ("vb", "3d")],
)
def test_so_it_is_by_kernels(rule, kind):
    compare_maps(rule, kind, FUSED)


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "batch"), [("sharp", 2), ("em", 2), ("vb", 9)])
def test_a_padded_set_by_kernels(rule, batch):
    sizes = [(7,), (40,)] + [(7,)] * (batch - 2)
    compare_with_each_alone(capsjax.DenseCaps(3, 4, rule, 2), (40, 4), sizes, FUSED)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["dynamic", "em"])
def test_a_missing_child_adds_no_coordinates(rule):
    layer = capsjax.DenseCaps(3, 4, rule, 2, coordinate_addition=True)
    compare_with_each_alone(layer, (2, 3, 3, 4), [(2, 3, 1), (2, 3, 3)], ARRAYS[:1] + FUSED)


@pytest.mark.parametrize("options", [{"use_norm": True}, {"use_pool": True, "stride": 2}])
def test_the_one_pass_layer_takes_a_mask_too(options):
    layer = capsjax.ConvSquash(2, 3, **options)
    compare_with_each_alone(layer, (6, 5, 2, 4), [(3, 4, 2), (6, 5, 2)], [{}])


def test_padding_stays_out_of_the_batch_statistics():
    layer, poses = capsjax.ConvSquash(2, 3, use_norm=True), normal(0, 2, 6, 5, 2, 4)
    weights, mask = layer.init(KEY, poses), np.indices(poses.shape[:-1])[1] < 4
    padded, ours = layer.apply(weights, poses, True, mask, mutable="batch_stats")
    alone, theirs = layer.apply(weights, poses[:, :4], True, mutable="batch_stats")
    assert_close((padded.poses[:, :4], ours), (alone.poses, theirs), 1e-4)


@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_missing_votes_get_no_couplings_and_an_empty_set_gives_empty_parents(rule):
    votes, mask = normal(0, 2, 5, 3, 4), np.array([[1, 1, 1, 0, 0], [0] * 5], bool)
    padded = np.where(mask[..., None, None], votes, np.inf)
    parents, gradients = with_gradients(lambda x: capsjax.route(x, rule, mask=mask), padded)
    assert all_finite(gradients)
    alone = capsjax.route(votes[0, :3], rule)
    assert_close((parents.poses[0], parents.couplings[0, :3]), (alone.poses, alone.couplings), 1e-4)
    assert not parents.couplings[~mask].any()
    assert not parents.poses[1].any() and not parents.activations[1].any()


def test_mistakes_are_named():
    layer = capsjax.DenseCaps(3, 4)
    with pytest.raises(capsjax.InputError, match=r"activations, \(2, 5\), not \(5,\)"):
        layer.init(KEY, jnp.ones((2, 5, 4)), mask=np.ones(5, bool))
    with pytest.raises(capsjax.InputError, match="needs children"):
        layer.init(KEY, jnp.ones((2, 0, 4)))
