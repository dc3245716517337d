"""What the compiled training step holds, and what it leaves out."""

import functools
import re

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

import capsjax
from capsjax import devices
from capsjax.layers.norm import batch_norm
from capsjax.layers.whitening import Whitening, whitening_variables
from capsjax.ops.maps import max_pool
from capsjax.training.spread import spread_of

from helpers import assert_close, easy_images, normal, plan_of, tiny_config, with_gradients

pytestmark = pytest.mark.usefixtures("plain_convolutions")


def primitives_of_a_step(plan):
    whole, own = plan.feed.shapes()
    traced = jax.make_jaxpr(plan.feed.step)(plan.trainer.state_shapes, *whole, own=own)
    return set(re.findall(r"= (\w+)", str(traced)))


def test_a_step_has_no_eigendecomposition_no_branch_and_no_gathered_batch():
    config = tiny_config("", model__whitening=True, remat=True, augment__mixup=1)
    found = primitives_of_a_step(plan_of(config, easy_images(60)))
    assert "conv_general_dilated" in found
    assert not found & {"eigh", "cond", "all_gather"}


def test_a_run_starts_with_the_whitening_of_its_first_batch():
    changes = {"optimizer__averaging": 0.9, "accumulation": 2, "augment__shift": 0.2}
    plan = plan_of(tiny_config("", model__whitening=True, **changes), easy_images(60))
    trainer, train, state = plan.trainer, plan.dataset.splits["train"], plan.first_state()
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


def on_devices(function, x, count):
    mapped = jax.vmap(function, axis_name=devices.AXIS)
    return np.asarray(jax.jit(mapped)(x.reshape(count, -1, *x.shape[1:])))


@pytest.mark.parametrize("count", [1, 2, 8])
def test_the_spread_of_a_classifier_is_that_of_the_whole_batch(count):
    scores = normal(0, 8, 10)
    assert_close(on_devices(spread_of, scores, count), np.full(count, np.ptp(scores, 0).max()))


def test_one_pixel_that_has_moved_on_one_device_is_no_collapse_and_rounding_is():
    masks = np.zeros((4, 300, 301), bool)
    masks[:, 20:200, 30:100] = masks[:3, 250, 300] = masks[3, 250, 299] = True
    scores = np.float32(np.stack([masks, ~masks], -1))
    noise = normal(0, *scores.shape, scale=1e-5)
    assert_close(on_devices(spread_of, scores + noise, 4), np.ones(4), 1e-3)
    assert on_devices(spread_of, scores[:1] + noise, 4).max() < 1e-3


def test_devices_exchange_a_few_numbers_however_many_scores_they_have():
    scores = jax.ShapeDtypeStruct((1, 128, 128, 128, 14), np.float32)
    steps = jax.make_jaxpr(spread_of, axis_env=[(devices.AXIS, 8)])(scores).eqns
    exchanges = [x for x in steps if devices.AXIS in str(x.params)]
    assert 0 < sum(x.aval.size for step in exchanges for x in step.outvars) < 2500


@pytest.mark.parametrize("count", [1, 2, 8])
def test_a_batch_rolls_by_one_across_devices(count):
    x = normal(0, 8, 3)
    assert_close(on_devices(devices.rolled, x, count).reshape(8, 3), np.roll(x, 1, 0), 0)


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return batch_norm(x, True, devices.AXIS)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 4, 5, 6), "float32"), ((2, 4, 6), "float16")])
def test_an_accelerators_batch_norm_is_that_of_flax(shape, dtype):
    x = (300 * normal(0, *shape) + 200).astype(dtype)

    def found_on(backend):
        def apply(params, x):
            variables = first | {"params": params}
            normalise = functools.partial(Normed().apply, variables, mutable="batch_stats")
            y, changed = jax.vmap(normalise, axis_name=devices.AXIS)(x)
            assert y.dtype == dtype
            return y.astype(np.float32), changed

        with capsjax.use_forms(backend=backend):
            first = Normed().init(jax.random.key(0), x[0])
            params = {"norm": {"scale": normal(1, 6), "bias": normal(2, 6)}}
            forward = jax.jit(lambda *xs: jax.jvp(apply, xs, xs))(params, x)
            return first, with_gradients(apply, params, x), forward

    assert_close(found_on("gpu"), found_on("cpu"), 1e-4 if dtype == "float32" else 2e-3)


@pytest.mark.parametrize(("sides", "sizes"), [((4, 6), (2, 2)), ((5, 3, 7), (2, 1, 3))])
def test_an_accelerator_pools_alike_also_where_values_tie(sides, sizes):
    x = normal(0, 3, *sides, 4).round()
    plain = with_gradients(lambda x: max_pool(x, sizes), x)
    with capsjax.use_forms(backend="gpu"):
        assert_close(with_gradients(lambda x: max_pool(x, sizes), x), plain)
        assert_close(max_pool(x, sizes), plain[0], 0)
