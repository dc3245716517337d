"""Heat maps, probabilities and measures, as a user asks for them."""

import csv
import json
import shutil
import sys
import time

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax import analysis, messages
from capsjax.cli.main import main

from helpers import ROOT, assert_close, easy_images, plan_of, save_image, tiny_config, untrained

pytestmark = pytest.mark.usefixtures("plain_convolutions")


class Spotter(capsjax.Model):
    """Scores a class by the brightest pixel in that class's channel."""

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        self.param("unused", nn.initializers.zeros, ())
        return capsjax.Output(images.max((1, 2)))


def spotted(height, width, *places):
    image = np.full((height, width, 3), 20, np.uint8)
    for channel, (row, column) in enumerate(places):
        image[row - 4 : row + 4, column - 4 : column + 4, channel] = 250 - 50 * channel
    return image


def peak(heat):
    return np.unravel_index(heat.argmax(), heat.shape)


@pytest.mark.usefixtures("own_registries")
def test_a_heat_map_peaks_where_each_class_has_its_evidence(tmp_path):
    capsjax.register_model("spotter", Spotter)
    images, labels = easy_images(30, side=48)
    config = tiny_config("", "spotter", data__standardize=False, data__image_size=36)
    plan = plan_of(config, (images.repeat(3, -1), labels))
    model = untrained(plan)
    image = spotted(90, 120, (20, 95), (65, 30))
    for_first, for_second = (analysis.heat_map(model, image, name) for name in (None, "1"))
    assert for_first.shape == (90, 120)
    np.testing.assert_allclose([peak(for_first), peak(for_second)], [(20, 95), (65, 30)], atol=6)
    assert for_first[65, 30] < 0 and abs(for_first[85, 115]) < 1e-3 * for_first.max()
    assert_close(analysis.heat_map(model, save_image(tmp_path / "a.png", image)), for_first)


@pytest.mark.slow
def test_the_heat_map_of_trained_capsules_finds_the_spot_that_makes_the_class(tmp_path):
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 80, (400, 24, 24, 1), np.uint8), np.arange(400) % 2
    places = random.integers(3, 21, (400, 2))
    for image, (row, column) in zip(images[1::2], places[1::2], strict=True):
        image[row - 2 : row + 2, column - 2 : column + 2] = 255
    config = tiny_config("", steps=200, batch_size=16, model__dims=(4, 4), model__strides=(2, 2))
    capsjax.train_and_evaluate(config, tmp_path / "run", (images[20:], labels[20:]))
    model = capsjax.load(tmp_path / "run")
    peaks = [peak(analysis.heat_map(model, image, "1")) for image in images[1:20:2]]
    np.testing.assert_allclose(peaks, places[1:20:2], atol=4)


def test_the_command_draws_at_the_images_own_size_and_overwrites_nothing(folder_run, tmp_path):
    image = save_image(tmp_path / "wide.jpg", spotted(30, 50, (9, 9)))
    command = ["heatmap", str(folder_run / "run"), str(image), f"--output={tmp_path / 'out'}"]
    assert main([*command, "--class=nothing"]) == 2
    assert main([*command, "--class=b"]) == 0
    assert Image.open(tmp_path / "out/wide.png").size == (50, 30)
    assert main(command) == 2


def test_probabilities_sum_to_one_and_travel_with_the_model(folder_run, tmp_path):
    model, folder = capsjax.load(folder_run / "run"), folder_run / "data/b"
    capsjax.export(model, file := tmp_path / "model.safetensors")
    assert capsjax.load(file).calibration == model.calibration and model.calibration.images
    output = tmp_path / "out.csv"
    for _ in range(2):
        assert (
            main(["predict", str(file), str(folder), "--probabilities", f"--output={output}"]) == 0
        )
    written = np.array([row[2:] for row in csv.reader(output.read_text().splitlines())][1:], float)
    assert_close(written, model.probabilities(folder))
    assert_close(written.sum(1), np.ones(30))
    np.testing.assert_array_equal(written.argmax(1), model.predict(folder).argmax(1))


def test_an_older_run_is_calibrated_when_its_data_is_at_hand(npz, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, images = capsjax.load(ROOT / "tests/formats/1/run"), easy_images(3)[0]
    with pytest.raises(capsjax.InputError, match="has no calibration"):
        model.probabilities(images)
    shutil.copy(npz, model.config.data.source)
    assert_close(model.probabilities(images).sum(1), np.ones(3))
    assert model.calibration.images == 12


def test_evaluate_writes_what_the_run_found(folder_run, tmp_path, capsys):
    run, output = folder_run / "run", tmp_path / "measures.json"
    capsys.readouterr()
    assert main(["evaluate", str(run), "--json", f"--output={output}"]) == 0
    record, result = json.loads(output.read_text()), json.loads((run / "result.json").read_text())
    assert json.loads(capsys.readouterr().out) == record
    for key in ("test_accuracy", "test_auc", "test_accuracy_interval"):
        assert record[key] == pytest.approx(result[key])
    assert [x["class"] for x in record["classes"]] == ["a", "b", "c"]
    assert record["groups"] == record["test_count"] / 6
    assert main(["evaluate", str(run), f"--output={run / 'result.json'}"]) == 2


def test_a_long_wait_says_what_it_is_for_and_a_short_one_nothing(monkeypatch, capsys):
    monkeypatch.setattr(sys, "__stdout__", sys.stdout)
    with messages.waiting("Quick"):
        pass
    monkeypatch.setattr(messages, "_FIRST_SILENCE", 0)
    said, deadline = "", time.monotonic() + 60
    with messages.waiting("Outer"), messages.only_warnings(), messages.waiting("Inner"):
        while not said and time.monotonic() < deadline:
            said = capsys.readouterr().out
            time.sleep(0.05)
    assert said.startswith("Outer… ")
