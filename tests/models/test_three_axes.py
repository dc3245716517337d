"""The layers and the classifiers on volumes, against the same equations as on images."""

import functools
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import test_conv

import capsjax
from capsjax.models.registry import get_model_class
from capsjax.ops import maps
from capsjax.ops.conv import convolve, convolve_transposed
from capsjax.ops.forms import ARRAY_FORMS
from capsjax.ops.windows import Window
from capsjax.settings.keys import Augment
from capsjax.training.augment import augment, move

import oracle
from comparisons import compare_conv, compare_transposed, compare_windowed, compare_with_coordinates
from helpers import FOR_IMAGES, TINY_MODELS, VECTOR_RULES, assert_close, normal, with_gradients

KEY = jax.random.key(0)
FORMS = [{"routing": form, "tile_size": 200} for form in ARRAY_FORMS]
HAS_KERNELS = jax.default_backend() == "cpu" and shutil.which("c++")
FUSED = [{"routing": "fused"}] if HAS_KERNELS else []


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("rule", [x if x == "dynamic3d" else slow(x) for x in VECTOR_RULES])
def test_convolutional_votes(rule):
    stride = 2 if rule in ("optim", "dynamic3d") else 1
    compare_conv((2, 3, 2, 4, 3, 2), 3, 4, FORMS, rule=rule, stride=stride)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["dynamic", "dynamic3d", "em"])
def test_convolutional_votes_by_kernels(rule):
    compare_conv((2, 5, 2, 3, 3, 2), 3, 4, [*FUSED, {"backend": "gpu"}], rule=rule, leaky=True)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["em", "dynamic3d", "group"])
def test_windowed_votes(rule):
    dim, forms = (2, FORMS[:1]) if rule == "group" else (4, [FORMS[0], *FUSED])
    geometry = {"kernel_size": 2, "padding": "VALID", "matrices": rule == "em"}
    compare_windowed((2, 3, 2, 4, 2, dim), 3, dim, forms, rule=rule, **geometry)


@pytest.mark.slow
def test_transposed_votes_and_coordinates():
    compare_transposed((2, 2, 1, 3, 3, 2), 2, 4, [FORMS[0], *FUSED], kernel_size=4, stride=2)
    compare_with_coordinates([FORMS[0], *FUSED], sides=(2, 1, 3))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_convolution_by_planes_is_the_literal_one(seed):
    random = np.random.default_rng(seed)
    size, stride = random.integers(1, [[5] * 3, [4] * 3]).tolist()
    window = Window(size, stride, ["SAME", "VALID", [(2, 0), 1, (0, 1)], "SAME"][seed], axes=3)
    arguments = normal(0, 2, *random.integers(size, 8), 3), normal(1, *size, 3, 5)
    expected = with_gradients(
        functools.partial(test_conv.lax_convolution, window=window), *arguments
    )
    with capsjax.use_forms(conv="fused" if HAS_KERNELS and not seed else "auto"):
        actual = with_gradients(functools.partial(convolve, window=window), *arguments)
    assert_close(actual, expected, 2e-5)


def test_a_transposed_convolution():
    size, stride = (4, 1, 3), (2, 3, 1)
    arguments = normal(0, 2, 3, 2, 4, 3), normal(1, *size, 3, 5)
    window = Window(size, stride, axes=3)
    assert_close(
        with_gradients(lambda x, w: convolve_transposed(x, w, window), *arguments),
        with_gradients(lambda x, w: jax.lax.conv_transpose(x, w, stride, "SAME"), *arguments),
    )


@pytest.mark.parametrize(("backend", "axes"), [("cpu", "[b, 0, 1, f]"), ("gpu", "[b, 0, 1, 2, f]")])
def test_only_an_accelerator_gets_a_3d_convolution(backend, axes):
    compiled = jax.jit(functools.partial(convolve, window=Window(axes=3)))
    with capsjax.use_forms(conv="lax", backend=backend):
        assert axes in compiled.lower(normal(0, 1, 4, 4, 4, 2), normal(1, 3, 3, 3, 2, 2)).as_text()


def test_maps():
    x = normal(0, 2, 5, 4, 7, 3)
    assert_close(maps.resize(x, 3, 9, 7), jax.image.resize(x, (2, 3, 9, 7, 3), "linear"))
    padded = np.pad(x, [(0, 0), (0, 1), (0, 0), (0, 1), (0, 0)], "edge")
    assert_close(maps.max_pool(x, (2, 2, 2)), nn.max_pool(padded, (2, 2, 2), (2, 2, 2)))
    assert_close(maps.enlarge(x, (2, 1, 3)), x.repeat(2, 1).repeat(3, 3), 0)


def test_pooling_sends_each_gradient_to_one_place_even_among_equals():
    gradient = jax.grad(lambda x: maps.max_pool(x, (2, 2, 2)).sum())(jnp.zeros((1, 4, 2, 2, 1)))
    assert sorted(gradient.ravel().tolist()) == [0] * 14 + [1] * 2


def test_the_one_pass_layer_is_a_convolution_and_a_squash():
    layer, children = capsjax.ConvSquash(3, 4, stride=2), normal(0, 2, 3, 5, 4, 2, 2)
    parents, variables = jax.jit(layer.init_with_output)(KEY, children)
    channels, kernel = children.swapaxes(-1, -2), variables["params"]["conv"]["kernel"]
    sums = test_conv.lax_convolution(channels.reshape(2, 3, 5, 4, 4), kernel, Window(3, 2, axes=3))
    assert_close(parents.poses, oracle.squash(sums.reshape(2, 2, 3, 2, 4, 3).mT))


def test_fast_capsnet_has_its_published_weights():
    model = capsjax.create_model("fast_capsnet", num_classes=2)
    with capsjax.use_forms(conv="lax"):
        variables = jax.eval_shape(model.init, KEY, jnp.zeros((1, 32, 32, 32, 1)))
    sizes = {
        name: sum(x.size for x in jax.tree.leaves(y)) for name, y in variables["params"].items()
    }
    assert (sizes["stem"], sizes["primary"], sizes["classes"]) == (186_880, 47_776_000, 4_194_304)
    assert sum(sizes.values()) == 52_176_657


@pytest.mark.parametrize("name", FOR_IMAGES)
@pytest.mark.usefixtures("plain_convolutions")
def test_a_model_takes_volumes_of_any_size_if_it_says_so(name):
    model = capsjax.create_model(name, 3, **TINY_MODELS[name])
    for shape in [(1, 1, 1, 1), (5, 33, 18, 2)]:
        run = functools.partial(jax.eval_shape, model.init_with_output, KEY, jnp.zeros((2, *shape)))
        if not get_model_class(name).takes_volumes:
            with pytest.raises(capsjax.InputError, match="Images must be"):
                run()
            continue
        output, _ = run()
        assert output.scores.shape == (
            (2, *shape[:3], 3) if "structures" in model.tasks else (2, 3)
        )
        assert output.reconstruction is None or output.reconstruction.shape == (2, *shape)


def test_a_volume_is_mirrored_from_left_to_right_and_turned_within_its_planes():
    volume = np.random.default_rng(0).uniform(size=(3, 9, 9, 2)).astype(np.float32)
    keys = jax.random.split(KEY, 8)

    def changed(function, **settings):
        each = jax.vmap(functools.partial(function, settings=Augment(**settings)), (0, None))
        return np.asarray(jax.jit(each)(keys, volume))

    outcomes = {x.tobytes() for x in changed(move, flip=True)}
    assert outcomes == {volume.tobytes(), volume[:, :, ::-1].tobytes()}
    turned = changed(move, rotation=90)
    assert_close(turned[:, :, 4, 4], np.broadcast_to(volume[:, 4, 4], (8, 3, 2)))
    assert abs(turned - volume).max() > 0.3
    is_cut = (changed(augment, cutout=0.5) != volume).any(-1)
    assert is_cut.any((1, 2, 3)).all() and is_cut.sum((1, 2, 3)).max() <= 2 * 5 * 5
