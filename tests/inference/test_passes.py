"""Scoring a trained model with another number of routing passes."""

import json

import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.inference.passes import with_passes
from capsjax.inference.trained import TrainedModel

from helpers import ROOT, assert_close, easy_images, plan_of, tiny_config, untrained

pytestmark = pytest.mark.usefixtures("plain_convolutions")
STORED = ROOT / "tests" / "formats" / "5" / "model.safetensors"


def test_one_pass_is_uniform_routing_in_every_layer_and_every_fold():
    images = easy_images(3)[0]
    model = capsjax.load(STORED)
    uniform = model.module.clone(rule="uniform", class_rule="uniform")
    expected = uniform.apply(model.variables, model.preprocessing(images)).scores
    assert abs(model.predict(images) - expected).max() > 0.01
    for given in (model, TrainedModel(model.description, model.members * 2)):
        assert_close(with_passes(given, 1).predict(images), expected)


def test_the_command_takes_passes_and_records_them(npz, capsys):
    def evaluate(*flags):
        assert main(["evaluate", str(STORED), f"--data={npz}", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    assert evaluate("--passes=1")["passes"] == 1
    assert main(["evaluate", str(STORED), "--passes=0"]) == 2
    assert "passes must be" in capsys.readouterr().err


def test_a_model_that_does_not_route_has_no_passes(npz):
    plan = plan_of(tiny_config(npz, "shallow_cnn"))
    with pytest.raises(capsjax.InputError, match="shallow_cnn does not route"):
        with_passes(untrained(plan), 1)
