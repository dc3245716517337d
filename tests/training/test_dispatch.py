"""Several steps in one call, as an accelerator makes them."""

import signal
import statistics
from unittest import mock

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.runs.checkpoints import Checkpoints
from capsjax.runs.state import State
from capsjax.training import memory
from capsjax.training.feed import Resident
from capsjax.training.progress import Progress
from capsjax.training.step import Metrics, Trainer

from helpers import assert_close, easy_images, newest_variables, plan_of, read_rows, tiny_config

pytestmark = pytest.mark.usefixtures("plain_convolutions")


@pytest.fixture
def config(npz):
    """An epoch has three steps, so one call reaches into the next two."""
    changes = {"augment__shift": 0.2, "checkpoint_every_steps": 500}
    return tiny_config(npz, "shallow_cnn", steps=24, batch_size=16, log_every_steps=17, **changes)


@pytest.fixture
def five_at_once(monkeypatch):
    monkeypatch.setattr(memory, "steps_at_once", lambda trainer: 5)


@pytest.mark.parametrize(
    ("backend", "changes", "count"),
    [
        ("gpu", {}, 10),
        ("cpu", {}, 1),
        ("gpu", {"steps": 100}, 1),
        ("gpu", {"batch_size": 2**16}, 1),
        ("gpu", {"data__stream": True}, 1),
    ],
)
def test_only_a_long_run_of_small_steps_on_an_accelerator_joins_them(backend, changes, count):
    with capsjax.use_forms(backend=backend):
        plan = plan_of(tiny_config("", **{"steps": 5000} | changes), easy_images(60))
        assert plan.feed.steps_at_once == count


@pytest.mark.slow
@pytest.mark.usefixtures("five_at_once")
def test_a_run_is_the_same_however_it_is_stopped_logged_and_saved(config, tmp_path):
    def press(_, row):
        if row["step"] == 2:
            signal.raise_signal(signal.SIGINT)

    stopped, unbroken = tmp_path / "stopped", tmp_path / "unbroken"
    with mock.patch.object(Progress, "show_step", press), pytest.raises(KeyboardInterrupt):
        capsjax.train_and_evaluate(config, stopped)
    assert Checkpoints(stopped / "checkpoints").steps == [5]
    capsjax.train_and_evaluate(config, stopped)
    config.update(log_every_steps=1, checkpoint_every_steps=13)
    capsjax.train_and_evaluate(config, unbroken)
    assert Checkpoints(unbroken / "checkpoints").steps == [15, 24]

    chex.assert_trees_all_equal(newest_variables(stopped), newest_variables(unbroken))
    losses = [row["loss"] for row in read_rows(unbroken)]
    expected = {step: statistics.fmean(losses[:step][-17:]) for step in (5, 17, 20, 24)}
    assert {row["step"]: row["loss"] for row in read_rows(stopped)} == expected


@pytest.fixture
def checksums(monkeypatch):
    """In place of learning, a step reports its images' sum, and NaN at step 21."""

    def update(self, state, images, labels):
        loss = jnp.where(state.step == 20, jnp.nan, images.sum())
        return state._replace(step=state.step + 1), Metrics(loss, labels.mean(), images.std())

    monkeypatch.setattr(Trainer, "update", update)


@pytest.mark.usefixtures("checksums", "five_at_once")
def test_joined_steps_take_the_batches_of_plain_ones_across_epochs(config):
    plan = plan_of(config)
    plain, state = (
        Resident(plan.trainer, plan.dataset.splits["train"]),
        State(jnp.int32(2), {}, None),
    )
    expected = [
        plain.step(state._replace(step=jnp.int32(step)), *next(plain.inputs(step)).whole)[1]
        for step in range(2, 7)
    ]
    state, metrics = plan.feed.steps(state, *next(plan.feed.inputs(2)).whole)
    assert state.step == 7
    assert_close(np.column_stack(metrics), expected)


@pytest.mark.usefixtures("checksums", "five_at_once")
def test_the_watchdog_names_the_step_within_a_call(config, tmp_path):
    with pytest.raises(capsjax.TrainingError, match="nan at step 21"):
        capsjax.train_and_evaluate(config, tmp_path)
