"""Several simulated devices, each count in a process of its own, and accelerators' compilers."""

import json
import shutil

import jax
import numpy as np
import pytest

import capsjax
from capsjax.data.images import Preprocessing
from capsjax.training import devices
from capsjax.training.step import Trainer

from helpers import (
    as_flags,
    assert_close,
    easy_images,
    newest_variables,
    python,
    read_rows,
    stop_after,
    tiny_config,
)


def train(config, run, devices, **options):
    flags = [*as_flags(config), f"--workdir={run}"]
    return python("-m", "capsjax", "train", *flags, devices=devices, **options)


@pytest.fixture(scope="module")
def config(npz):
    changes = {"augment__shift": 0.2, "model__rule": "random", "optimizer__learning_rate": 1e-3}
    return tiny_config(npz, steps=4, checkpoint_every_steps=2, **changes)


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
from capsjax.layers.conv import batch_norm
from capsjax.training import devices

class Norm(nn.Module):
    @nn.compact
    def __call__(self, x):
        return batch_norm(x, True, devices.AXIS)

def normalise(x):
    variables = Norm().init(jax.random.key(0), x)
    return devices.gather(Norm().apply(variables, devices.share(x), mutable=True)[0])

print(devices.on_all(normalise)(np.array([[0.0], [0], [2], [2]])).ravel().tolist())
"""
    assert_close(json.loads(python("-c", script, devices=2).stdout), [-1, -1, 1, 1])


def test_a_batch_that_does_not_divide_names_one_that_does(config, tmp_path):
    assert "--config.batch_size=9" in train(config, tmp_path, devices=3, status=2).stderr


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators_in_bfloat16(platform):
    data = easy_images(16)
    config = tiny_config("", dtype="auto", optimizer__name="muon", augment__shift=0.2)
    with capsjax.use_forms(backend=platform):
        trainer = Trainer(config, Preprocessing.fit(data[0], True), 3, 16)
        arguments = jax.eval_shape(trainer.initial_state), data, np.zeros((2, 8), np.int32)
        traced = jax.jit(devices.on_all(trainer.step)).trace(*arguments)
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all("bf16" in line for line in convolutions)
    softmaxes = [line for line in text.splitlines() if "stablehlo.exponential" in line]
    assert softmaxes
    assert not any("bf16" in line for line in softmaxes)
