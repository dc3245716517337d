import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.layers.decoder import select_capsule

from helpers import TINY_MODEL, all_finite, assert_close, normal

KEY = jax.random.key(0)


def tiny(**options):
    return capsjax.create_model("rescaps", num_classes=3, **TINY_MODEL | options)


def count_weights(**options):
    model = capsjax.create_model("rescaps", **options)
    variables = jax.eval_shape(model.init, KEY, jnp.zeros((1, 32, 32, 3)))
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


@pytest.mark.parametrize("last_dim", [8, 32])
def test_weight_counts_of_the_base_and_modified_models(last_dim):
    assert count_weights(last_dim=last_dim) == 9_890_624
    assert count_weights(last_dim=last_dim, decoder="masked") == 9_890_624 + 9 * 32 * 512


@pytest.mark.parametrize("shape", [(16, 16, 1), (33, 47, 3), (128, 40, 1), (9, 9, 200), (1, 1, 1)])
def test_any_image_size(shape):
    model = tiny(dims=(4, 4, 4), strides=(2, 2, 2))
    output, _ = jax.jit(model.init_with_output)(KEY, normal(0, 2, *shape))
    assert output.scores.shape == (2, 3)
    assert output.reconstruction.shape == (2, *shape)
    assert all_finite(output)


@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_batch_mates_have_no_effect_in_evaluation(rule):
    model, images = tiny(rule=rule, class_rule=rule, cell_norm=True), normal(0, 8, 6, 6, 1)
    variables = jax.jit(model.init)(KEY, images)

    def score(images):
        scores = model.apply(variables, images).scores[0]
        return scores.sum(), scores

    gradient, among_others = jax.jit(jax.grad(score, has_aux=True))(images)
    assert_close(jax.jit(score)(images[:1])[1], among_others)
    assert gradient[0].any()
    assert not gradient[1:].any()


@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_a_black_batch_gives_finite_gradients(rule):
    model, labels = tiny(rule=rule, class_rule=rule), jnp.array([0, 1])

    @jax.jit
    def gradients(images):
        variables = model.init(KEY, images)

        def loss(params):
            output, _ = model.apply(
                variables | {"params": params}, images, labels, train=True, mutable=True
            )
            return capsjax.margin_loss(output.scores, labels).sum() + output.reconstruction.sum()

        return jax.value_and_grad(loss)(variables["params"])

    assert all_finite(gradients(jnp.zeros((2, 6, 6, 1))))


def test_the_label_picks_the_capsule_in_training_and_the_length_otherwise():
    lengths = jnp.array([[0.2, 0.9, 0.1]])
    classes = capsjax.Capsules(lengths[..., None] * jnp.array([1, 0]), lengths)
    assert_close(select_capsule(classes, jnp.array([0]), masked=False), [[0.2, 0]])
    assert_close(select_capsule(classes, None, masked=False), [[0.9, 0]])
    assert_close(select_capsule(classes, None, masked=True), [[0, 0, 0.9, 0, 0, 0]])


@pytest.mark.parametrize("train", [False, True])
def test_labels_reach_the_decoder_in_training_only(train):
    model, images = tiny(), normal(0, 2, 6, 6, 1)

    @jax.jit
    def decode(labels):
        return model.init_with_output(KEY, images, labels, train=train)[0].reconstruction

    assert np.array_equal(decode(jnp.array([0, 0])), decode(jnp.array([1, 1]))) != train


def test_every_layer_can_be_routed():
    model = tiny(routed_layers="all", decoder="none")
    output, variables = jax.jit(model.init_with_output)(KEY, normal(0, 2, 6, 6, 1))
    assert all("transforms" in variables["params"][f"cell1_layer{n}"] for n in (1, 2, 3))
    assert output.reconstruction is None
    assert (output.scores > 0.01).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 3}, "Unknown option 'width'"),
        ({"decoder": "full"}, "reduced, masked, none"),
        ({"strides": (2, 2)}, "one entry for each cell"),
        ({"last_dim": 3}, "last_dim must divide"),
        ({"stem_channels": 6}, "multiple of the first dim"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(capsjax.InputError, match=message):
        jax.eval_shape(tiny(**options).init, KEY, jnp.zeros((1, 8, 8, 1)))
