"""Files of every stored format open, predict and resume."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.data.pictures import Decoding
from capsjax.runs.description import FORMAT_VERSION, Description
from capsjax.settings.parsing import changed

from helpers import ROOT, assert_close, easy_images, plan_of, save_image, tiny_config
from scanners import save_cases

FIXTURES = ROOT / "tests" / "formats"
VERSIONS = [*(str(n + 1) for n in range(FORMAT_VERSION)), "3/on_a_backbone"]
every_format = pytest.mark.parametrize("version", VERSIONS)


@every_format
@pytest.mark.parametrize("name", ["run", "model.safetensors"])
@pytest.mark.usefixtures("plain_convolutions")
def test_it_opens(version, name):
    model = capsjax.load(FIXTURES / version / name)
    assert model.class_names == ["0", "1", "2"]
    scores = json.loads((FIXTURES / version / "scores.json").read_text())
    assert_close(model.predict(easy_images(3)[0]), scores, 1e-2)


@pytest.mark.slow
@every_format
def test_it_resumes(version, npz, tmp_path, capsys):
    run = shutil.copytree(FIXTURES / version / "run", tmp_path / "run")
    assert capsjax.train_and_evaluate(capsjax.load(run).config, run, npz)["test_accuracy"] == 1
    assert "Resuming from step 40" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_a_segmenter_of_scans_opens_and_resumes(tmp_path, capsys):
    home, data = FIXTURES / "4" / "structures", save_cases(tmp_path / "data", 12, spacing=(2, 1, 1))
    scores = json.loads((home / "scores.json").read_text())
    for name in ("run", "model.safetensors"):
        model = capsjax.load(home / name)
        assert_close(model.predict(data / "images" / "case0.nii.gz")[0, 4, :, 4], scores, 1e-2)
    run = shutil.copytree(home / "run", tmp_path / "run")
    assert capsjax.train_and_evaluate(model.config, run, data)["test_dice"] > 0.8
    assert "Resuming from step 40" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["run/config.json", "model.safetensors"])
def test_a_newer_format_is_refused_by_name(name, tmp_path):
    path = shutil.copytree(FIXTURES / "1", tmp_path / "1") / name
    head, key, tail = path.read_bytes().partition(b"format_version")
    path.write_bytes(head + key + tail.replace(b"1", b"9", 1))
    message = f"has format 9, and this capsjax reads up to {FORMAT_VERSION}"
    with pytest.raises(capsjax.InputError, match=message):
        capsjax.load(tmp_path / "1" / name.split("/")[0])


def test_a_run_of_format_1_goes_on_with_the_pixels_that_it_had_from_its_jpegs(tmp_path):
    for number, (image, label) in enumerate(zip(*easy_images(30, side=64), strict=True)):
        save_image(tmp_path / str(label) / f"{number}.jpg", image)
    earlier = Description.from_json((FIXTURES / "1/run/config.json").read_text(), "")
    assert earlier.decoding == Decoding.EXACT

    def pixels(plan):
        return {x.tobytes() for split in plan.dataset.splits.values() for x in split.images[:]}

    # Format 1 decodes at full size, resizes in floats, and rounds once.
    whole = (Image.open(path).convert("F") for path in tmp_path.rglob("*.jpg"))
    resized = (np.asarray(image.resize((8, 8), Image.Resampling.BILINEAR)) for image in whole)
    expected = {np.uint8(image.round()).tobytes() for image in resized}
    config = tiny_config(tmp_path, data__image_size=8)
    assert pixels(plan_of(config, earlier=earlier)) == expected != pixels(plan_of(config))


def test_a_run_that_began_under_the_earlier_recipe_resumes_with_the_same_config(npz):
    config = capsjax.get_config("rescaps")
    config.data.source = str(npz)
    today = plan_of(config).description
    then = changed(today.settings, {"epochs": 10, "model.decoder_side": 0})
    earlier = dataclasses.replace(today, settings=then, decoding=Decoding.EXACT)
    assert earlier.difference(today) is not None
    assert earlier.difference(plan_of(config, earlier=earlier).description) is None
    config.epochs = 20
    assert "epochs" in earlier.difference(plan_of(config, earlier=earlier).description)
