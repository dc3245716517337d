"""Training in float16, with a scaled loss."""

import json
import shutil
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax import devices
from capsjax.settings.parsing import parse
from capsjax.training import loss_scale
from capsjax.training.watchdog import Watchdog

from helpers import (
    all_finite,
    easy_images,
    newest_variables,
    plan_of,
    stop_after,
    tiny_config,
)

pytestmark = pytest.mark.usefixtures("plain_convolutions")


def stepper(**changes):
    """The first state, and a function that makes a step on one batch."""
    images, labels = easy_images(60)
    plan = plan_of(tiny_config("", "resnet", optimizer__warmup=0, **changes), (images, labels))
    step = devices.OnAll(plan.trainer.step)
    return plan.first_state(), lambda state: step(state, own=(images[:8], labels[:8]))[0]


@pytest.fixture(scope="module")
def in_float16():
    # Gradients this small would be zero in float16, were they not scaled.
    changes = {"loss__class_weights": (1e-6,) * 3, "accumulation": 2, "optimizer__averaging": 0.5}
    with capsjax.use_forms(conv="lax"):
        return stepper(dtype="float16", **changes), stepper(**changes)


def test_the_scale_keeps_small_gradients_and_leaves_no_trace_in_them(in_float16):
    def gradient(state, step):
        adam = step(state).optimizer.optimizer.inner_states["weights"].inner_state[0]
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(adam.mu)])

    (state, step), plain = in_float16
    exact = gradient(*plain)
    scaled, unscaled = (
        np.linalg.norm(gradient(state._replace(scale_exponent=jnp.float32(x)), step) - exact)
        for x in (24, 0)
    )
    assert scaled < 0.05 * np.linalg.norm(exact) < unscaled


def test_an_overflow_skips_the_update_and_halves_the_scale():
    state, step = stepper(dtype="float16", optimizer__name="muon")
    after = step(state._replace(scale_exponent=jnp.float32(23.5)))
    assert (after.step, after.scale_exponent) == (1, 22)
    chex.assert_trees_all_equal(after.variables["params"], state.variables["params"])
    chex.assert_trees_all_equal(after.optimizer, state.optimizer)
    assert all_finite(after)


@pytest.mark.parametrize(
    ("gradient", "exponent", "expected"),
    [
        (1.0, 3 + 255 / 256, (False, 4)),
        (1.0, 24, (False, 24)),
        (np.nan, 1.5, (True, 0)),
        (-np.inf, 0, (False, 1 / 256)),
    ],
)
def test_the_scale_grows_back_and_hides_no_divergence(gradient, exponent, expected):
    gradients = {"one": jnp.ones(2), "other": jnp.array([0, gradient])}
    assert loss_scale.judge(gradients, jnp.float32(exponent)) == expected


def test_divergence_in_float16_names_a_wider_type():
    with pytest.raises(capsjax.TrainingError, match="dtype=float32"):
        Watchdog(parse({"dtype": "float16"})).check_step(1, np.inf, 1)


def test_a_t4_trains_in_float16_and_predicts_in_it_only_if_told_to(monkeypatch):
    monkeypatch.setattr(
        jax, "local_devices", lambda: [types.SimpleNamespace(compute_capability="7.5")]
    )
    with capsjax.use_forms(backend="gpu"):
        auto, told = (
            plan_of(tiny_config("", dtype=x), easy_images(60)) for x in ("auto", "float16")
        )
        assert auto.trainer.model.dtype == told.description.build_model().dtype == "float16"
        assert auto.description.build_model().dtype == "float32"


@pytest.mark.slow
def test_a_run_resumes_with_its_scale_and_from_or_in_another_type(npz, tmp_path):
    def config(dtype):
        return tiny_config(npz, "shallow_cnn", steps=16, checkpoint_every_steps=4, dtype=dtype)

    def exponent(run, step):
        record = run / "checkpoints" / str(step) / "record" / "metadata"
        return json.loads(record.read_text()).get("scale_exponent")

    whole, run = tmp_path / "whole", tmp_path / "stopped"
    assert capsjax.train_and_evaluate(config("float16"), whole)["test_accuracy"] == 1
    stop_after(8, config("float16"), run)
    other = shutil.copytree(run, tmp_path / "other")
    capsjax.train_and_evaluate(config("float16"), run)
    chex.assert_trees_all_equal(newest_variables(run), newest_variables(whole))
    assert exponent(run, 16) == exponent(whole, 16)

    stop_after(12, config("float32"), other)
    assert exponent(other, 12) is None
    assert capsjax.train_and_evaluate(config("float16"), other)["test_accuracy"] == 1
    assert exponent(other, 16) > 10
