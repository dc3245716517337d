import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.models.contract import Output
from capsjax.ops.losses import reconstruction_loss
from capsjax.settings.keys import Loss
from capsjax.tasks.losses import objective
from capsjax.tasks.multi_label import MultiLabel
from capsjax.tasks.one_label import OneLabel
from capsjax.tasks.structures import Structures
from capsjax.tasks.task import Stage

from helpers import assert_close, numbered


def test_margin_loss_has_its_squares():
    lengths = [[0.8, 0.3, 0.05], [0.05, 0.95, 0.1]]
    assert_close(capsjax.margin_loss(lengths, [0, 1]), [0.03, 0])


@pytest.mark.parametrize(("value", "loss"), [(0.0, 0.81), (1.0, 3.645)])
def test_margin_loss_of_constant_lengths(value, loss):
    assert_close(capsjax.margin_loss(np.full((1, 10), value), [3]), [loss])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_outside_the_classes_does_not_pass_silently(label):
    assert np.isnan(capsjax.margin_loss([0.5, 0.5, 0.5], label))


@pytest.mark.parametrize("batch", [1, 5])
def test_reconstruction_is_summed_over_each_image(batch):
    ones = jnp.ones((batch, 28, 28, 1))
    assert_close(0.0005 * reconstruction_loss(ones, 0 * ones), [0.392] * batch)


@pytest.mark.parametrize(
    ("name", "hard", "expected"),
    [
        ("margin", False, 0.03),
        ("margin", True, 0.15**2 + 0.8 * 0.25**2),
        ("spread", False, 0.05**2),  # Halfway, the margin is 0.55.
        ("cross_entropy", False, np.log(np.exp([8, 3, 0.5]).sum()) - 8),
    ],
)
def test_the_objective_adds_the_decoders_mean_error(name, hard, expected):
    task, settings = OneLabel(numbered(3)), Loss(name=name)
    images = jnp.ones((1, 4, 6, 3))
    output = Output(jnp.array([[0.8, 0.3, 0.05]]), None, images / 2)
    loss = objective(
        task, settings, output, images, jnp.array([0]), Stage(hard, 0.5), jnp.array([3, 1, 1])
    )
    assert_close(loss, [3 * expected + 0.4 * 0.25])


def test_several_labels_and_masks_weigh_what_is_present():
    start, scores = Stage(False, 0), jnp.array([[0.8, 0.3, 0.7]])
    present, images = jnp.array([[True, False, True]]), jnp.ones((1, 1, 3, 1))
    loss = objective(
        MultiLabel(numbered(3)),
        Loss(),
        Output(scores),
        images,
        present,
        start,
        jnp.array([2, 5, 1]),
    )
    assert_close(loss, [2 * 0.01 + 0.02 + 0.04])
    task, mask = Structures(numbered(2)), present[:, None].astype(np.uint8)
    output = task.completed(Output(scores[:, None], None, 0 * images), images)
    loss = objective(
        task, Loss(name="cross_entropy"), output, images, mask, start, jnp.array([1, 2])
    )
    # One score for each pixel gets the binary cross-entropy of 10 · (score − 0.5).
    assert_close(loss, [np.log1p(np.exp([-3, -2, -2])) @ [2, 1, 2] / 3 + 0.4 * 2 / 3])
