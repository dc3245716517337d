"""Streaming, accumulation, rematerialisation, and refusing what cannot fit."""

import re
import sys

import flax.linen as nn
import jax
import numpy as np
import psutil
import pytest

import capsjax
from capsjax.rows import Rows
from capsjax.runs.folder import RunFolder
from capsjax.training import memory
from capsjax.training.feed import Resident, Streamed

from helpers import (
    assert_close,
    easy_images,
    newest_variables,
    plan_of,
    python,
    save_image,
    stop_after,
    tiny_config,
)

pytestmark = pytest.mark.slow


def test_a_stream_gives_the_same_run_and_resumes_within_an_epoch(npz, tmp_path):
    config = tiny_config(npz, steps=14, checkpoint_every_steps=4)
    capsjax.train_and_evaluate(config, tmp_path / "resident")
    config.data.stream = True
    stop_after(8, config, tmp_path / "streamed")
    capsjax.train_and_evaluate(config, tmp_path / "streamed")
    assert_close(*(newest_variables(tmp_path / run) for run in ("streamed", "resident")))


def test_data_streams_when_it_is_large_for_the_device():
    for gib, kind in ((1, Resident), (1e-6, Streamed)):
        assert isinstance(plan_of(tiny_config("", memory_gib=gib), easy_images(60)).feed, kind)


@pytest.mark.skipif(not psutil.LINUX, reason="other systems count mapped pages differently")
def test_reading_a_mapped_file_leaves_nothing_in_memory(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((200, 2**20), np.uint8))
    rows = Rows.of(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    assert sum(chunk.sum() for chunk in rows.chunks()) == rows.nbytes
    [mapped] = [x for x in psutil.Process().memory_maps() if x.path == str(tmp_path / "rows.npy")]
    assert mapped.rss < 2**20


def one_step(model, **changes):
    config = tiny_config("", model, optimizer__warmup=0, **changes)
    plan = plan_of(config, easy_images(60))
    whole, own = next(plan.feed.inputs(0))
    state, metrics = plan.feed.step(plan.first_state(), *whole, own=own)
    return metrics.loss, jax.tree.leaves(state.optimizer), state.variables.get("batch_stats")


def test_accumulation_gives_the_gradient_of_the_whole_batch():
    assert_close(one_step("capsnet", accumulation=4), one_step("capsnet"))


def test_remat_changes_no_value():
    assert_close(one_step("rescaps", remat=True), one_step("rescaps"))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the sizes are a CPU's")
def test_a_step_that_does_not_fit_names_a_setting_that_does(tmp_path):
    def needed(**changes):
        config = tiny_config("", "resnet", batch_size=256, model__depth=20, **changes)
        plan = plan_of(config, easy_images(60, side=16))
        with capsjax.use_forms(conv="lax"):
            return memory.require_room(plan.trainer, plan.feed)

    whole = needed()
    if jax.__version_info__ >= (0, 10):  # An older compiler finds no saving on a CPU.
        assert needed(remat=True) < 0.75 * whole
    with pytest.raises(capsjax.InputError) as refusal:
        needed(memory_gib=whole / 3 / 2**30)
    parts = int(re.search(r"--config.accumulation=(\d+)", str(refusal.value))[1])
    assert needed(accumulation=parts) < whole / 3


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the sizes are a CPU's")
@pytest.mark.usefixtures("own_registries")
def test_a_run_that_may_decide_accumulates_until_it_fits_and_resumes_so(tmp_path):
    class Wide(capsjax.Model):
        @nn.compact
        def __call__(self, images, labels=None, *, train=False):
            hidden = nn.relu(nn.Dense(256)(images))
            return capsjax.Output(nn.softmax(nn.Dense(3)(hidden.mean((1, 2)))))

    capsjax.register_model("wide", Wide)
    config, data = tiny_config("", "wide", batch_size=64, accumulation=None), easy_images(60)
    plan = plan_of(config, data)
    config.memory_gib = memory.require_room(plan.trainer, plan.feed) / 2 / 2**30
    assert capsjax.train_and_evaluate(config, tmp_path, data)["memory_gib"] <= config.memory_gib
    parts = capsjax.load(tmp_path).config.accumulation
    assert 2 < parts <= 8
    config.memory_gib = 0  # A larger machine must not change the batch statistics.
    assert plan_of(config, data, RunFolder(tmp_path).description()).settings.accumulation == parts


def test_capsnet_on_large_images_is_refused_before_anything_is_allocated(tmp_path):
    config = capsjax.get_config("capsnet")
    config.update(batch_size=128, memory_gib=6)
    with pytest.raises(capsjax.InputError, match="weights needs about .*image_size=112"):
        capsjax.train_and_evaluate(config, tmp_path / "run", easy_images(30, side=224))
    assert not (tmp_path / "run").exists()


def test_a_case_whose_scores_do_not_fit_is_refused_before_training(tmp_path):
    masks = np.zeros((12, 64, 8192), np.uint8)
    masks[:, 8:24, :900] = 1
    config = tiny_config("", "unet", data__patch=(64, 8), data__find_copies=False, memory_gib=2**-8)
    with pytest.raises(capsjax.InputError, match="largest case needs .*data.patch=32,4"):
        capsjax.train_and_evaluate(config, tmp_path / "run", (masks, masks))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak as Linux counts it")
def test_images_with_masks_train_in_4_gib_and_in_under_twice_what_is_announced(tmp_path):
    random = np.random.default_rng(0)
    for number in range(700):
        mask = np.roll(
            np.pad(np.ones((40, 40), bool), (0, 216)), random.integers(0, 200, 2), (0, 1)
        )
        save_image(tmp_path / f"d/masks/{number}.png", mask)
        save_image(
            tmp_path / f"d/images/{number}.bmp", random.integers(0, 99, (256, 256, 3), np.uint8)
        )
    script = """
from capsjax.cli.main import main
assert main(["train", "--data=d", "--steps=5"]) == 0
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**20)
"""
    output = python("-c", script, cwd=tmp_path).stdout
    announced, peak = float(re.search(r"about ([\d.]+) GiB", output)[1]), float(output.split()[-1])
    assert "ucaps" in output and peak < min(4, 2 * announced)
