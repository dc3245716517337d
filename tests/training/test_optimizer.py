"""Which weights get which optimiser, rate and decay; and that the shipped optimiser learns."""

import jax
import numpy as np
import optax
import pytest

import capsjax
from capsjax.settings.keys import Optimizer
from capsjax.training.muon import scale_by_muon
from capsjax.training.optimizer import make_optimizer

from helpers import assert_close, normal, read_rows, tiny_config

SHAPES = {
    "conv": {"kernel": (3, 3, 4, 6), "bias": (6,)},
    "dense": {"kernel": (5, 4)},
    "routed": {"transforms": (2, 3, 4, 5), "router": (2, 3), "beta_u": (3,)},
    "norm": {"scale": (6,)},
}


def like_the_weights(seed):
    return {x: {y: normal(seed, *shape) for y, shape in SHAPES[x].items()} for x in SHAPES}


def last_update(*gradients, **settings):
    optimizer, weights = make_optimizer(Optimizer(**settings), 10**9), like_the_weights(0)
    state = optimizer.init(weights)
    for gradient in gradients:
        update, state = jax.jit(optimizer.update)(gradient, state, weights)
    return update


@pytest.mark.parametrize(("name", "conv_factor"), [("adam", 1), ("muon", 25)])
def test_weight_decay_spares_scales_and_biases(name, conv_factor):
    weights = like_the_weights(0)
    zeros = jax.tree.map(np.zeros_like, weights)
    update = last_update(zeros, name=name, learning_rate=0.1, weight_decay=0.5)
    shrinks = {
        "conv": {"kernel": 0.05 * conv_factor, "bias": 0},
        "dense": {"kernel": 0.05},
        "routed": {"transforms": 0.05, "router": 0.05, "beta_u": 0},
        "norm": {"scale": 0},
    }
    assert_close(update, jax.tree.map(lambda x, share: -share * x, weights, shrinks))


def test_muon_takes_only_the_convolution_kernels_and_evens_out_their_updates():
    gradients = like_the_weights(1)
    gradients["conv"]["kernel"] *= np.float32([1, 1, 3, 3, 10, 10])
    update = last_update(gradients, name="muon", learning_rate=0.1, bias_rate_factor=5)
    kernel = update["conv"].pop("kernel").reshape(36, 6) / (0.1 * 25)
    assert (kernel * gradients["conv"].pop("kernel").reshape(36, 6)).sum() < 0
    assert_close(np.linalg.svd(kernel, compute_uv=False), np.ones(6), 0.35)
    # Adam's first step is the sign of the gradient.
    rates = {
        "conv": {"bias": 0.5},
        "dense": {"kernel": 0.1},
        "routed": {"transforms": 0.1, "router": 0.1, "beta_u": 0.5},
        "norm": {"scale": 0.5},
    }
    assert_close(update, jax.tree.map(lambda x, rate: -rate * np.sign(x), gradients, rates), 1e-4)


@pytest.mark.parametrize(
    ("backend", "steps", "momentum"), [("cpu", 5, 0.9), ("gpu", 3, 0.6), ("gpu", 1, 0.0)]
)
def test_muon_in_batches_has_the_updates_and_the_state_of_optax(backend, steps, momentum):
    # Alike, taller, wider, wider and alike once turned, and square.
    shapes = [(3, 3, 4, 6), (3, 3, 4, 6), (3, 3, 7, 6), (1, 1, 2, 9), (1, 2, 3, 36), (1, 1, 5, 5)]
    shapes += [(3, 3, 230, 2), (3, 3, 240, 2), (1, 1, 2, 2100)]  # Too long to count as small.
    matrices = [optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)] * len(shapes)
    plain = optax.contrib.scale_by_muon(
        ns_steps=steps, beta=momentum, weight_dimension_numbers=matrices
    )
    gradients = [
        [normal(9 * step + n, *x, scale=3.0**-n) for n, x in enumerate(shapes)] for step in range(3)
    ]
    gradients[0][1] *= 0

    def history(optimizer):
        state, update, found = optimizer.init(gradients[0]), jax.jit(optimizer.update), {}
        for step, gradient in enumerate(gradients):
            direction, state = update(gradient, state)
            found[step] = direction, state._asdict()
        return found

    with capsjax.use_forms(backend=backend):
        assert_close(history(scale_by_muon(steps, momentum)), history(plain), 1e-4)


def test_clipping_scales_the_whole_gradient_and_only_a_large_one():
    def with_norm(norm, seed):
        tree = like_the_weights(seed)
        now = np.sqrt(sum(np.square(x).sum() for x in jax.tree.leaves(tree)))
        return jax.tree.map(lambda x: x * norm / now, tree)

    small, large = with_norm(0.5, seed=1), with_norm(100, seed=2)
    clipped = last_update(large, small, clip_norm=2, learning_rate=1)
    assert_close(clipped, last_update(with_norm(2, seed=2), small, learning_rate=1))
    unclipped = last_update(large, small, learning_rate=1)
    assert np.abs(clipped["dense"]["kernel"] - unclipped["dense"]["kernel"]).max() > 0.1


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_muon_learns_by_itself(npz, tmp_path):
    """Adam's rate is a millionth of Muon's, so only the convolution kernels move."""
    rates = {"optimizer__learning_rate": 5e-8, "optimizer__muon_rate_factor": 1e6}
    config = tiny_config(npz, steps=100, optimizer__name="muon", **rates)
    assert capsjax.train_and_evaluate(config, tmp_path)["test_accuracy"] == 1
    losses = [row["loss"] for row in read_rows(tmp_path)]
    assert np.mean(losses[-10:]) < losses[0] / 2
