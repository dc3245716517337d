"""Whitening, steered and routed convolutions, and the decoder that draws two objects."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import capsjax
from capsjax import analysis
from capsjax.layers.common import identity
from capsjax.layers.conv import Conv
from capsjax.layers.decoder import ApartDecoder, Decoder
from capsjax.layers.routed_conv import RoutedConvSquash
from capsjax.layers.steered import SteeredConv
from capsjax.layers.whitening import Whitening
from capsjax.ops.maps import global_max_pool

import oracle
from helpers import assert_close, easy_images, normal, plan_of, tiny_config, with_gradients

KEY = jax.random.key(0)


def smooth(seed, *shape):
    return ndimage.uniform_filter(normal(seed, *shape, scale=10), 2, axes=range(1, len(shape)))


@pytest.mark.parametrize("shape", [(8, 12, 12, 3), (8, 6, 6, 6, 1)])
def test_whitening_is_fitted_to_the_first_batch_and_then_stays(shape):
    layer, first, later = Whitening(), smooth(0, *shape), 5 * smooth(1, *shape)
    train = jax.jit(lambda variables, x: layer.apply(variables, x, True, mutable=True))
    whitened, fitted = train(layer.init(KEY, first, True), first)
    rows, negatives = np.split(np.reshape(whitened, (-1, whitened.shape[-1])), 2, 1)
    assert_close(rows.T @ rows / len(rows), np.eye(2 ** (len(shape) - 2) * shape[-1]), 1e-2)
    assert_close(negatives, -rows)
    assert_close(train(fitted, later)[1], fitted, 0)
    assert_close(layer.apply(fitted, first, False), whitened)


def test_whitening_is_the_same_however_the_batch_is_shared_out():
    images, variables = smooth(0, 4, 8, 8, 2), Whitening().init(KEY, np.zeros((1, 8, 8, 2)), False)

    def fit(x, axis_name=None):
        return Whitening(axis_name).apply(variables, x, True, mutable=True)[0]

    shared = jax.vmap(lambda x: fit(x, "devices"), axis_name="devices")(
        images.reshape(2, 2, 8, 8, 2)
    )
    assert_close(shared.reshape(4, 8, 8, -1), fit(images), 1e-3)


def test_whitening_a_blank_batch_stays_finite():
    blank = np.zeros((2, 4, 4, 3), np.float32)
    _, fitted = Whitening().apply(Whitening().init(KEY, blank, False), blank, True, mutable=True)
    assert abs(Whitening().apply(fitted, blank + 1, False)).max() < 200


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 3), (3, 5), (5, 3)])
def test_a_convolution_that_starts_as_the_identity_copies_its_first_channels(inputs, outputs):
    x, copied = normal(0, 2, 4, 4, inputs), min(inputs, outputs)
    y, _ = Conv(outputs, kernel_init=identity).init_with_output(KEY, x)
    assert_close(y[..., :copied], x[..., :copied])
    assert (y.std((0, 1, 2)) > 0.1).all()


def test_a_steered_convolution_turns_its_kernel_by_each_capsules_angle():
    layer, x = SteeredConv(3), normal(0, 2, 4, 5, 2)
    angles, activations = 3 * normal(1, 2, 4, 5, 2), np.abs(normal(2, 2, 4, 5, 2))
    poses = np.stack([np.cos(angles), np.sin(angles)], -1)
    offsets = list(itertools.product(range(-2, 3), repeat=2))

    def profile(ring, has_a_centre):
        radii = np.hypot(*np.transpose(offsets))
        values = (
            np.exp(-((radii - ring) ** 2) / 0.72) * (radii < 2.5) * (has_a_centre | (radii > 0))
        )
        return values / np.linalg.norm(values)

    def plain(variables, x, activations):
        w, y, types = variables["params"], 0, np.arange(3) % 2
        gate, padded = (
            jnp.minimum(activations, 1)[..., types],
            jnp.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)]),
        )
        for n, (down, right) in enumerate(offsets):
            there = padded[:, 2 + down : 6 + down, 2 + right : 7 + right]
            y += sum(profile(r, True)[n] * there @ w["round"][r] for r in range(3))
            for m, r in itertools.product((1, 2), (1, 2)):
                phase = m * (np.arctan2(right, down) - angles[..., types])
                even, odd = (there @ w[f"harmonic{m}"][k] for k in (r - 1, r + 1))
                y += gate * profile(r, False)[n] * (np.cos(phase) * even + np.sin(phase) * odd)
        return y

    def ours(variables, x, activations):
        return layer.apply(variables, x, capsjax.Capsules(poses, activations))

    arguments = layer.init(KEY, x, capsjax.Capsules(poses, activations)), x, activations
    assert_close(with_gradients(ours, *arguments), with_gradients(plain, *arguments), 1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_one_pass_of_a_routed_convolution_is_the_unrouted_layer(stride):
    children = oracle.squash(normal(0, 2, 5, 5, 3, 2))
    plain = capsjax.ConvSquash(2, 4, stride=stride)
    kernel = plain.init(KEY, children)["params"]["conv"]["kernel"]

    def routed(passes):
        layer = RoutedConvSquash(2, 4, "dynamic", passes, stride=stride)
        return lambda kernel, x: layer.apply({"params": {"kernel": kernel}}, x).poses

    def unrouted(kernel, x):
        return plain.apply({"params": {"conv": {"kernel": kernel}}}, x).poses

    expected = with_gradients(unrouted, kernel, children)
    assert_close(with_gradients(routed(1), kernel, children), expected, 1e-4)
    assert abs(jax.jit(routed(3))(kernel, children) - expected[0]).max() > 0.01


def test_two_poses_are_drawn_alone_and_overlaid():
    poses = normal(0, 4, 3) * np.float32([[1, 0, 1, 0], [1, 0, 0, 0], [0, 0, 1, 0]])[..., None]
    layer, codes = ApartDecoder((5, 5, 1), (8,), classes=4), poses.reshape(3, 12)
    (both, *alone), variables = layer.init_with_output(KEY, codes)
    one = Decoder((5, 5, 1), (8,)).apply({"params": variables["params"]["one"]}, codes[1:])
    assert_close(np.stack(alone), one)
    assert_close(both, one[0] + one[1] - one[0] * one[1])


def test_global_max_pooling_by_values_and_gradients():
    x = normal(0, 2, 3, 4, 5)
    assert_close(with_gradients(global_max_pool, x), with_gradients(lambda x: x.max((1, 2)), x))


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_the_class_capsules_beside_a_convolution_path_are_trained_too():
    images, labels = easy_images(60)
    trainer = plan_of(
        tiny_config("", "group_caps", model__features=(4, 4)), (images, labels)
    ).trainer
    before = trainer.initial_state()
    step = jax.vmap(trainer.step, (None, 0, 0), axis_name=trainer.model.axis_name)
    after, _ = jax.jit(step)(before, images[None, :8], labels[None, :8])
    assert set(after.variables) == {"params", "batch_stats"}
    for layer in ("class_capsules", "classes"):
        old, new = (x.variables["params"][layer]["kernel"] for x in (before, after))
        assert abs(new - old).max() > 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_a_whitened_model_that_routes_everywhere_learns_and_is_stored_whole(npz, tmp_path):
    options = {"whitening": True, "identity_init": True, "shared_transforms": True}
    options |= {"routed_layers": "all", "inner_votes": "windowed", "rule": "sharp"}
    config = tiny_config(npz, steps=60, **{f"model__{key}": x for key, x in options.items()})
    assert capsjax.train_and_evaluate(config, tmp_path / "run")["test_accuracy"] == 1
    model, (images, labels) = capsjax.load(tmp_path / "run"), easy_images(13, seed=1)
    capsjax.export(model, tmp_path / "model.safetensors", half=True)
    assert (capsjax.load(tmp_path / "model.safetensors").predict(images).argmax(1) == labels).all()
    health = analysis.capsule_health(model, images)
    assert 0.9 < health["cell1_layer2"]["entropy"] <= 1
