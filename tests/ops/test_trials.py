"""Kernels prove themselves on a card before they are used. The card is made of CPU threads."""

import json
import socket
from unittest import mock

import jax
import numpy as np
import pytest
from test_cpu_kernels import CHILDREN, LAYER, WEIGHTS, gradient

import capsjax
from capsjax import devices
from capsjax.messages import log
from capsjax.ops import forms
from capsjax.ops.cuda import launches
from capsjax.ops.trials import apart, contest, verdicts
from capsjax.ops.trials.contest import Verdict
from capsjax.routing import dense
from capsjax.routing.trial import Trial
from capsjax.training.agreed_forms import agree_on_forms

import emulated_gpu
from helpers import (
    assert_close,
    easy_images,
    finish,
    newest_variables,
    plan_of,
    start,
    stop_after,
    tiny_config,
)

pytestmark = emulated_gpu.needed
KERNELS_WIN = Verdict({"fused": 1, "stored": 2, "vote_free": 3})
KERNELS_LOSE = Verdict({"fused": 3, "stored": 1, "vote_free": 2})


@pytest.fixture(autouse=True)
def no_verdicts_yet(monkeypatch, tmp_path):
    """Compiled kernels stay in the cache, but a verdict belongs to one test."""
    monkeypatch.setattr(verdicts, "_digest_of_the_code", lambda: str(tmp_path))
    monkeypatch.setattr(forms, "_FEWEST_PRODUCTS_TO_TRY", 1)


@pytest.fixture
def warnings(monkeypatch):
    lines = []
    monkeypatch.setattr(log, "warning", lines.append)
    return lines


@pytest.fixture
def trial(monkeypatch):
    """Stands in for the trial, and counts how often it is held."""
    monkeypatch.setattr(verdicts, "_tried", stand_in := mock.Mock(return_value=KERNELS_WIN))
    return stand_in


def capsnet_trainer():
    return plan_of(tiny_config("", "capsnet"), easy_images(60, side=20)).trainer


def uses_kernels(children=CHILDREN):
    lowered = jax.jit(lambda x: LAYER.apply(WEIGHTS, x)).lower(children)
    return bool(launches.kernels_in(lowered.as_text()))


@pytest.mark.slow
def test_kernels_that_are_right_pass_and_are_timed_beside_the_array_forms(warnings):
    expected = jax.jit(gradient)(WEIGHTS, CHILDREN)
    with emulated_gpu.with_trials(), capsjax.use_forms(backend="gpu", routing="fused"):
        assert_close(jax.jit(gradient)(WEIGHTS, CHILDREN), expected)
        assert uses_kernels()
        [verdict] = verdicts._known.values()
    assert set(verdict.seconds) == set(forms.ROUTING_FORMS)
    assert warnings == []


ONE_GRADIENT_IS_OFF = "if (TERMS && !blockIdx.x && !threadIdx.x) result[0] += 1;"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (ONE_GRADIENT_IS_OFF, "they differ from the array form"),
        ("__builtin_trap();", "their trial crashed"),
        ("for (;;) __syncthreads();", "their trial did not end"),
    ],
)
def test_kernels_that_fail_cost_one_line_and_not_the_run(fault, cause, warnings, monkeypatch):
    monkeypatch.setattr(apart, "_MOST_SECONDS", 10 if "not end" in cause else 300)
    expected = jax.jit(gradient)(WEIGHTS, CHILDREN)
    with emulated_gpu.with_trials(fault), capsjax.use_forms(backend="gpu", routing="fused"):
        assert_close(jax.jit(gradient)(WEIGHTS, CHILDREN), expected)
        assert not uses_kernels()
        assert not uses_kernels(CHILDREN[:2])
    [line] = warnings
    assert cause in line and "\n" not in line


@pytest.mark.parametrize(
    ("verdict", "form", "fuses"),
    [(KERNELS_WIN, "auto", True), (KERNELS_LOSE, "auto", False), (KERNELS_LOSE, "fused", True)],
)
def test_the_fastest_form_is_used_unless_the_user_insists(trial, verdict, form, fuses):
    trial.return_value = verdict
    with emulated_gpu.with_trials(), capsjax.use_forms(backend="gpu", routing=form):
        assert uses_kernels() == fuses


def test_a_verdict_is_kept_by_shape_and_driver(trial):
    for _ in range(2):  # Each is like a new process.
        with emulated_gpu.with_trials():
            uses_kernels()
    assert trial.call_count == 1
    with emulated_gpu.with_trials():
        uses_kernels(CHILDREN[:2])
        assert trial.call_count == 2
        with mock.patch.object(launches, "software", lambda: ("a newer driver",)):
            uses_kernels()
        assert trial.call_count == 3


@pytest.mark.parametrize(("lasts", "trials"), [(True, 1), (False, 2)])
def test_a_failure_is_kept_only_if_it_would_recur(trial, warnings, lasts, trials):
    trial.return_value = Verdict(trouble="it broke", lasts=lasts)
    for _ in range(2):
        with emulated_gpu.with_trials():
            assert not uses_kernels()
    assert trial.call_count == trials
    assert ["To try them again, delete" in line for line in warnings] == [lasts] * 2


def test_a_trial_that_cannot_start_costs_one_line(warnings, monkeypatch):
    monkeypatch.setattr(Trial, "contest", mock.Mock(side_effect=OSError("No space left")))
    with emulated_gpu.with_trials():
        assert not uses_kernels()
    assert warnings == [
        "Routing runs without its kernels, since their trial failed (No space left)."
    ]


def test_a_run_says_why_a_layer_has_no_kernels(trial, monkeypatch):
    trial.return_value = Verdict({"stored": 2, "vote_free": 1})
    monkeypatch.setenv("CXX", "none")
    with emulated_gpu.with_trials():
        trainer = capsnet_trainer()
        assert agree_on_forms(trainer, {}).summary() == [
            "Routing takes the vote_free form in 1 layer.",
            "A layer has no kernels: there is no C++ compiler called none.",
        ]


def test_first_weights_and_hosts_outside_a_run_hold_no_trial(trial, monkeypatch):
    with emulated_gpu.with_trials():
        jax.eval_shape(LAYER.init, jax.random.key(0), CHILDREN)
        monkeypatch.setattr(devices, "hosts", lambda: 2)
        assert not uses_kernels()
    assert not trial.called


@pytest.mark.slow
@pytest.mark.parametrize("winner", forms.ARRAY_FORMS)
def test_a_tpu_times_the_array_forms_in_its_own_process(winner, monkeypatch):
    def in_turns(runs, seconds):
        assert set(runs) == set(forms.ARRAY_FORMS)
        return {form: 1 + (form != winner) for form in runs}

    monkeypatch.setattr(contest, "in_turns", in_turns)
    monkeypatch.setattr(apart, "hold", None)
    monkeypatch.setattr(forms, "has_the_device", lambda: True)
    with capsjax.use_forms(backend="tpu"):
        jax.jit(gradient)(WEIGHTS, CHILDREN)
        monkeypatch.setattr(dense, "_DenseVotes", spy := mock.Mock(wraps=dense._DenseVotes))
        jax.make_jaxpr(lambda x: LAYER.apply(WEIGHTS, x))(CHILDREN)
    assert spy.called == (winner == "vote_free")


@pytest.mark.parametrize(
    ("earlier", "verdict", "fails_elsewhere", "form"),
    [
        (None, KERNELS_WIN, False, "fused"),
        (None, KERNELS_WIN, True, "stored"),
        ("vote_free", KERNELS_WIN, False, "vote_free"),
        ("fused", KERNELS_LOSE, False, "fused"),
        ("fused", Verdict(trouble="it broke"), False, "auto"),
    ],
)
def test_a_run_keeps_its_form_if_that_works_on_every_host(
    trial, warnings, monkeypatch, earlier, verdict, fails_elsewhere, form
):
    trial.return_value = verdict
    monkeypatch.setattr(devices, "on_any_host", lambda flag: flag or fails_elsewhere)
    with emulated_gpu.with_trials():
        trainer = capsnet_trainer()
        [(layer, _)] = agree_on_forms(trainer, {}).by_layer
        agreed = agree_on_forms(trainer, {layer: earlier} if earlier else {})
    assert agreed.by_layer == ((layer, form),)
    assert any("changes its form" in line for line in warnings) == (earlier not in (None, form))


@pytest.mark.slow
def test_two_hosts_agree_though_the_kernels_fail_on_one():
    pytest.importorskip("jax", "0.10")
    script = """
import sys, jax
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
)
from test_trials import *
forms._FEWEST_PRODUCTS_TO_TRY = 1
verdicts._digest_of_the_code = lambda: str(sys.argv)
verdicts._tried = lambda _: Verdict(trouble="it broke") if host else KERNELS_WIN
with emulated_gpu.with_trials():
    print(*agree_on_forms(capsnet_trainer(), {}).summary())
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    for host in [start("-c", script, address, str(n)) for n in (0, 1)]:
        assert "Routing takes the stored form in 1 layer." in finish(host).stdout


@pytest.mark.slow
def test_a_run_on_the_kernels_resumes_with_the_same_bits(tmp_path, trial, capsys):
    images, labels = easy_images(20, side=20)
    np.savez(
        tmp_path / "data.npz",
        x_train=images[4:],
        y_train=labels[4:],
        x_test=images[:4],
        y_test=labels[:4],
    )
    config = tiny_config(tmp_path / "data.npz", "capsnet", steps=4, checkpoint_every_steps=2)
    with emulated_gpu.with_trials():
        capsjax.train_and_evaluate(config, tmp_path / "whole")
        assert "Routing takes the fused form in 1 layer" in capsys.readouterr().out
        stop_after(2, config, tmp_path / "resumed")
    trial.return_value = KERNELS_LOSE
    with emulated_gpu.with_trials(), mock.patch.object(verdicts, "_digest_of_the_code", str):
        capsjax.train_and_evaluate(config, tmp_path / "resumed")
    assert trial.call_count == 2
    stored = json.loads((tmp_path / "resumed" / "routing_forms.json").read_text())
    assert list(stored.values()) == ["fused"]
    whole, resumed = (newest_variables(tmp_path / x) for x in ("whole", "resumed"))
    jax.tree.map(np.testing.assert_array_equal, whole, resumed)
    capsjax.train_and_evaluate(config, tmp_path / "plain")
    assert_close(whole, newest_variables(tmp_path / "plain"), 1e-3)
