"""Several simulated devices, each count in a process of its own, and accelerators' compilers."""

import json
import shutil
import socket

import jax
import pytest

import capsjax

from helpers import (
    assert_close,
    easy_images,
    finish,
    newest_variables,
    plan_of,
    python,
    read_rows,
    start_training,
    stop_after,
    tiny_config,
    wait_for_step,
)

pytestmark = pytest.mark.slow


def train(config, run, devices, status=0):
    return finish(start_training(config, run, devices=devices), status)


def start_hosts(config, folder):
    """Two processes, which share no folder."""
    pytest.importorskip("jax", "0.10")
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2"
    return [start_training(config, folder / str(n), *flags, f"--host={n}") for n in (0, 1)]


@pytest.fixture(scope="module")
def config(npz):
    changes = {"augment__shift": 0.2, "model__rule": "random", "optimizer__learning_rate": 1e-3}
    changes |= {"augment__mixup": 0.5, "optimizer__averaging": 0.9}
    return tiny_config(
        npz, steps=4, checkpoint_every_steps=2, batch_size=16, accumulation=2, **changes
    )


@pytest.fixture(scope="module")
def one_device(config, tmp_path_factory):
    capsjax.train_and_evaluate(config, run := tmp_path_factory.mktemp("one"))
    return run


def assert_same_run(run, expected):
    assert_close(*([row["loss"] for row in read_rows(r)] for r in (run, expected)), 1e-4)
    assert_close(newest_variables(run), newest_variables(expected), 1e-4)
    assert json.loads((run / "result.json").read_text())["test_count"] == 13


@pytest.mark.parametrize("count", [2, 8])
def test_any_device_count_gives_the_same_run(config, one_device, tmp_path, count):
    assert f"on {count} × cpu" in train(config, tmp_path, count).stdout
    assert_same_run(tmp_path, one_device)


def test_two_hosts_give_the_same_run_and_one_writes(config, one_device, tmp_path):
    first, second = map(finish, start_hosts(config, tmp_path))
    assert "2 × cpu on 2 hosts" in first.stdout
    assert "accuracy" not in second.stdout
    assert not (tmp_path / "1").exists()
    assert_same_run(tmp_path / "0", one_device)


def test_when_a_host_dies_the_other_exits_and_a_restart_resumes(npz, tmp_path):
    config = tiny_config(npz, steps=60, checkpoint_every_steps=5)
    first, second = start_hosts(config, tmp_path)
    wait_for_step(first, tmp_path / "0", 6)
    second.kill()
    assert "A host was lost" in finish(first, status=1).stderr
    finish(second, status=-9)
    first, _ = map(finish, start_hosts(config, tmp_path))
    assert "Resuming from step" in first.stdout
    assert [row["step"] for row in read_rows(tmp_path / "0")] == list(range(1, 61))


def test_checkpoints_move_between_device_counts(config, one_device, tmp_path):
    stop_after(2, config, tmp_path)
    assert "Resuming from step 2" in train(config, tmp_path, devices=4).stdout
    assert_same_run(tmp_path, one_device)
    shutil.rmtree(tmp_path / "checkpoints" / "2")
    script = """
import capsjax, helpers
print(capsjax.load(".").predict(helpers.easy_images(3)[0]).tolist())
"""
    on_four = json.loads(python("-c", script, devices=4, cwd=tmp_path).stdout)
    assert_close(capsjax.load(tmp_path).predict(easy_images(3)[0]), on_four)


def test_devices_share_batch_statistics():
    script = """
import flax.linen as nn, jax, numpy as np
from capsjax.layers.norm import batch_norm
from capsjax import devices

class Norm(nn.Module):
    @nn.compact
    def __call__(self, x):
        return batch_norm(x, True, devices.AXIS)

def normalise(x):
    variables = Norm().init(jax.random.key(0), x)
    return devices.gather(Norm().apply(variables, devices.share(x), mutable=True)[0])

print(devices.OnAll(normalise)(np.array([[0.0], [0], [2], [2]])).ravel().tolist())
"""
    assert_close(json.loads(python("-c", script, devices=2).stdout), [-1, -1, 1, 1])


def test_a_batch_that_does_not_divide_names_one_that_does(config, tmp_path):
    assert "--config.batch_size=18" in train(config, tmp_path, devices=3, status=2).stderr


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators_in_bfloat16(platform):
    pytest.importorskip("jax", "0.8")  # Before it, `jit` cannot lower this `pmap`.
    config = tiny_config("", dtype="auto", optimizer__name="muon", augment__shift=0.2)
    with capsjax.use_forms(backend=platform):
        plan = plan_of(config, easy_images(60))
        traced = jax.jit(plan.feed.step).trace(plan.trainer.state_shapes, *plan.feed.shapes().whole)
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all("bf16" in line for line in convolutions)
    softmaxes = [line for line in text.splitlines() if "stablehlo.exponential" in line]
    assert softmaxes
    assert not any("bf16" in line for line in softmaxes)
