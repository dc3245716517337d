"""Cross-validation, early stopping, and training a run for longer."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from sklearn import metrics

import capsjax
from capsjax.cli.main import main
from capsjax.data.sources import load_dataset
from capsjax.data.split import folds, membership

from helpers import (
    as_flags,
    assert_close,
    contents,
    easy_images,
    plan_of,
    read_rows,
    stop_after,
    tiny_config,
    write_folders,
)

pytestmark = pytest.mark.usefixtures("plain_convolutions")


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 8, 1), np.uint8)


@pytest.mark.parametrize("grouped", [False, True])
def test_each_image_is_tested_once_and_never_beside_its_group_or_its_copies(grouped):
    images, numbers = noise(120), np.arange(120)
    images[100:110] = images[:10]
    arrays = {"x_train": images[:90], "x_test": images[90:]}
    arrays |= {"y_train": numbers[:90] // 4 % 5 // 4, "y_test": numbers[90:] // 4 % 5 // 4}
    if grouped:
        arrays |= {"groups_train": numbers[:90] // 2, "groups_test": numbers[90:] // 2}
    tested = []
    for fold in (1, 2, 3, 4):
        splits = plan_of(tiny_config("", data__folds=4, data__fold=fold), arrays).dataset.splits
        pixels = {name: {x.tobytes() for x in split.images[:]} for name, split in splits.items()}
        assert sum(map(len, pixels.values())) == len(set.union(*pixels.values())) == 110
        if grouped:
            assert sum(len(set(split.groups)) for split in splits.values()) == 60
        assert abs(splits["test"].labels.sum() - 6) <= 2 and len(splits["validation"])
        tested += list(splits["test"].paths)
    assert len(tested) == len(set(tested)) == 120


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ([0] * 11 + [1], range(12), "Class '1' has only one image or group"),
        ([0, 1] * 6, [0] * 6 + [1] * 6, "2 images or groups are too few for 3 folds"),
        (list(range(6)) * 2, range(12), "has only one image or group"),
    ],
)
def test_data_that_cannot_be_folded_is_refused(labels, groups, message):
    dataset = load_dataset({"x_train": noise(12), "y_train": labels, "groups_train": list(groups)})
    with pytest.raises(capsjax.InputError, match=message):
        folds.pooled(dataset, 3)


@pytest.mark.parametrize("started", [1, 2])
def test_folds_that_were_cut_in_another_way_keep_their_cases(started):
    dataset = membership.with_digests(load_dataset((noise(60), np.arange(60) % 2)))
    digests = dataset.splits["train"].digests
    tested = {n + 1: digests[20 * n : 20 * n + 20] for n in range(started)}
    whole = folds.pooled(dataset, 3, tested).splits["test"]
    assert np.bincount(whole.folds).tolist() == [0, 20, 20, 20]
    for number, wanted in tested.items():
        np.testing.assert_array_equal(whole.digests[whole.folds == number], wanted)


@pytest.mark.parametrize(("fraction", "held"), [(0.04, 100), (0.02, 18)])
def test_the_default_validation_split_grows_and_a_chosen_one_does_not(fraction, held):
    config = tiny_config("", data__validation_fraction=fraction)
    plan = plan_of(config, (noise(1000), np.arange(1000) % 2))
    assert len(plan.dataset.splits["validation"]) == held


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds `data`, and a `run` of two folds that was stopped once. Not to be changed."""
    home = tmp_path_factory.mktemp("folds")
    config = tiny_config(write_folders(home / "data"), steps=6, checkpoint_every_steps=3)
    config.data.update(folds=2, group="folder")
    with capsjax.use_forms(conv="lax"):
        stop_after(3, config, home / "run")
        with pytest.raises(capsjax.InputError, match="Fold 1 of .* has not finished"):
            capsjax.load(home / "run")
        assert main(["train", f"--workdir={home / 'run'}"]) == 0
    return home


@pytest.mark.slow
def test_the_pooled_result_follows_from_each_images_own_fold(home):
    result = json.loads((home / "run/result.json").read_text())
    rows = list(csv.DictReader((home / "run/predictions.csv").read_text().splitlines()))
    assert len({row["path"] for row in rows}) == len(rows) == result["test_count"] == 90
    chances = np.array([[float(row[name]) for name in "abc"] for row in rows])
    labels = np.array(["abc".index(row["true_class"]) for row in rows])
    assert all(row["path"].startswith(row["true_class"]) for row in rows)
    assert result["test_accuracy"] == pytest.approx(np.mean(chances.argmax(1) == labels))
    auc = metrics.roc_auc_score(labels, chances, multi_class="ovr")
    assert result["test_auc"] == pytest.approx(auc)
    for fold in "12":
        ours = [n for n, row in enumerate(rows) if row["fold"] == fold]
        member = capsjax.load(home / "run" / f"fold{fold}")
        assert len(member.test_split()) == len(ours)
        paths = [home / "data" / rows[n]["path"] for n in ours]
        assert_close(member.probabilities(paths), chances[ours], 1e-4)
    assert capsjax.load(home / "run").evaluate().accuracy == result["test_accuracy"]


@pytest.mark.slow
def test_the_folds_predict_and_export_together(home, tmp_path):
    model, images = capsjax.load(home / "run"), np.float32(easy_images(5, seed=9)[0] / 255)
    each = [capsjax.load(home / "run" / x).predict(images) for x in ("fold1", "fold2")]
    assert_close(model.predict(images), np.mean(each, 0))
    capsjax.export(model, tmp_path / "all.safetensors")
    again = capsjax.load(tmp_path / "all.safetensors")
    assert_close(again.probabilities(images), model.probabilities(images))
    capsjax.export(model, tmp_path / "all.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "all.stablehlo").read_bytes()))
    assert_close(exported.call(images), np.mean(each, 0), 1e-4)


@pytest.mark.slow
def test_together_the_folds_are_never_tested_on_their_own_images(home, tmp_path):
    for name in "ab":
        shutil.copytree(home / "data" / name, tmp_path / name)
    test = (model := capsjax.load(home / "run")).test_split(tmp_path)
    assert len(test) == len(list(tmp_path.rglob("*.png")))
    for fold, member in enumerate(model.members, 1):
        assert not membership.among(
            test.digests[test.folds == fold], membership.seen(member.record)
        ).any()


@pytest.mark.slow
def test_a_finished_cross_validation_is_left_as_it_is(home, tmp_path):
    before = contents(home / "run")
    assert main(["train", f"--workdir={home / 'run'}"]) == 0
    assert main(["train", f"--workdir={home / 'run'}", "--folds=3"]) == 2
    assert contents(home / "run") == before


@pytest.mark.slow
def test_a_run_stops_on_a_plateau_also_across_a_restart(npz, tmp_path):
    config = tiny_config(
        npz, steps=1000, patience=2, log_every_steps=54, checkpoint_every_steps=108
    )
    stop_after(108, config, tmp_path)
    result = capsjax.train_and_evaluate(config, tmp_path)
    merits = [x["validation_accuracy"] for x in read_rows(tmp_path) if "validation_accuracy" in x]
    assert result["stopped_early"] and result["steps"] == 54 * len(merits)
    assert np.argmax(merits) == len(merits) - 3


@pytest.mark.slow
def test_a_run_goes_on_from_all_its_own_weights(finished_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = capsjax.load(finished_run).config
    assert main(["train", *as_flags(config), "--config.steps=90", f"--workdir={finished_run}"]) == 2
    assert f"--init={finished_run}" in capsys.readouterr().err
    flags = "--steps=1", "--config.optimizer.learning_rate=0"
    assert main(["train", f"--init={finished_run}", *flags]) == 0
    before, after = map(capsjax.load, (finished_run, f"runs/{finished_run.name}_longer"))
    assert_close(after.variables["params"], before.variables["params"], 0)
