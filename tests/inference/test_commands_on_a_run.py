"""From a folder of images through train, evaluate, predict, export and fine-tuning."""

import csv
import shutil

import jax.export
import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.cli.main import main
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset

from helpers import (
    FOR_IMAGES,
    as_flags,
    assert_close,
    easy_images,
    plan_of,
    save_image,
    segments,
    tiny_config,
    untrained,
)

pytestmark = pytest.mark.slow

NAMES = ["=1+1", "chèvre <b>", "dog"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds `data`, with images of two sizes, and `run`."""
    home = tmp_path_factory.mktemp("own")
    for number, (image, label) in enumerate(zip(*easy_images(60), strict=True)):
        scale = 2 if number % 4 else 3
        pixels = image.repeat(scale, 0).repeat(scale, 1).astype(np.uint16) * 16
        save_image(home / "data" / NAMES[label] / f"@{number:02}.PNG", pixels)
    config = tiny_config(home / "data", steps=60, data__image_size=8)
    assert main(["train", *as_flags(config), f"--workdir={home / 'run'}"]) == 0
    return home


def test_evaluate_scores_the_held_out_images_also_in_another_folder(home, tmp_path, capsys):
    assert main(["evaluate", str(home / "run")]) == 0
    output = capsys.readouterr().out
    assert "(6 of 6), balanced accuracy 100.00%" in output
    assert {"precision", "recall", "predicted"} <= set(output.split())
    shutil.copytree(home / "data" / NAMES[0], tmp_path / "Dog")
    assert capsjax.load(home / "run").evaluate(tmp_path).confusion[2].tolist() == [20, 0, 0]
    assert main(["evaluate", str(home / "run"), f"--data={tmp_path}"]) == 0
    output = capsys.readouterr()
    assert "Training accuracy" in output.out
    assert "seen 18 of the 20 images" in output.err


def test_files_are_prepared_for_prediction_as_for_training(home):
    model = capsjax.load(home / "run")
    stored = load_dataset(home / "data", Reading(8)).splits["train"].images
    # In the same batches as the files, because some CPUs round each batch size differently.
    size = model.config.batch_size
    expected = [model.predict(stored[at : at + size]) for at in range(0, len(stored), size)]
    np.testing.assert_array_equal(model.predict(home / "data"), np.concatenate(expected))
    path = home / "data" / "dog" / "@02.PNG"
    assert_close(model.predict([np.asarray(Image.open(path))]), model.predict([str(path)]))


def test_predict_writes_names_as_text(home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(home / "data" / NAMES[0])
    assert main(["predict", str(home / "run"), "@00.PNG", f"--output={tmp_path / 'p.csv'}"]) == 0
    header, row = csv.reader((tmp_path / "p.csv").read_text("utf-8").splitlines())
    assert header == ["path", "class", "'=1+1", *NAMES[1:]]
    assert (row[:2], np.argmax(np.float32(row[2:]))) == (["'@00.PNG", "'=1+1"], 0)
    assert main(["predict", str(home / "run"), ".", "gone.png"]) == 2
    assert "gone.png: No such file" in capsys.readouterr().err
    assert main(["predict", str(home / "run"), ".", "gone.png", "--skip-unreadable"]) == 0
    assert capsys.readouterr().out.count("=1+1") == 20


def test_what_a_recipe_leaves_open_is_decided_from_the_data():
    images, labels = easy_images(200, classes=4)
    plan = plan_of(capsjax.get_config("rescaps"), (images, labels == 0))
    settings = plan.settings
    assert (settings.batch_size, settings.model.options["types"]) == (16, 8)
    assert (settings.augment.flip, settings.undecided) == (False, set())
    assert_close(list(plan.trainer.class_weights), [2 / 3, 2], 0.01)


def test_fine_tuning_keeps_the_body_and_renews_the_class_layer(home):
    before = capsjax.load(home / "run").variables["params"]
    config = tiny_config("", init_from=str(home / "run"), model__types=99)
    params = plan_of(config, easy_images(60, side=12)).first_state().variables["params"]
    assert_close(params["cell1_layer1"], before["cell1_layer1"], 0)
    assert (params["classes"]["transforms"] != before["classes"]["transforms"]).all()


def test_fine_tuning_resumes_with_its_own_model_when_the_parent_has_changed(home, tmp_path):
    data, parent = easy_images(60), tmp_path / "parent.safetensors"
    config = tiny_config("", init_from=str(parent))
    capsjax.export(capsjax.load(home / "run"), parent)
    earlier = plan_of(config, data).description
    other = plan_of(tiny_config("", model__pooled_cells=1), data)
    parent.unlink()
    capsjax.export(untrained(other), parent)
    assert "pooled_cells" in earlier.difference(plan_of(config, data).description)
    assert earlier.difference(plan_of(config, data, earlier).description) is None


@pytest.mark.usefixtures("plain_convolutions")
def test_several_labels_train_from_arrays_in_memory(tmp_path):
    present = np.random.default_rng(0).random((100, 2)) < 0.5
    grain = np.random.default_rng(1).uniform(0, 0.1, (100, 4, 4, 2))
    images = (0.9 * present[:, None, None] + grain).astype(np.float32)
    config = tiny_config("", steps=60, loss__balanced=True)
    assert capsjax.train_and_evaluate(config, tmp_path, (images, present))["test_macro_f1"] == 1
    assert (capsjax.load(tmp_path).predict(np.ones((1, 4, 4, 2))) > 0.5).all()


@pytest.mark.parametrize("name", FOR_IMAGES)
@pytest.mark.usefixtures("plain_convolutions")
def test_every_model_learns_and_runs_the_same_when_exported(name, tmp_path):
    images, labels = easy_images(120)
    data = images, images[..., 0] > 128 if segments(name) else labels
    rate = capsjax.get_config(name).optimizer.learning_rate
    config = tiny_config(
        "", name, steps=60, batch_size=12, optimizer__learning_rate=max(rate, 0.01)
    )
    assert capsjax.train_and_evaluate(config, tmp_path, data)["test_accuracy"] > 0.65
    expected = (model := capsjax.load(tmp_path)).predict(images[:12])
    capsjax.export(model, tmp_path / "model.safetensors")
    assert_close(capsjax.load(tmp_path / "model.safetensors").predict(images[:12]), expected, 0)
    capsjax.export(model, tmp_path / "model.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    assert_close(exported.call(np.float32(images[:5] / 255)), expected[:5], 1e-3)
    if segments(name):
        path = save_image(tmp_path / "in" / "a.bmp", images[0].repeat(2, 1))
        assert main(["predict", str(tmp_path), str(path), f"--output={tmp_path / 'out'}"]) == 0
        assert Image.open(tmp_path / "out" / "a.png").size == (16, 8)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in FOR_IMAGES),
        (
            "rescaps",
            {"model__pooled_cells": 9, "model__whitening": True, "model__decoder": "apart"},
        ),
        ("rescaps", {"model__routed_layers": "all", "model__inner_votes": "windowed"}),
        ("group_caps", {"model__features": (4, 4)}),
    ],
)
def test_onnx_runs_the_same_in_onnxruntime(name, options, tmp_path):
    pytest.importorskip("jax2onnx")
    images, labels = easy_images(60)
    data = images, images[..., 0] > 128 if segments(name) else labels
    plan = plan_of(tiny_config("", name, **options), data)
    model = untrained(plan)
    capsjax.export(model, path := tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    for count in (1, 5):
        [scores] = session.run(None, {"images": np.float32(images[:count] / 255)})
        assert_close(scores, model.predict(images[:5])[:count], 1e-4)


def test_a_model_file_in_half_precision_is_close_and_names_no_folder(home, tmp_path):
    model, path = capsjax.load(home / "run"), tmp_path / "half.safetensors"
    capsjax.export(model, path, half=True)
    assert str(home).encode() not in path.read_bytes()
    assert capsjax.load(path).class_names == NAMES
    assert_close(capsjax.load(path).predict(home / "data"), model.predict(home / "data"), 0.01)


@pytest.mark.usefixtures("plain_convolutions")
def test_the_shipped_model_has_its_recipe_and_takes_a_sky_for_an_airplane(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cifar10").mkdir()  # A folder of data does not hide it.
    model, recipe = capsjax.load("cifar10"), capsjax.get_config("cifar10")
    recipe.augment.flip = True
    assert model.config == recipe
    sky = np.full((1, 32, 32, 3), (120, 170, 240), np.uint8)
    scores = model.predict(sky)[0]
    assert model.class_names[scores.argmax()] == "airplane"
    assert scores[0] > scores[1:].max()  # Of NaNs or equal scores, argmax also picks the first.


def test_a_folder_alone_resumes_with_its_own_config(home, tmp_path, capsys):
    run = shutil.copytree(home / "run", tmp_path / "run")
    (run / "result.json").unlink()
    assert main(["train", f"--workdir={run}"]) == 0
    assert "Resuming from step 60" in capsys.readouterr().out
    assert main(["train", f"--workdir={tmp_path}"]) == 2


@pytest.mark.parametrize("suffix", [".onnx", ".stablehlo"])
def test_weights_beyond_what_a_format_holds_are_refused_at_once(suffix, finished_run, tmp_path):
    model = capsjax.load(finished_run)
    model.variables = {"params": {"huge": np.broadcast_to(np.float32(0), 2**29)}}
    with pytest.raises(capsjax.InputError, match="2.1 GB.*Use .safetensors"):
        capsjax.export(model, tmp_path / f"model{suffix}")
