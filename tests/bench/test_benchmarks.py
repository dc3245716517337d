"""That the benchmarks measure the right things. No test judges a time."""

import importlib.util
import json
import re
import time
from unittest import mock

import jax
import numpy as np
import pytest

import capsjax
from benchmarks import baselines, shapes, training
from capsjax.bench import checks, report, routing, timing
from capsjax.cli.main import main
from capsjax.routing import dense
from capsjax.runs.checkpoints import Checkpoints
from capsjax.training.watchdog import Watchdog

from helpers import TINY_MODEL, python, tiny_config

CODES = ["capsjax", "plain JAX"] + ["PyTorch"] * bool(importlib.util.find_spec("torch"))
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="PyTorch may lack the device")


@pytest.mark.slow
def test_bench_writes_a_table_json_and_a_plot(tmp_path):
    flags = "--rules optim uniform --sizes 6×2-3X4 --passes 2 --batch 2 --seconds 0 --no-sweeps"
    output = python("-m", "capsjax", "bench", *flags.split(), cwd=tmp_path).stdout
    results = json.loads((tmp_path / "bench.json").read_text())
    assert [(row["rule"], row["passes"], row["direction"]) for row in results["routing"]] == [
        (rule, passes, direction)
        for rule, passes in [("optim", 2), ("uniform", 1)]
        for direction in ("forward", "both")
    ]
    table = (tmp_path / "bench_table.md").read_text("utf-8")
    assert table in output and re.search(r"optim .* 1.00 \(1.00–1.00\)", table)
    assert all(x["ms_low"] <= x["ms"] <= x["ms_high"] for x in results["routing"])
    assert (results["environment"]["dtype"], results["environment"]["jax"]) == (
        "float32",
        jax.__version__,
    )
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
    assert all(row["ms"] == row[f"{row['form']}_ms"] for row in results["routing"])
    assert all(row["stored_ms"] != row["vote_free_ms"] for row in results["routing"])
    assert "12 of 12 fast forms match the plain one" in output
    assert re.search(r"On dense votes, \w+ wins .* of 2 cases", output)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["3x2x5x2-3x4", "windowed:3x2x2x2-3x4", "transposed:2x3x2x2-3x4"])
def test_each_kind_of_votes_passes_its_check(size):
    rows = list(
        checks.routing(routing.Workload.parse(size, batch=2, rule="dynamic3d", passes=2), "float32")
    )
    assert rows
    assert max(row["float32_error"] for row in rows) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("spoil", [lambda x: 1.02 * x, jax.lax.stop_gradient, lambda x: np.nan * x])
def test_a_form_with_wrong_values_or_gradients_fails_the_command(
    spoil, tmp_path, monkeypatch, capsys
):
    combine = dense._DenseTile.combine
    monkeypatch.setattr(dense._DenseTile, "combine", lambda *x: spoil(combine(*x)))
    monkeypatch.setattr(checks, "convolution", lambda dtype: [])
    monkeypatch.setattr(jax.config, "update", lambda *_: None)  # Keeps the compile cache on.
    flags = (
        "--rules dynamic --sizes 6x2-3x4 --passes 2 --batch 2 --seconds 0 --no-sweeps --form stored"
    )
    assert main(["bench", *flags.split(), f"--output={tmp_path / 'a.json'}"]) == 1
    assert (
        "1 fast forms differ from the plain one on this device, such as vote_free"
        in capsys.readouterr().err
    )


def test_the_plan_covers_every_rule_and_sweeps_to_ten_times():
    cases = routing.plan(
        capsjax.list_rules(), ["6x2-3x4", "windowed:2x2x5x2-3x4"], [1, 3], 2, sweeps=True
    )
    for is_conv, children in [(False, 6), (True, 5)]:
        kind = [case for _, case in cases if bool(case.grid) == is_conv]
        assert {case.rule for case in kind} == set(capsjax.list_rules())
        largest = np.max([(case.children, case.parents, case.batch) for case in kind], 0)
        assert largest.tolist() == [10 * children, 30, 20]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--sizes=640x8", "Cannot read the size"),
        ("--sizes=0x8-1x1", "at least 1"),
        ("--sizes=9999999x8-100x32", "the limit"),
        ("--rules=best", "Choose from"),
        ("--output=out.png", "must name a .json"),
    ],
)
def test_mistakes_are_named(flag, message, capsys):
    assert main(["bench", flag]) == 2
    assert message in capsys.readouterr().err


def test_a_job_is_compiled_ahead_and_waits_for_its_result():
    traces = []

    def power(x):
        traces.append(x)
        return jax.numpy.linalg.matrix_power(x, 16)

    job = timing.compile_job(power, np.eye(512, dtype=np.float32))
    assert len(traces) == 1
    assert all(job.run().is_ready() for _ in range(3))
    assert len(traces) == 1


def test_jobs_take_turns():
    calls = []
    jobs = {name: timing.Job(lambda name=name: calls.append(name)) for name in "ab"}
    assert list(timing.time_interleaved(jobs, seconds=0)) == ["a", "b"]
    assert ["".join(sorted(calls[n : n + 2])) for n in range(0, len(calls), 2)] == ["ab"] * 4


def in_float32(rows):
    return [row["code"] for row in rows if "bfloat16" not in row["code"]]


@pytest.mark.slow
@on_cpu
def test_the_routing_baselines_give_our_numbers():
    rows = baselines.routing(
        [routing.Workload.parse(x, batch=2) for x in ("6x2-3x4", "2x3x5x2-3x4")],
        torch_compile=False,
        seconds=0,
    )
    assert in_float32(rows) == CODES * 2


@pytest.mark.slow
@on_cpu
def test_the_training_baselines_give_our_numbers():
    config = capsjax.get_config("cifar10_paper")
    config.update(batch_size=2, dtype="float32")
    config.model.update(TINY_MODEL | {"dims": (2, 4), "strides": (2, 2)})
    assert in_float32(baselines.step(config, False, seconds=0)) == CODES


@pytest.mark.thorough
@on_cpu
def test_the_other_networks_give_our_numbers():
    pytest.importorskip("torch")
    rows = [*baselines.unet((2, 16, 16, 8), False, 0), *baselines.dinov2(1, 28, False, 0)]
    assert [row["code"] for row in rows].count("PyTorch") == 2


def test_drawn_layers_follow_from_their_seed_and_vary():
    first, again, other = (shapes.drawn(seed, 20) for seed in (1, 1, 2))
    assert first == again and not set(first) & set(other)
    assert [x.votes for x in first] == ["dense", "3d"] * 10
    assert min(x.batch for x in first) < 4 and max(x.batch for x in first) > 32


@pytest.mark.parametrize("wrong", [1.1, np.nan])
def test_a_baseline_with_other_numbers_is_refused(wrong):
    with pytest.raises(AssertionError, match="plain differs"):
        baselines.require_agreement({"capsjax": [np.ones(2)], "plain": [np.array([1, wrong])]})


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_the_loop_is_charged_with_its_own_work_and_not_with_the_bare_steps(monkeypatch):
    """On a clock by which a step takes 1 s, and a checkpoint 5 s."""
    clock = [0]

    def taking(seconds, function):
        def timed(*arguments, **options):
            clock[0] += seconds
            return function(*arguments, **options)

        return timed

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(training.Step, "job", lambda _: timing.Job(taking(1, lambda: None)))
    monkeypatch.setattr(Watchdog, "check_step", taking(1, Watchdog.check_step))
    monkeypatch.setattr(Checkpoints, "save", taking(5, Checkpoints.save))
    [row] = training.loop(tiny_config("noise", "resnet", log_every_steps=25), steps_per_epoch=50)
    assert row == pytest.approx({"loop_ms": 1100, "bare_step_ms": 1000, "overhead_percent": 10})


def test_all_rules_at_a_size_take_turns_so_that_a_busy_spell_cannot_reverse_them(monkeypatch):
    clock, calls = [0.0], []

    def job(workload, backward, dtype):
        def run():
            calls.append(workload.rule)
            clock[0] += {"dynamic": 1, "em": 2}[workload.rule] * (6 if len(calls) <= 20 else 1)

        return timing.Job(run)

    monkeypatch.setattr(routing.Workload, "job", job)
    monkeypatch.setattr("capsjax.ops.timing.time", mock.Mock(perf_counter=lambda: clock[0]))
    [rivals] = routing.rivals(routing.plan(["dynamic", "em"], ["6x2-3x4"], [3], 2, sweeps=False))
    rows = list(routing.measure(*rivals, "float32", 1, seconds=0))
    assert [(x["ms"], x["ms_high"], x["ratio"]) for x in rows[1::2]] == [
        (1e3, 6e3, 1),
        (2e3, 12e3, 2),
    ]
    assert "seems to be busy" in report.describe_noise(rows)[-1]
