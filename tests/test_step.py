"""What the compiled training step holds, and what it leaves out."""

import re

import chex
import jax
import numpy as np
import pytest

from capsjax import devices
from capsjax.layers.whitening import Whitening, whitening_variables

from helpers import assert_close, easy_images, plan_of, tiny_config

pytestmark = pytest.mark.usefixtures("plain_convolutions")


def primitives_of_a_step(plan):
    whole, own = plan.feed.shapes()
    traced = jax.make_jaxpr(plan.feed.step)(plan.trainer.state_shapes, *whole, own=own)
    return set(re.findall(r"= (\w+)", str(traced)))


def test_a_step_neither_fits_the_whitening_nor_asks_whether_to():
    config = tiny_config("", model__whitening=True, remat=True)
    found = primitives_of_a_step(plan_of(config, easy_images(60)))
    assert "conv_general_dilated" in found
    assert not found & {"eigh", "cond"}


def test_a_run_starts_with_the_whitening_of_its_first_batch():
    changes = {"optimizer__averaging": 0.9, "accumulation": 2, "augment__shift": 0.2}
    plan = plan_of(tiny_config("", model__whitening=True, **changes), easy_images(60))
    trainer, train, state = plan.trainer, plan.splits["train"], plan.first_state()
    first = np.asarray(trainer.shuffle(0))[0]
    images = trainer.preprocessing.to_unit_range(train.images[first])
    images, _ = devices.OnAll(trainer.augmented)(0, images, None)
    part = trainer.preprocessing.standardize(np.asarray(images)[::2])
    _, expected = Whitening().apply(
        Whitening().init(jax.random.key(0), part, False), part, True, mutable=True
    )
    for variables in (state.variables, state.optimizer.variables):
        assert_close(variables["batch_stats"]["stem"], expected["batch_stats"], 1e-4)

    # A layer that is fitted already, as a parent model's is, is left alone.
    other = 255 - train.images[first], train.labels[first]
    again = devices.OnAll(trainer.whitening_for)(state, own=other)
    chex.assert_trees_all_equal(again, whitening_variables(state.variables))
