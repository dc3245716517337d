"""Runs that predict numbers."""

import dataclasses
import json

import jax.export
import numpy as np
import pytest

import capsjax
from capsjax.cli.main import main

import bodies
from helpers import as_flags, plan_of, save_image, stop_after, tiny_config, untrained

pytestmark = pytest.mark.usefixtures("plain_convolutions")


def spots(count, axes=2):
    """Noisy cases of many brightnesses, and two targets in unlike units that follow those."""
    random = np.random.default_rng(0)
    levels = random.uniform(60, 190, count)
    noise = random.uniform(-40, 40, (count, *[8] * axes, 1))
    cases = np.expand_dims(levels, tuple(range(1, axes + 2))) + noise
    return cases.astype(np.uint8), np.c_[1e6 + 10 * levels, -1e-5 * levels]


IMAGES, TARGETS = spots(150)


def config_for(source="", model="resnet", **changes):
    return tiny_config(source, model, **{"steps": 100, "batch_size": 16} | changes)


@pytest.mark.parametrize("model", ["rescaps", "resnet", "capsnet", "shallow_caps", "signal_caps"])
def test_no_recipe_augments_a_regression_unless_it_is_asked_to(model):
    large = np.random.default_rng(0).integers(0, 255, (30, 64, 64), np.uint8)
    data = large[:, 0] if model == "signal_caps" else large, TARGETS[:30, 0]
    assert any(
        x
        for _, x in plan_of(
            capsjax.get_config(model), (data[0], np.arange(30) % 2)
        ).settings.augment
    )
    settings = plan_of(config := capsjax.get_config(model), data).settings
    assert settings.loss.name == "huber" and not any(x for _, x in settings.augment)
    config.augment.brightness = 0.2
    assert {key for key, x in plan_of(config, data).settings.augment if x} == {"brightness"}


def test_the_scaling_is_of_the_training_cases_alone():
    data = {"x_train": IMAGES[:100], "y_train": TARGETS[:100], "x_test": IMAGES[100:]}
    plan = plan_of(config_for(), data | {"y_test": TARGETS[100:] + 1e9})
    assert plan.description.task.means == pytest.approx(plan.dataset.splits["train"].labels.mean(0))


def test_a_target_that_does_not_vary_is_refused():
    with pytest.raises(capsjax.InputError, match="'y' does not vary"):
        plan_of(config_for(), (IMAGES, np.full(150, 0.5)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["capsnet", "fast_capsnet", "matrix_caps", "group_caps", "shallow_caps"]
)
def test_any_classifier_takes_a_step_on_values(name):
    plan = plan_of(tiny_config("", name), (IMAGES.repeat(3, 1).repeat(3, 2), TARGETS))
    whole, own = next(plan.feed.inputs(0))
    _, metrics = plan.feed.step(plan.first_state(), *whole, own=own)
    assert 0 < metrics.loss < 100 and untrained(plan).predict(
        IMAGES[:3].repeat(3, 1).repeat(3, 2)
    ).shape == (3, 2)


@pytest.mark.slow
def test_a_list_of_values_goes_through_the_commands_in_its_own_units(tmp_path, capsys):
    lines = ["image,mass,charge"]
    for number, (image, (mass, charge)) in enumerate(zip(IMAGES, TARGETS, strict=True)):
        save_image(tmp_path / "data" / f"{number}.png", image)
        lines.append(f"{number}.png,{mass},{charge if number % 10 else ''}")
    (listed := tmp_path / "data" / "list.csv").write_text("\n".join(lines))
    run, config = tmp_path / "run", config_for(listed, "rescaps", data__target="mass,charge")
    stop_after(
        50,
        config_for(listed, "rescaps", data__target="mass,charge", checkpoint_every_steps=50),
        run,
    )
    assert main(["train", *as_flags(config), f"--workdir={run}"]) == 0
    result = json.loads((run / "result.json").read_text())
    assert result["test_r2"] > 0.8 and result["test_baseline_r2"] <= 0
    assert "test_accuracy" not in result and result["validation_mae"] < result["test_baseline_mae"]

    model = capsjax.load(run)
    predicted = model.predict(IMAGES)
    assert (abs(predicted - TARGETS).mean(0) < 0.4 * TARGETS.std(0)).all()
    assert model.evaluate().mae == pytest.approx(result["test_mae"], rel=1e-3)
    assert main(["evaluate", str(run)]) == 0 and "the baseline" in capsys.readouterr().out
    for _ in range(2):
        assert (
            main(
                [
                    "predict",
                    str(run),
                    str(tmp_path / "data" / "1.png"),
                    f"--output={tmp_path / 'p.csv'}",
                ]
            )
            == 0
        )
    header, row = (tmp_path / "p.csv").read_text().splitlines()
    assert header == '"path","predicted mass","predicted charge"'
    assert (abs(np.array(row.split(",")[1:], float) - predicted[1]) < 1e-3 * TARGETS.std(0)).all()
    assert (
        main(["predict", str(run), str(tmp_path / "data"), f"--output={run / 'predictions.csv'}"])
        == 2
    )
    assert main(["report", str(run)]) == 0
    page = (run / "report.html").read_text("utf-8")
    assert all(
        x in page for x in ("Predicted against true", "The worst mistakes", "Where it looked")
    )
    assert main(["robustness", str(run)]) == 2


@pytest.mark.slow
def test_each_fold_has_its_own_scaling_and_exports_keep_the_units(tmp_path):
    data = {"x_train": IMAGES, "y_train": TARGETS[:, 0], "groups_train": np.arange(150) // 5}
    result = capsjax.train_and_evaluate(config_for(data__folds=2), tmp_path / "run", data)
    assert result["test_count"] == 150 and result["test_r2"] > 0.8
    model = capsjax.load(tmp_path / "run")
    assert len({x.description.task.means for x in model.members}) == 2
    again = model.evaluate(data).result()
    assert [again[x] for x in ("test_mae", "test_baseline_mae")] == pytest.approx(
        [result["test_mae"], result["test_baseline_mae"]], rel=1e-3
    )
    expected = model.predict(IMAGES[:4])
    capsjax.export(model, tmp_path / "m.safetensors")
    assert capsjax.load(tmp_path / "m.safetensors").predict(IMAGES[:4]) == pytest.approx(
        expected, abs=0.01
    )
    capsjax.export(model, tmp_path / "m.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    assert np.asarray(exported.call(np.float32(IMAGES[:4] / 255))) == pytest.approx(
        expected, abs=0.5
    )


@pytest.mark.slow
def test_volumes_have_values(tmp_path):
    volumes, targets = spots(80, axes=3)
    config = config_for(model="rescaps", steps=60, batch_size=8)
    assert capsjax.train_and_evaluate(config, tmp_path, (volumes, targets[:, 0]))["test_r2"] > 0.5


@pytest.mark.slow
def test_compare_on_a_backbone_ranks_by_the_error(tmp_path, capsys):
    np.savez(tmp_path / "spots.npz", x_train=IMAGES, y_train=TARGETS[:, 0])
    bodies.write_dinov2(tmp_path / "body", patch=56)
    flags = [f"--data={tmp_path / 'spots.npz'}", f"--backbone={tmp_path / 'body'}", "--steps=300"]
    assert (
        main(["compare", *flags, "--seeds=2", "--rules=dynamic", f"--workdir={tmp_path / 'c'}"])
        == 0
    )
    rows = json.loads((tmp_path / "c" / "compare.json").read_text())
    assert [x["variant"] for x in rows] == ["dynamic_3", "uniform", "linear"]
    assert all(x["measure"] == "mae" and 1 < x["score"] < 0.7 * TARGETS[:, 0].std() for x in rows)
    assert "| MAE" in capsys.readouterr().out


def test_a_run_that_had_ages_as_classes_before_they_were_refused_still_resumes():
    ages = 20 + np.arange(150) % 15 * 2 + np.arange(150) // 75
    data = {"x_train": IMAGES, "y_train": ages, "x_test": IMAGES[:9] // 2, "y_test": ages[:9]}
    run = plan_of(config_for(data__label="y"), data).description
    with pytest.raises(capsjax.InputError, match="--target=y"):
        plan_of(config_for(), data)
    assert (
        plan_of(config_for(), data, dataclasses.replace(run, began_in=9)).dataset.task == run.task
    )


@pytest.mark.slow
def test_one_validation_case_has_an_error_and_no_r2(tmp_path):
    config = config_for(steps=2, data__validation_fraction=0.01)
    result = capsjax.train_and_evaluate(config, tmp_path, (IMAGES[:30], TARGETS[:30, 0]))
    assert result["validation_mae"] > 0 and "validation_r2" not in result
