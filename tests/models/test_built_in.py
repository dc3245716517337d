import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.layers.decoder import select_capsule
from capsjax.layers.group import AlignedPooling
from capsjax.models.layout import layers_of
from capsjax.models.registry import fields_of

import oracle
from helpers import (
    FOR_IMAGES,
    ROOT,
    TINY_MODELS,
    VECTOR_RULES,
    all_finite,
    assert_close,
    normal,
    segments,
    with_gradients,
)

KEY = jax.random.key(0)


every_model = pytest.mark.parametrize("name", FOR_IMAGES)


def test_the_list_of_models_is_filtered_by_task_and_by_pretrained_body():
    on_bodies, others = capsjax.list_models(pretrained=True), capsjax.list_models(pretrained=False)
    assert on_bodies == ["backbone_caps", "backbone_linear"]
    assert sorted(on_bodies + others) == sorted(capsjax.list_models())
    segmenters, classifiers = map(set, map(capsjax.list_models, ("structures", "one_label")))
    assert {"ucaps", "unet"} <= segmenters - classifiers
    assert {"rescaps", *on_bodies} <= classifiers - segmenters
    assert capsjax.list_models("structures", pretrained=True) == []
    with pytest.raises(capsjax.InputError, match="structures"):
        capsjax.list_models("structure")


def tiny(name="rescaps", **options):
    return capsjax.create_model(name, num_classes=3, **TINY_MODELS.get(name, {}) | options)


def count_weights(name, shape, **options):
    with capsjax.use_forms(conv="lax"):  # The quickest to trace.
        model = capsjax.create_model(name, **options)
        variables = jax.eval_shape(model.init, KEY, jnp.zeros((1, *shape)))
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


@pytest.mark.parametrize(
    ("name", "shape", "options", "millions"),
    [
        ("capsnet", (28, 28, 1), {}, "8.2"),  # Sabour et al., 2017, and the next two.
        ("capsnet", (28, 28, 1), {"decoder": "none"}, "6.8"),
        ("capsnet", (36, 36, 1), {}, "11.36"),
        ("efficient_capsnet", (28, 28, 1), {"decoder": "none"}, "0.16"),  # Mazzia et al., 2021.
        ("segcaps", (16, 16, 1), {}, "1.4"),  # LaLonde and Bagci, 2018.
        ("resnet", (32, 32, 3), {}, "0.27"),  # He et al., 2016, and the next.
        ("resnet", (32, 32, 3), {"depth": 110}, "1.7"),
    ],
)
def test_weight_counts_round_to_the_published_ones(name, shape, options, millions):
    decimals = len(millions.partition(".")[2])
    assert f"{count_weights(name, shape, **options) / 1e6:.{decimals}f}" == millions


def conv(size, inputs, outputs):
    """With a bias. A dense layer has size 1."""
    return size * size * inputs * outputs + outputs


DENSE_DECODER = conv(1, 32, 512) + conv(1, 512, 1024) + conv(1, 1024, 32 * 32 * 3)
# The window, the child's dimension, and the parent types times their dimension.
SEGCAPS = [(5, 16, 32), (5, 16, 64), (5, 16, 128), (5, 32, 256), (5, 32, 512), (5, 64, 256)]
SEGCAPS += [(4, 32, 256), (5, 32, 128), (4, 32, 64), (5, 16, 64), (4, 16, 32), (1, 16, 16)]
STEM = conv(3, 3, 128) + 2 * 128
RESNET_34 = [64] * 7 + [128] * 8 + [256] * 12 + [512] * 6
# The window, inputs and outputs of the convolutions that ucaps and unet share. Each has a norm.
U_SHAPE = [
    (3, 3, 16),
    (3, 16, 16),
    (3, 16, 32),
    (3, 32, 32),
    (3, 32, 64),
    (1, 128, 64),
    (3, 128, 64),
]
U_SHAPE += [(3, 64, 128), (1, 64, 32), (3, 64, 32), (1, 32, 16), (3, 32, 16)]
AROUND_THE_CORE = sum(conv(*x) + x[2] for x in U_SHAPE) + conv(1, 16, 10)
SHALLOW = conv(5, 3, 32) + conv(3, 32, 64) + 2 * conv(3, 64, 64) + 32 + 3 * 64  # With the norms.
ALONG_A_SIGNAL = 7 * (3 + 3 * 64) * 64 + 4 * 2 * 64
# Each model's weights, layer by layer, worked out from its description and not from its code.
BY_HAND = {
    "rescaps": [
        STEM,
        9 * (3 * 128 * 128 + 128 * 256 + 7 * 256 * 256),
        conv(3, 8, 8 * 32),
        128 * 32 * 10 * 32 + 10 * 32,
        DENSE_DECODER,
    ],
    "deepcaps": [
        STEM,
        9 * (4 * 128 * 128 + 128 * 256 + 10 * 256 * 256),
        conv(3, 8, 32 * 8),
        (4 * 4 + 2 * 2) * 32 * 8 * 10 * 32 + 10 * 32,
        conv(1, 32, 8 * 8 * 16) + 2 * 16,
        conv(3, 16, 64) + conv(3, 64, 32) + conv(3, 32, 16) + conv(3, 16, 3),
    ],
    "capsnet": [
        conv(9, 3, 256) + conv(9, 256, 32 * 8),
        8 * 8 * 32 * 8 * 10 * 16,
        conv(1, 160, 512) + conv(1, 512, 1024) + conv(1, 1024, 32 * 32 * 3),
    ],
    "fast_capsnet": [
        conv(9, 3, 256) + conv(9, 256, 256),
        8 * 8 * 256 * 10 * 16,
        conv(4, 16 + 10, 16) + conv(4, 16, 3),
    ],
    "efficient_capsnet": [
        conv(5, 3, 32)
        + conv(3, 32, 64)
        + conv(3, 64, 64)
        + conv(3, 64, 128)
        + 2 * (32 + 64 + 64 + 128),
        11 * 11 * 128 + 128,
        16 * 10 * (8 * 16 + 1),
        conv(1, 160, 512) + conv(1, 512, 1024) + conv(1, 1024, 32 * 32 * 3),
    ],
    "matrix_caps": [
        conv(5, 3, 32) + 32 * 32 * 17,
        2 * (9 * 32 * 32 * 16 + 2 * 32),
        32 * 10 * 16 + 2 * 10,
    ],
    "group_caps": [64 * a + 32 * a * b + 2 for a, b in itertools.pairwise([3, 16, 32, 32, 64, 10])],
    "segcaps": [
        conv(5, 3, 16),
        *itertools.starmap(conv, SEGCAPS),
        conv(1, 16, 64) + conv(1, 64, 128) + conv(1, 128, 3),
    ],
    "shallow_caps": [SHALLOW, 64 * 10 * 16 + 1],
    "shallow_cnn": [SHALLOW, conv(1, 64, 10)],
    "signal_caps": [ALONG_A_SIGNAL, 2 * 8 * 8 * 10 * 16],
    "signal_cnn": [ALONG_A_SIGNAL, conv(1, 2 * 64, 10)],
    "ucaps": [AROUND_THE_CORE, conv(3, 16, 4 * 16), conv(3, 32, 4 * 32)],
    "unet": [AROUND_THE_CORE, *(conv(3, x, x) + x for x in (64, 128))],
    "resnet": [
        *(9 * a * b + 2 * b for a, b in itertools.pairwise([3] + [16] * 7 + [32] * 6 + [64] * 6)),
        conv(1, 64, 10),
    ],
    "resnet_caps": [
        *(9 * a * b + 2 * b for a, b in itertools.pairwise([3, *RESNET_34])),
        *(a * 2 * a + 2 * 2 * a for a in (64, 128, 256)),
        4 * 4 * 512 * 10 * 16,
    ],
}


@pytest.mark.parametrize("name", BY_HAND)
def test_weight_counts_are_those_worked_out_by_hand_and_given_in_the_manual(name):
    assert count_weights(name, (32, 32, 3) if name in FOR_IMAGES else (32, 3)) == sum(BY_HAND[name])
    manual = (ROOT / "docs" / "models.md").read_text("utf-8")
    assert re.search(rf"\| `{name}` \|.* \| {sum(BY_HAND[name]):,} \|", manual)


@every_model
def test_a_model_has_the_layers_and_the_fields_that_it_declares(name):
    with capsjax.use_forms(conv="lax"):
        model = tiny(name)
        layers = {layer.name.partition("/")[0] for layer in layers_of(model, (8, 8, 1))}
    assert {model.head_layer, *model.decoder_layers} <= {*layers, None}
    assert {*model.rule_fields, *model.pass_fields} <= fields_of(type(model)).keys()


@pytest.mark.slow
@every_model
def test_any_image_size(name):
    for shape in [(16, 16, 1), (33, 47, 3), (128, 40, 1), (9, 9, 200), (1, 1, 1)]:
        with capsjax.use_forms(conv="lax"):
            output, _ = jax.eval_shape(tiny(name).init_with_output, KEY, jnp.zeros((2, *shape)))
        classes = () if name == "segcaps" else (3,)  # By default it has one structure.
        assert output.scores.shape == (2, *(shape[:2] if segments(name) else ()), *classes)
        assert output.reconstruction is None or output.reconstruction.shape == (2, *shape)


def random_variables(model, images):
    """Quicker than compiling the initialisers. A norm's scale near 0 would silence a U-Net."""
    shapes, means = jax.eval_shape(model.init, KEY, images), {"var": 2, "scale": 1}
    return jax.tree.map_with_path(
        lambda path, x: normal(0, *x.shape, scale=0.3) + means.get(path[-1].key, 0), shapes
    )


def check_batch_mates_and_black_images(model):
    images = normal(0, 3, 7, 9, 1) * np.float32([1, 1, 0])[:, None, None, None]
    variables = random_variables(model, images)
    variables["params"] = jax.tree.map_with_path(
        lambda path, x: x * (path[-1].key != "bias"), variables["params"]
    )

    @jax.jit
    def run(images):
        output, pull_back = jax.vjp(model.apply, variables, images)
        first = jax.tree.map(lambda x: jnp.zeros_like(x).at[0].set(normal(1, *x.shape[1:])), output)
        return output.scores, pull_back(first)

    scores, (by_weights, by_images) = run(images)
    assert all_finite((scores, by_weights, by_images))
    assert by_images[0].any()
    assert not by_images[1:].any()
    assert_close(run(images[::-1])[0][::-1], scores)


@pytest.mark.slow
@every_model
def test_batch_mates_have_no_effect_and_black_images_no_nan(name):
    check_batch_mates_and_black_images(tiny(name))


@pytest.mark.slow
@pytest.mark.parametrize("rule", VECTOR_RULES)
@pytest.mark.usefixtures("plain_convolutions")
def test_the_same_under_every_rule(rule):
    check_batch_mates_and_black_images(tiny("resnet_caps", rule=rule, width=0.125))


def test_group_caps_turns_with_the_image():
    model, images = capsjax.create_model("group_caps", types=(4, 4)), normal(0, 2, 8, 8, 1)
    turned = np.concatenate([np.rot90(images, turns, (1, 2)) for turns in range(4)])
    scores, poses, *_ = jax.jit(model.apply)(random_variables(model, images), turned)
    assert np.abs(scores[0] - scores[1]).max() > 1e-4
    for turns in range(1, 4):
        assert_close(scores[2 * turns : 2 * turns + 2], scores[:2])
        assert_close(
            poses[2 * turns : 2 * turns + 2] @ np.array([1, 1j]),
            poses[:2] @ np.array([1, 1j]) * 1j**turns,
            1e-4,
        )


def test_the_convolution_path_of_group_caps_ignores_a_quarter_turn():
    model = capsjax.create_model("group_caps", types=(4, 4), features=(6, 4, 8))
    images = normal(0, 2, 8, 8, 1)
    turned = np.concatenate([images, np.rot90(images, 1, (1, 2))])
    logits = jax.jit(model.init_with_output)(KEY, turned)[0].logits
    assert np.abs(logits[0] - logits[1]).max() > 1e-2
    assert_close(logits[2:], logits[:2], 1e-4)


@pytest.mark.parametrize("name", ["rescaps", "capsnet"])
def test_shared_transforms_do_not_grow_with_the_image(name):
    def weights(side, shared):
        options = TINY_MODELS[name] | {"decoder": "none", "shared_transforms": shared}
        return count_weights(name, (side, side, 1), **options)

    assert weights(20, True) == weights(30, True) < weights(20, False) < weights(30, False)


def test_aligned_pooling_follows_its_equations():
    layer = AlignedPooling(3)
    poses = normal(0, 2, 2, 2, 5, 2)
    children = capsjax.Capsules(poses / oracle.norm(poses), jax.nn.sigmoid(normal(1, 2, 2, 2, 5)))

    def plain(variables, children):
        params, a = variables["params"], children.activations.reshape(2, 4, 5)
        p = children.poses.reshape(2, 4, 5, 2) @ np.array([1, 1j])
        mean = (p * a).sum(1, keepdims=True)
        seen = np.array([-1 - 1j, -1 + 1j, 1 - 1j, 1 + 1j])[:, None] * abs(mean) / mean
        hidden = jnp.concatenate([seen.real, seen.imag], -1) @ params["kernel"]
        votes = p[..., None] * jnp.exp(
            1j * jnp.einsum("bch,thj->bctj", hidden, params["transforms"])
        )
        votes = jnp.stack([votes.real, votes.imag], -1).reshape(2, 1, 20, 3, 2)
        layer = oracle.Layer(votes, a.reshape(2, 1, 20), None, 1)
        return tuple(x[:, None] for x in oracle.group(layer, params["alpha"], params["beta"])[:2])

    arguments = random_variables(layer, children), children
    ours = with_gradients(lambda *given: layer.apply(*given)[:2], *arguments)
    assert_close(ours, with_gradients(plain, *arguments), 1e-4)


def test_large_images_leave_few_capsules():
    shapes = jax.eval_shape(tiny(largest_map=32).init, KEY, jnp.zeros((1, 180, 240, 1)))
    assert shapes["params"]["classes"]["transforms"].shape[-1] == 12 * 15 * 2


def test_the_label_picks_the_capsule_in_training_and_the_length_otherwise():
    lengths = jnp.array([[0.2, 0.9, 0.1]])
    classes = capsjax.Capsules(lengths[..., None] * jnp.array([1, 0]), lengths)
    assert_close(select_capsule(classes, jnp.array([0]), masked=False), [[0.2, 0]])
    assert_close(select_capsule(classes, None, masked=False), [[0.9, 0]])
    assert_close(select_capsule(classes, None, masked=True), [[0, 0, 0.9, 0, 0, 0]])


@pytest.mark.slow
@pytest.mark.parametrize("train", [False, True])
def test_labels_reach_the_decoder_in_training_only(train):
    model, images = tiny(), normal(0, 2, 6, 6, 1)

    @jax.jit
    def decode(labels):
        return model.init_with_output(KEY, images, labels, train=train)[0].reconstruction

    assert np.array_equal(decode(jnp.array([0, 0])), decode(jnp.array([1, 1]))) != train


@pytest.mark.slow
def test_every_layer_can_be_routed():
    model = tiny(routed_layers="all", decoder="none")
    output, variables = jax.jit(model.init_with_output)(KEY, normal(0, 2, 6, 6, 1))
    assert all("transforms" in variables["params"][f"cell1_layer{n}"] for n in (1, 2, 3))
    assert output.reconstruction is None
    assert (output.scores > 1e-4).all()


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_twelve_routed_layers_start_neither_chaotic_nor_deaf():
    options = {"stem_channels": 32, "types": 16, "rule": "dynamic", "decoder": "none"}
    model = capsjax.create_model("rescaps", routed_layers="all", **options)

    def poses(images):
        return model.init_with_output(KEY, images)[0].poses

    images = normal(0, 2, 16, 16, 3)
    nudged = images + 1e-3 * normal(1, *images.shape)
    before, after = jax.jit(poses)(jnp.concatenate([images, nudged])).reshape(2, -1)
    growth = jnp.linalg.norm(after - before) / jnp.linalg.norm(before) / 1e-3
    assert 0.1 < growth < 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 3}, "Unknown option 'width'"),
        ({"decoder": "full"}, "reduced, masked, conv, none"),
        ({"strides": (2, 2)}, "one entry for each cell"),
        ({"last_dim": 3}, "last_dim must divide"),
        ({"stem_channels": 6}, "multiple of the first dim"),
        ({"whitening": True, "dims": (3,), "last_dim": 3, "stem_channels": 3}, "stem's 8 channels"),
        ({"inner_votes": "typed"}, "3d, windowed"),
        ({"routed_layers": "all", "inner_votes": "windowed", "rule": "optim"}, "inner_votes=3d"),
        (
            {"shared_transforms": True, "class_cells": 2, "dims": (4, 4), "strides": (2, 2)},
            "needs class_cells=1",
        ),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(capsjax.InputError, match=message):
        jax.eval_shape(tiny(**options).init, KEY, jnp.zeros((1, 8, 8, 1)))
