import re

import pytest

import capsjax
from capsjax.training.config import complete, flatten, override, total_steps
from capsjax.training.optimizer import make_schedule
from capsjax.training.plan import make_plan

from helpers import ROOT, assert_close, easy_images


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.py")), ids=lambda p: p.stem)
def test_every_config_builds_by_name_and_by_path(path):
    config = capsjax.get_config(path)
    assert config == capsjax.get_config(path.stem)
    images, labels = easy_images(20, classes=2, side=32)
    data = images, images[..., 0] > 128 if config.model.name == "segcaps" else labels
    assert make_plan(config, data, None).trainer.parameters > 1000


def test_the_manual_explains_every_key():
    manual = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    keys = {key for key in flatten(capsjax.get_config()) if not key.startswith("model.")}
    assert keys <= set(re.findall(r"`([\w.]+)`", manual))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("augment.flip", "TRUE", True),
        ("augment.flip", "false", False),
        ("steps", "1e3", 1000),
        ("steps", "none", None),
        ("model.dims", "4, 8", (4, 8)),
        ("model.dims", "[4]", (4,)),
        ("optimizer.learning_rate", "1", 1.0),
        ("data.source", "2024", "2024"),
    ],
)
def test_values_are_read_as_people_type_them(key, text, value):
    read = flatten(override(capsjax.get_config(), {key: text}))[key]
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("batchsize", "8", "closest is 'batch_size'"),
        ("batch_size", "0", "at least 1"),
        ("batch_size", "2.5", "whole number"),
        ("epochs", "0", "more than 0"),
        ("optimizer.learning_rate", "fast", "must be a number"),
        ("optimizer.name", "sgd", "adam, muon"),
        ("data.validation_fraction", "20", "below 1"),
    ],
)
def test_mistakes_are_named(key, text, message):
    with pytest.raises(capsjax.InputError, match=message):
        override(capsjax.get_config(), {key: text})


def test_the_schedule_stretches_with_the_run():
    config = complete({"epochs": 2.5, "optimizer.learning_rate": 1})
    assert total_steps(config, steps_per_epoch=10) == 25
    for steps in (20, 2000):
        assert_close(make_schedule(config.optimizer, steps)(steps * 3 // 4), 0.25)
    config.optimizer.schedule = "halving"
    assert_close([make_schedule(config.optimizer, 100)(n) for n in (9, 10, 25)], [1, 0.5, 0.25])
