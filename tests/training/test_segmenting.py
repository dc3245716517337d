"""Whole runs on scans and on full-size images, through the commands."""

import csv
import json
import re
import shutil

import flax.linen as nn
import jax.export
import nibabel
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import capsjax
from capsjax import analysis
from capsjax.analysis import compare
from capsjax.cli.main import main
from capsjax.settings.parsing import parse
from capsjax.training.preparation import Preparer

from helpers import (
    as_flags,
    assert_close,
    newest_variables,
    normal,
    plan_of,
    python,
    save_image,
    stop_after,
    tiny_config,
)
from scanners import PATIENT, phantom, placed, save_cases, save_nifti, save_series, stored_as

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plain_convolutions")]
SPACING = (2, 1, 1)
NEW, NEW_MASK = phantom(99, (9, 14, 13))


def config_for(source, model="ucaps", **changes):
    usual = {"steps": 60, "batch_size": 4, "augment__rotation": 5, "augment__zoom": 0.05}
    return tiny_config(source, model, **usual | changes)


def command(*arguments):
    assert main(list(map(str, arguments))) == 0


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds `data`, whose masks mark their structures with 1 and 7, and `run`."""
    home = tmp_path_factory.mktemp("scans")
    for number in range(20):
        voxels, mask = phantom(number, (8 + number % 3, 12, 10))
        save_series(home / "data" / "images" / f"case{number}", voxels, SPACING)
        save_nifti(home / f"data/labels/case{number}.nii", np.uint8([0, 1, 7])[mask], SPACING)
    config = config_for(home / "data", data__patch=8, data__classes="1=bright,7==dark")
    config.model.channels, config.optimizer.learning_rate = (8,), 0.02
    with capsjax.use_forms(conv="lax"):
        capsjax.train_and_evaluate(config, home / "run")
    return home


def test_it_learns_and_evaluate_gives_the_same_for_each_case(home, capsys):
    result = json.loads((home / "run" / "result.json").read_text())
    assert result["test_dice"] > 0.9 and result["test_auc"] > 0.99
    assert result["test_structures"]["bright"]["hausdorff95"] <= 2
    command("evaluate", home / "run", "--json")
    output = capsys.readouterr()
    assert json.loads(output.out)["test_cases"] == result["test_cases"] and "HD95, mm" in output.err
    rows = list(csv.DictReader((home / "run" / "cases.csv").open()))
    assert [row["structure"] for row in rows] == ["bright", "'=dark"] * 2


def test_a_mask_has_the_geometry_of_its_input_and_the_values_of_training(home, tmp_path):
    way, finer = ((1, 0, 2), (0, 2)), (1, 0.5, 1)
    paths = {
        "a": save_nifti(tmp_path / "in/a.nii", 3 * NEW, SPACING, *way),
        "b": save_nifti(tmp_path / "in/deep/b.nii.gz", NEW.repeat(2, 0).repeat(2, 1), finer),
    }
    save_series(tmp_path / "in/c", NEW, SPACING, flips=(0,))
    command("predict", home / "run", tmp_path / "in", f"--output={tmp_path / 'out'}")
    values = np.uint8([0, 1, 7])[NEW_MASK]
    expected = {
        "a": stored_as(values, placed(SPACING), *way),
        "deep/b": stored_as(values.repeat(2, 0).repeat(2, 1), placed(finer), (2, 1, 0)),
        "c": stored_as(values, placed(SPACING), (2, 1, 0)),
    }
    for name, (mask, affine) in expected.items():
        written = nibabel.load(tmp_path / "out" / f"{name}.nii.gz")
        assert_close(written.affine, affine)
        assert (np.asarray(written.dataobj) == mask).mean() > 0.97
    model = capsjax.load(home / "run")
    [mask], scores = model.segment(paths["a"]), model.predict(list(paths.values()))
    np.testing.assert_array_equal(mask, nibabel.load(tmp_path / "out/a.nii.gz").dataobj)
    np.testing.assert_array_equal(mask, np.array([0, 1, 7])[scores[0].argmax(-1)])
    assert (
        main(["predict", str(home / "run"), str(paths["a"]), f"--output={tmp_path / 'out'}"]) == 2
    )


def test_a_bad_scan_stops_predict_before_any_mask_unless_it_may_be_skipped(home, tmp_path, capsys):
    save_nifti(tmp_path / "in/a.nii", NEW - 1000, SPACING)
    save_nifti(tmp_path / "in/b.nii", np.stack([NEW] * 2, -1), SPACING)
    arguments = ["predict", str(home / "run"), str(tmp_path / "in"), f"--output={tmp_path / 'out'}"]
    assert main(arguments) == 2 and not (tmp_path / "out").exists()
    assert "b.nii: it has 2 channels, and needs 1" in capsys.readouterr().err
    command(*arguments, "--skip-unreadable")
    assert "a.nii seems to be CT" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.nii.gz"]


def test_a_series_of_another_modality_is_refused(home, tmp_path):
    save_series(tmp_path / "ct", NEW, SPACING, Modality="CT")
    with pytest.raises(capsjax.InputError, match="by its header it is not MR"):
        capsjax.load(home / "run").segment(tmp_path / "ct")


def test_other_data_is_scored_by_the_values_of_its_masks(home, tmp_path):
    save_nifti(tmp_path / "images/a.nii", NEW, SPACING)
    save_nifti(tmp_path / "labels/a.nii", np.uint8([0, 0, 7])[NEW_MASK], SPACING)
    [[bright, dark]] = capsjax.load(home / "run").evaluate(tmp_path).dice
    assert bright == 0 and dark > 0.8


class OneScore(capsjax.Model):
    tasks = ("masks",)

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        assert labels is None or labels.dtype == bool
        logits = nn.Conv(1, (3, 3))(images)[..., 0]
        return capsjax.Output(nn.sigmoid(logits), logits=logits)


@pytest.mark.parametrize(
    ("name", "values"), [("segcaps", (9, 9)), ("segcaps", (1, 2)), ("one", (9, 9))]
)
@pytest.mark.usefixtures("own_registries")
def test_any_segmenter_is_scored_as_its_written_masks_are(name, values, tmp_path):
    """The model sees the images at a quarter of their size, at which the lines are lost."""
    capsjax.register_model("one", OneScore)
    random = np.random.default_rng(0)
    for number in range(20):
        mask, (top, left) = np.zeros((64, 64), np.uint8), 4 * random.integers(1, 8, 2)
        mask[top : top + 16, left : left + 16], mask[top + 20 : top + 32, left : left + 24] = values
        mask[random.choice(64, 3)] = values[0]
        image = 200 * (mask / mask.max()) + random.integers(0, 30, mask.shape)
        save_image(tmp_path / f"data/{number}.png", np.uint8(image))
        save_image(tmp_path / f"data/{number}_mask.png", mask)
    config = tiny_config(
        tmp_path / "data", name, steps=200, data__image_size=16, loss__dice_weight=1
    )
    result = capsjax.train_and_evaluate(config, tmp_path / "run")
    command("predict", tmp_path / "run", tmp_path / "data", f"--output={tmp_path / 'out'}")
    assert len(list((tmp_path / "out").iterdir())) == 20
    dice = []
    for case in result["test_cases"]:
        true = np.array(Image.open(tmp_path / "data" / case["path"].replace(".", "_mask.")))
        ours = np.array(Image.open(tmp_path / "out" / case["path"]))
        dice += [metrics.f1_score(true.ravel() == x, ours.ravel() == x) for x in set(values)]
    assert 0.4 < result["test_dice"] == pytest.approx(np.mean(dice))
    command("report", tmp_path / "run")
    assert re.search("<p>Test Dice .* and IoU", (tmp_path / "run/report.html").read_text("utf-8"))


def test_the_report_the_exports_and_the_run_tell_nothing_of_the_patient(home, tmp_path):
    run = shutil.copytree(home / "run", tmp_path / "run")
    command("report", run, f"--files={run / 'files'}")
    command("inspect", f"--data={home / 'data'}", f"--workdir={run / 'inspected'}")
    page = (run / "report.html").read_text("utf-8")
    assert all(x in page for x in ("Overlays", "The worst cases", "HD95, mm", "core1_routed"))
    model = capsjax.load(run)
    for suffix in ("safetensors", "stablehlo", "onnx"):
        capsjax.export(model, run / f"model.{suffix}")
    patch = model.view.model_inputs(NEW)
    expected = model.predict(NEW)
    assert_close(capsjax.load(run / "model.safetensors").predict(NEW), expected, 0)
    exported = jax.export.deserialize(bytearray((run / "model.stablehlo").read_bytes()))
    assert_close(exported.call(patch), model.scorer().scores(patch), 1e-4)
    assert PATIENT.encode() in next((home / "data").rglob("*.dcm")).read_bytes()
    assert not any(PATIENT.encode() in x.read_bytes() for x in run.rglob("*") if x.is_file())


def test_the_analysis_functions_take_cases_of_any_size(home):
    model = capsjax.load(home / "run")
    test = model.test_split()
    images, labels = test.images[:], test.labels[:]
    scores = analysis.robustness(model, images, labels, rotation=(0,), shift=(0.1,), scale=())
    assert_close(scores["rotation"][0], model.evaluate().merit, 0.02)
    assert scores["shift"][0.1] > 0.8 and analysis.plot_mistakes(model, images, labels)
    assert analysis.capsule_health(model, images)["core1_routed"]["mean_length"] > 0.01


def test_a_stopped_run_ends_as_an_unbroken_one_and_two_devices_as_one(tmp_path):
    data = save_cases(tmp_path / "data", 12)
    config = config_for(data, "unet", steps=6, checkpoint_every_steps=2, data__patch=(4, 8, 8))
    stop_after(4, config, tmp_path / "stopped")
    for name in ("stopped", "whole"):
        capsjax.train_and_evaluate(config, tmp_path / name)
    python(
        "-m",
        "capsjax",
        "train",
        *as_flags(config),
        "--model=unet",
        f"--workdir={tmp_path / 'two'}",
        devices=2,
    )
    whole = newest_variables(tmp_path / "whole")
    assert_close(newest_variables(tmp_path / "stopped"), whole, 0)
    assert_close(newest_variables(tmp_path / "two"), whole, 5e-3)


@pytest.fixture
def pictures(tmp_path):
    """Planes of phantoms, of three sizes."""
    for number in range(12):
        voxels, mask = phantom(number, (4, 20, 10 + number % 3))
        save_image(tmp_path / f"data/images/{number}.png", np.uint8(voxels[0] // 3))
        save_image(tmp_path / f"data/masks/{number}.png", mask[0])
    return tmp_path / "data"


def test_folds_of_images_predict_as_one_model_at_each_images_size(pictures, tmp_path):
    config = config_for(
        pictures, "unet", data__folds=2, data__classes="all", data__find_copies=False
    )
    result = capsjax.train_and_evaluate(config, tmp_path / "run")
    assert result["test_count"] == 12 and result["test_dice"] > 0.9
    command("predict", tmp_path / "run", pictures / "images", f"--output={tmp_path / 'out'}")
    for path in (pictures / "masks").iterdir():
        assert (
            np.asarray(Image.open(tmp_path / "out" / path.name)) == Image.open(path)
        ).mean() > 0.95
    command("report", tmp_path / "run")


def test_compare_sets_a_unet_of_like_size_beside_the_capsules(pictures, tmp_path, capsys):
    config = capsjax.get_config("ucaps")
    plans = compare.variants(parse(config), Preparer(pictures), ["dynamic"], [3])
    assert list(plans) == ["dynamic_3", "uniform", "unet"]
    assert abs(plans["unet"].parameters / plans["uniform"].parameters - 1) < 0.03
    sizes = "--config.model.channels=4", "--config.model.types=2", "--config.model.dim=2"
    short = "--steps=3", "--seeds=2", "--rules", "uniform", "--config.optimizer.name=adam"
    command("compare", f"--data={pictures}", *sizes, *short, f"--workdir={tmp_path / 'out'}")
    assert "Dice, %" in (printed := capsys.readouterr().out) and "against unet" in printed


def test_what_a_run_decides_for_scans(tmp_path):
    for number in range(12):
        voxels, mask = phantom(number)
        spacing = (4, 1, 1) if number % 4 else (2, 1, 1)
        save_nifti(
            tmp_path / f"images/{number}.nii", np.where(mask, voxels, voxels - 1300), spacing
        )
        save_nifti(tmp_path / f"labels/{number}.nii", mask, spacing)
    scaling = plan_of(config_for(tmp_path)).view.preprocessing
    assert (scaling.spacing, scaling.shape) == ((4, 1, 1), (8, 16, 16, 1))
    # The structures' 50 to 639, with a margin of a quarter where the data goes further.
    assert scaling.lows[0] == pytest.approx(50 - 589 / 4, abs=5) and scaling.highs[0] == 639
    assert plan_of(config_for(tmp_path, data__image_size=6)).view.preprocessing.spacing == (8, 2, 2)
    refused = {
        "one for each of the data's 3 axes": {"data__patch": (8, 8)},
        "over the limit of 33,554,432": {"data__patch": 4000},
        "patches, and the limit is": {"data__spacing": 1e-4},
        "Check its header, and data.spacing": {"data__spacing": 1e4},
    }
    for cause, changes in refused.items():
        with pytest.raises(capsjax.InputError, match=cause):
            capsjax.train_and_evaluate(config_for(tmp_path, **changes), tmp_path / "run")
        assert not (tmp_path / "run").exists()
    with pytest.raises(capsjax.InputError, match="Try --model=ucaps"):
        plan_of(config_for(tmp_path, "segcaps"))


@pytest.mark.parametrize("name", ["fast_capsnet", "rescaps"])
def test_volumes_with_two_contrasts_are_classified(name, tmp_path, capsys):
    for number in range(30):
        voxels = phantom(0)[0] + np.int16(normal(number, 8, 12, 10, scale=10))
        kind = "ab"[number % 2]
        save_nifti(tmp_path / f"data/{kind}/{number}_t1.nii", voxels, SPACING)
        second = voxels if number % 2 else 700 - voxels
        save_nifti(tmp_path / f"data/{kind}/{number}_t2.nii", second, SPACING, flips=(1,))
    run, changes = tmp_path / "run", {"augment__rotation": 0, "augment__zoom": 0, "batch_size": 8}
    config = config_for(tmp_path / "data", name, data__find_copies=False, **changes)
    config.optimizer.learning_rate = 3e-4 if name == "fast_capsnet" else 0.01
    assert capsjax.train_and_evaluate(config, run)["test_accuracy"] == 1
    model = capsjax.load(run)
    assert model.predict(tmp_path / "data" / "b").argmax(1).tolist() == [1] * 15
    if name == "rescaps":
        command("report", run)
        assert main(["heatmap", str(run), str(tmp_path / "data")]) == 2
        assert "takes volumes" in capsys.readouterr().err
        with pytest.raises(capsjax.InputError, match="has volumes, and matrix_caps takes images"):
            plan_of(tiny_config(tmp_path / "data", "matrix_caps"))


def test_a_classifier_of_volumes_is_compared_with_a_resnet_of_like_size():
    data = normal(0, 20, 8, 8, 8, 1), np.arange(20) % 2
    plans = compare.variants(parse(capsjax.get_config("rescaps")), Preparer(data), [], [3])
    weights = [compare.encoder_weights(plans[name]) for name in ("cnn", "uniform")]
    assert abs(weights[0] / weights[1] - 1) < 0.15
