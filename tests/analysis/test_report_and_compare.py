import base64
import csv
import json
import re
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest

import capsjax
from capsjax import analysis
from capsjax.analysis import compare, probe
from capsjax.analysis.health import LayerHealth
from capsjax.analysis.paper_files import write_files
from capsjax.analysis.robustness import moved
from capsjax.cli.main import main
from capsjax.settings.parsing import parse
from capsjax.tasks.tables import Cell, Table
from capsjax.training.preparation import Preparer

from helpers import assert_close, easy_images, plan_of, tiny_config, untrained, write_npz

IMAGES, LABELS = easy_images(16)


def test_health_by_hand():
    health = LayerHealth()
    for activations, shares in ([0.5, 0.0], [1, 0]), ([0.3, 0.0], [0, 1]):
        health.add(capsjax.Capsules(None, np.array([activations]), np.array([[shares]])))
    assert_close(health.summary(), {"mean_length": 0.2, "dead": 0.5, "entropy": 0, "variation": 1})


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_fixed_couplings_vary_by_nothing_and_a_silenced_capsule_is_dead(finished_run):
    model = capsjax.load(finished_run)
    model.module = model.module.clone(rule="uniform")
    model.variables = jax.tree.map(np.array, model.variables)
    for weights in model.variables["params"]["classes"].values():
        weights[0] = 0
    health = analysis.capsule_health(model, IMAGES)
    assert list(health) == ["cell1_layer1", "cell1_layer2", "cell1_layer3", "classes"]
    fixed, classes = health["cell1_layer3"], health["classes"]
    assert_close([fixed["variation"], fixed["entropy"], classes["dead"]], [0, 1, 1 / 3])
    assert classes["variation"] > 1e-3
    one_pass = model.module.clone(class_iterations=1).apply(
        model.variables, model.preprocessing(IMAGES)
    )
    differ = one_pass.scores.argmax(1) != probe.outputs(model, IMAGES).scores.argmax(1)
    assert (fixed["changed"], classes["changed"]) == (None, differ.mean())


@pytest.mark.slow
def test_a_sweep_passes_through_the_reconstruction_and_couplings_start_equal(finished_run):
    model = capsjax.load(finished_run)
    sweep = probe.pose_sweep(model, IMAGES[0], np.array([0, 0.3]))
    assert_close(sweep[:, 0], probe.outputs(model, IMAGES[:1]).reconstruction.repeat(4, 0))
    assert len({image.tobytes() for image in sweep[:, 1]}) == 4
    shares = probe.class_couplings(model, IMAGES[:2])
    assert_close(shares[:, 0], np.full((2, 4, 4), 1 / 3))
    assert shares[:, 1].mean() > 1 / 3


def test_images_move_as_stated():
    np.testing.assert_array_equal(moved(IMAGES, rotation=90), np.rot90(IMAGES, 1, (1, 2)))
    np.testing.assert_array_equal(moved(IMAGES, shift=0.25)[:, 2:, 2:], IMAGES[:, :-2, :-2])
    assert_close(moved(np.arange(5.0)[None, :, None], scale=2).ravel(), [1, 1.5, 2, 2.5, 3])


class Bright(capsjax.Model):
    """Has no use for its weight. It finds the bright pixels, or the brighter half of the image."""

    tasks = ("one_label", "masks")
    of_pixels: bool = False

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        self.param("unused", nn.initializers.zeros, ())
        if self.of_pixels:  # Blind in the last two rows.
            return capsjax.Output(images[..., 0].at[:, 6:].set(0))
        return capsjax.Output(images.reshape(len(images), 2, -1).mean(-1))


def bright(images, labels, **options):
    capsjax.register_model("bright", Bright)
    config = tiny_config("", "bright", data__standardize=False, **options)
    plan = plan_of(config, (images.repeat(10, 0), labels.repeat(10, 0)))
    return untrained(plan)


@pytest.mark.usefixtures("own_registries")
def test_robustness_by_hand():
    # One bright row each: two in the upper half, and two in the lower.
    images, labels = np.zeros((4, 8, 8, 1), np.float32), np.array([0, 0, 1, 1])
    images[np.arange(4), [1, 3, 4, 5]] = 1
    curves = analysis.robustness(bright(images, labels), images, labels, [0, 180], [0.25], [])
    assert curves == {"rotation": {0: 1, 180: 0}, "shift": {0.25: 0.75}}


@pytest.mark.usefixtures("own_registries")
def test_robustness_moves_masks_too_and_gives_dice():
    images = np.zeros((2, 8, 8, 1), np.float32)
    images[:, 2:6, 2:4] = 1
    model = bright(images, masks := images[..., 0] > 0, model__of_pixels=True)
    # Two rows lower, the model finds 4 of the 8 pixels, and so Dice is 2 · 4 / (4 + 8).
    curves = analysis.robustness(model, images, masks, [90], [0.25], [])
    assert_close(curves, {"rotation": {90: 1}, "shift": {0.25: 2 / 3}})


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_the_report_is_self_contained_and_names_stay_text(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "<i>run")
    saved = json.loads((run / "config.json").read_text())
    names = ["<script>", r"$\bad$", "猫"]
    (run / "config.json").write_text(json.dumps(saved | {"class_names": names}))
    data = write_npz(tmp_path / "wrong.npz", y_test=np.zeros(13))
    command = ["report", str(run), f"--data={data}", "--paths", f"--files={tmp_path / 'files'}"]
    assert main(command) == 0
    page = (run / "report_wrong.html").read_text("utf-8")
    assert len(re.findall("<h2>", page)) == 14
    assert "Validation and test differ by 62 points" in page.partition("<h2>")[0]
    assert not re.search("<i>|<script|http", re.sub('base64,[^"]+', "", page))
    confusion = base64.b64decode(re.findall('base64,([^"]+)', page)[0]).decode()
    assert all(f">{name}</text>" in confusion for name in ["&lt;script&gt;", *names[1:]])
    files = {path.name: path for path in (tmp_path / "files").glob("[!.]*")}
    assert len(files) == 14 and files["confusion.pdf"].read_bytes().startswith(b"%PDF")
    first, *_ = csv.DictReader(files["classes.csv"].read_text("utf-8").splitlines())
    assert float(first["sensitivity low"]) < float(first["sensitivity"]) == 5 / 13
    files["classes.csv"].write_text("my own edits")
    with pytest.raises(capsjax.InputError, match="classes.csv exists"):
        write_files(tmp_path / "files", {"classes": Table(["a"], [[Cell.of(1)]])})


@pytest.mark.slow
def test_compare_sets_every_routed_layer_and_sizes_the_cnn():
    settings, data = parse(capsjax.get_config("rescaps")), Preparer(easy_images(60, side=28))
    with capsjax.use_forms(conv="lax"):
        plans = compare.variants(settings, data, ["optim"], [2])
    assert list(plans) == ["optim_2", "uniform", "cnn"]
    model = plans["optim_2"].trainer.model
    assert (model.rule, model.class_rule, model.class_iterations) == ("optim", "optim", 2)
    assert 0.6 < plans["cnn"].trainer.parameters / plans["uniform"].trainer.parameters < 1.2
