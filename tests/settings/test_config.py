from pathlib import Path

import numpy as np
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.models.registry import get_model_class
from capsjax.settings.parsing import overridden, parse, values_of
from capsjax.training.optimizer import make_schedule
from capsjax.training.timetable import Timetable
from capsjax.views.whole import Whole

import bodies
from helpers import ROOT, assert_close, easy_images, plan_of, segments


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.py")), ids=lambda p: p.stem)
def test_every_config_builds_by_name_and_by_path(path, tmp_path):
    config = capsjax.get_config(path)
    assert config == capsjax.get_config(path.stem)
    if "backbone" in config.model:
        config.model.backbone = str(bodies.write_dinov2(tmp_path))
    images, labels = easy_images(20, classes=2, side=32)
    if not get_model_class(config.model.name).takes_images:
        images = images[:, 0].astype(np.float32)
        config.data.axes = 1
    data = images, images[..., 0] > 128 if segments(config.model.name) else labels
    assert plan_of(config, data).parameters > 1000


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
        ("loss.class_weights", "2", (2.0,)),
        ("model.types", "None", None),
    ],
)
def test_values_are_read_as_people_type_them(key, text, value):
    read = values_of(overridden(parse({}), {key: text}))[key]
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
        ("loss.class_weights", "1,-1", "loss.class_weights must be at least 0"),
        ("epochs", "nan", "must be a number"),
        ("remat", "2", "true or false"),
        ("seed", "None", "whole number"),
        ("model.dims", "4,x", "model.dims"),
        ("model.last_dim", "1e12", "at most"),
        ("model.head_init_scale", "inf", "must be a number"),
        ("model.num_classes", "3", "no config key"),
    ],
)
def test_mistakes_are_named(key, text, message):
    with pytest.raises(capsjax.InputError, match=message):
        overridden(parse({}), {key: text})


def test_values_from_numpy_and_paths_become_plain():
    given = {"seed": np.int64(3), "epochs": np.float32(2), "model.dims": np.array([4, 8])}
    values = values_of(parse(given | {"data.source": Path("a")}))
    assert repr([values[key] for key in (*given, "data.source")]) == "[3, 2.0, (4, 8), 'a']"


def test_help_lists_the_keys(capsys):
    with pytest.raises(SystemExit):
        main(["compare", "--help"])
    assert "optimizer.warmup (default: 0.0)\n      The fraction" in capsys.readouterr().out


def test_the_schedule_stretches_with_the_run():
    settings = parse({"epochs": 2.5, "optimizer.learning_rate": 1})
    assert Timetable(settings, steps_per_epoch=10, view=Whole(None)).steps == 25
    for steps in (20, 2000):
        assert_close(make_schedule(settings.optimizer, steps)(steps * 3 // 4), 0.25)
    halving = overridden(settings, {"optimizer.schedule": "halving"}).optimizer
    assert_close([make_schedule(halving, 100)(n) for n in (9, 10, 25)], [1, 0.5, 0.25])


@pytest.mark.parametrize(("epoch", "validations"), [(60, [60, 120, 130]), (8, [56, 112, 130])])
def test_validation_ends_an_epoch_at_most_every_50_steps(epoch, validations):
    timetable = Timetable(parse({"steps": 130}), steps_per_epoch=epoch, view=Whole(None))
    assert list(filter(timetable.validates_at, range(1, 131))) == validations
