import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax

import oracle
from helpers import FOR_IMAGES, VECTOR_RULES, all_finite, assert_close, normal, with_gradients

KEY = jax.random.key(0)


def run(layer, children, **options):
    return jax.jit(lambda x: layer.init_with_output(KEY, x, **options)[0])(children)


def test_layers_take_capsules_or_bare_poses():
    first = run(capsjax.ConvCaps(capsules=3, dim=6, stride=2), normal(0, 2, 5, 7, 4, 8))
    assert first.poses.shape == (2, 3, 4, 3, 6)
    assert first.couplings.shape == (2, 3, 4, 4, 3)
    assert_close(first.activations, np.linalg.norm(first.poses, axis=-1))
    dense = capsjax.DenseCaps(capsules=5, dim=2)
    assert_close(run(dense, first), run(dense, first.poses.reshape(2, 36, 6)))


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("form", ["lax", "windows", "winograd"])
def test_the_one_pass_layer_is_a_convolution_and_a_squash(form, pool):
    def ours(children, kernel):
        layer = capsjax.ConvSquash(5, 2, stride=2, use_pool=pool)
        return layer.apply({"params": {"conv": {"kernel": kernel}}}, children).poses

    def plain(children, kernel):
        # The kernel's channels run [dim, types].
        kernel = kernel.reshape(3, 3, 4, 3, 2, 5).transpose(0, 1, 3, 2, 5, 4).reshape(3, 3, 12, 10)
        conv = nn.Conv(10, (3, 3), 1 if pool else 2, use_bias=False)
        sums = conv.apply({"params": {"kernel": kernel}}, children.reshape(2, 6, 7, 12))
        sums = nn.max_pool(sums, (2, 2), (2, 2), "SAME") if pool else sums
        return oracle.squash(sums.reshape(2, 3, 4, 5, 2))

    arguments = normal(0, 2, 6, 7, 3, 4), normal(1, 3, 3, 12, 10, scale=0.1)
    with capsjax.use_forms(conv=form):
        assert_close(with_gradients(ours, *arguments), with_gradients(plain, *arguments))


@pytest.mark.parametrize(
    "layer",
    [
        capsjax.ConvSquash(2, 3),
        capsjax.ConvCaps(2, 3, "dynamic3d", 2),
        capsjax.ConvCaps(2, 3, "dynamic3d", 2, votes="windowed"),
    ],
)
def test_explicit_padding_is_a_border_of_empty_capsules(layer):
    layer, children = layer.clone(kernel_size=(3, 2), stride=(1, 2)), normal(0, 1, 4, 5, 2, 3)
    bordered = np.pad(children, [(0, 0), (2, 0), (1, 1), (0, 0), (0, 0)])
    padded = run(layer.clone(padding=((2, 0), 1)), children)
    assert padded.poses.shape == (1, 4, 3, 2, 3)
    assert_close(padded.poses, run(layer.clone(padding="VALID"), bordered).poses)


STACKED = {"one pass": capsjax.ConvSquash(4, 8)}
STACKED |= {f"conv {rule}": capsjax.ConvCaps(4, 8, rule, 2) for rule in VECTOR_RULES}
STACKED |= {f"dense {rule}": capsjax.DenseCaps(10, 8, rule, 2) for rule in VECTOR_RULES}


@pytest.mark.slow
@pytest.mark.parametrize("name", STACKED)
def test_deep_stacks_neither_fade_nor_saturate(name):
    layer = STACKED[name]
    shape = (4, 10, 8) if name.startswith("dense") else (4, 6, 6, 4, 8)
    children = capsjax.squash(normal(0, *shape))

    def stack(variables):
        def apply(capsules, variables):
            parents = layer.apply(variables, capsules)
            return parents._replace(couplings=None), parents.activations.mean()

        first = capsjax.Capsules(children, jnp.linalg.norm(children, axis=-1))
        last, lengths = jax.lax.scan(apply, first, variables)
        return (last.poses * normal(1, *shape)).sum(), lengths

    variables = jax.jit(jax.vmap(lambda key: layer.init(key, children)))(jax.random.split(KEY, 8))
    gradients, lengths = jax.jit(jax.grad(stack, has_aux=True))(variables)
    assert ((lengths > 0.01) & (lengths < 0.99)).all(), lengths
    assert max(jnp.abs(leaf[0]).max() for leaf in jax.tree.leaves(gradients)) > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("kind", [capsjax.DenseCaps, capsjax.ConvCaps, capsjax.ConvSquash])
def test_bfloat16_is_close_and_lengths_stay_float32(kind):
    children = capsjax.squash(normal(0, 2, 4, 4, 4, 8))
    half, full = run(kind(3, 8, dtype=jnp.bfloat16), children), run(kind(3, 8), children)
    assert (half.poses.dtype, half.activations.dtype) == (jnp.bfloat16, jnp.float32)
    assert_close(half.poses.astype(jnp.float32), full.poses, 0.03)


@pytest.mark.slow
def test_the_random_rule_draws_from_the_routing_stream():
    layer, children = capsjax.DenseCaps(3, 4, "random"), normal(0, 2, 5, 4)
    variables = layer.init(KEY, children)
    draws = [layer.apply(variables, children, rngs={"routing": jax.random.key(n)}) for n in (1, 2)]
    assert (draws[0].couplings != draws[1].couplings).all()


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (capsjax.ConvCaps(2, 2), (1, 4, 8), "batch, height, width, types, dim"),
        (capsjax.DenseCaps(2, 2), (4, 8), "batch, children, dim"),
        (capsjax.DenseCaps(2, 4, "group"), (1, 4, 8), "need dimension 2"),
        (capsjax.ConvCaps(2, 2, "group"), (1, 4, 4, 1, 2), "which is no rotation"),
        (capsjax.DenseCaps(2, 8, matrices=True), (1, 4, 8), "one square dimension"),
        (capsjax.DenseCaps(2, 2, init_correlation=2), (1, 4, 8), "from 0 to 1"),
        (capsjax.DenseCaps(0, 2), (1, 4, 8), "capsules must be"),
        (capsjax.DenseCaps(2, 2, iterations=1.5), (1, 4, 8), "iterations must be"),
        (capsjax.ConvCaps(2, 2, padding="VALID"), (1, 2, 2, 1, 8), "smallest side is 3"),
        (capsjax.ConvSquash(2, 2, padding="VALID"), (1, 2, 2, 4, 8), "smallest side is 3"),
        (capsjax.ConvCaps(2, 2, kernel_size=(3, 3, 3)), (1, 4, 4, 1, 8), "or 2 of them"),
        (capsjax.ConvCaps(2, 2, stride=(1, 0)), (1, 4, 4, 1, 8), "stride must be"),
        (capsjax.ConvCaps(2, 2, padding=-1), (1, 4, 4, 1, 8), "a whole number from 0"),
        (capsjax.ConvSquash(2, 2, padding="half"), (1, 4, 4, 4, 8), "Choose from: SAME, VALID"),
    ],
)
def test_mistakes_are_named(layer, shape, message):
    with pytest.raises(capsjax.InputError, match=message):
        layer.init(KEY, jnp.ones(shape))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["dynamic", "em", "self_attention"])
@pytest.mark.parametrize("kind", [capsjax.DenseCaps, capsjax.ConvCaps])
def test_a_float16_layer_takes_large_poses(kind, rule):
    layer, poses = kind(3, 4, rule, 2, dtype=np.float16), normal(0, 2, 3, 3, 2, 4, scale=1000)
    variables = jax.jit(layer.init)(jax.random.key(0), poses)
    parents, gradients = with_gradients(lambda x: layer.apply(variables, x).activations, poses)
    assert all_finite((parents, gradients))
    assert jax.eval_shape(layer.apply, variables, poses).poses.dtype == np.float16


def test_an_empty_batch_gives_no_capsules_or_one_clear_line():
    key, poses = jax.random.key(0), np.zeros((0, 4, 4, 32, 4), np.float32)
    for layer, shape in (
        (capsjax.DenseCaps(3, 8), (0, 3, 8)),
        (capsjax.ConvCaps(3, 8), (0, 4, 4, 3, 8)),
    ):
        assert jax.eval_shape(layer.init_with_output, key, poses)[0].poses.shape == shape
    with pytest.raises(capsjax.InputError, match="batch is empty"):
        capsjax.ConvSquash(3, 4).init(key, poses)
    for name in FOR_IMAGES:
        with pytest.raises(capsjax.InputError, match="batch is empty"):
            capsjax.create_model(name).init(key, np.zeros((0, 28, 28, 1)))
