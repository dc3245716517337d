"""What a model or its parent has seen is in no headline, and in nothing that is handed on."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.cli.main import main
from capsjax.data import digests
from capsjax.data.split import holdout

from helpers import ROOT, as_flags, edit_json, save_image, tiny_config
from scenes import photo

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plain_convolutions")]


def write_patients(root, patients=range(20), slices=range(3)):
    for n in patients:
        for z in slices:
            save_image(root / "ab"[n % 2] / f"patient{n}_Smith_{z}.png", photo(10 * n + z, side=24))
    return root


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Holds `clinic`, and `ward`, a run on it. Not to be changed."""
    home = tmp_path_factory.mktemp("hospital")
    with capsjax.use_forms(conv="lax"):
        capsjax.train_and_evaluate(tiny_config(write_patients(home / "clinic")), home / "ward")
    return home


@pytest.fixture
def home(original, tmp_path, monkeypatch):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    source = str(tmp_path / "clinic")
    edit_json(tmp_path / "ward/config.json", lambda x: x["data"].update(source=source))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def evaluated(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert main(["evaluate", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def saved_again(source, folder):
    for number, path in enumerate(sorted(source.rglob("*.png"))):
        save_image(
            folder / path.parent.name / f"{number}.jpg",
            np.asarray(Image.open(path)),
            quality=98,
            subsampling=0,
        )
    return folder


@pytest.mark.parametrize("what_is_kept", ["the sketches", "the data", "an export"])
def test_training_images_that_were_saved_again_are_left_out(home, evaluated, what_is_kept):
    saved_again(home / "clinic", home / "jpegs")
    assert main(["export", "ward", "--output=model.safetensors"]) == 0
    if what_is_kept == "the data":
        (home / "ward/seen.npz").unlink()
    else:
        shutil.rmtree(home / "clinic")
    found = evaluated(
        "model.safetensors" if what_is_kept == "an export" else "ward", "--data=jpegs"
    )
    assert (found["test_count"], found["test_copies"], found["test_count_with_copies"]) == (
        6,
        54,
        60,
    )


def test_new_images_of_seen_patients_are_left_out_unless_they_are_others(home, evaluated):
    write_patients(home / "later", range(24), slices=[7])
    assert evaluated("ward", "--data=later")["test_count"] == 2 + 4
    assert evaluated("ward", "--data=later", "--group=none")["test_count"] == 24


def test_a_score_on_seen_images_alone_has_its_own_name(home, evaluated):
    found = evaluated("ward", f"--data={home / 'clinic'}")
    for path in capsjax.load("ward").test_split().paths:
        (home / "clinic" / path).unlink()
    assert found["test_count"] == 6
    found = evaluated("ward", f"--data={saved_again(home / 'clinic', home / 'jpegs')}")
    assert (found["role"], found["test_count"], found["test_accuracy"]) == ("training", 0, None)
    assert 0 <= found["training_accuracy"] <= 1


def test_folds_leave_out_what_their_parent_saw_also_after_a_file_is_added(home, evaluated):
    saved_again(home / "clinic", home / "jpegs")
    config = tiny_config(home / "jpegs", init_from="ward", data__folds=2)
    result = capsjax.train_and_evaluate(config, "folds")
    assert (result["test_count"], result["test_copies"]) == (6, 54)
    assert len((home / "folds/predictions.csv").read_text().splitlines()) == 1 + 6
    save_image(home / "jpegs/a/new.jpg", photo(999, side=24))
    found = evaluated("folds")
    assert (found["test_count"], found["test_accuracy"]) == (6, result["test_accuracy"])


def test_a_run_whose_whole_test_set_is_seen_has_no_test_score(home, capsys):
    shutil.copytree(home / "clinic", home / "leaky/train")
    shutil.copytree(home / "clinic", home / "leaky/test")
    config = tiny_config(home / "leaky", data__group="none")
    result = capsjax.train_and_evaluate(config, "run")
    assert (result["test_count"], result["test_accuracy"]) == (0, None)
    assert "There is no test score" in capsys.readouterr().out
    assert main(["compare", *as_flags(config), "--rules", "dynamic", "--seeds=2"]) == 2
    assert "nothing to compare on" in capsys.readouterr().err


def test_a_result_that_counted_its_copies_is_scored_again(home):
    before = json.loads((home / "ward/result.json").read_text())
    edit_json(home / "ward/result.json", lambda x: x.update(test_copies=9, test_accuracy=2))
    assert main(["train", "--workdir=ward"]) == 0
    assert json.loads((home / "ward/result.json").read_text()) == before


def test_a_run_that_split_its_patients_is_scored_again_without_them(home, monkeypatch):
    with monkeypatch.context() as as_before:
        as_before.setattr("capsjax.data.sources.with_groups", lambda index: index)
        before = capsjax.train_and_evaluate(config := tiny_config("clinic"), "old")
    after = capsjax.train_and_evaluate(config, "old")
    assert after["test_count"] < after["test_count_with_copies"] == before["test_count"]
    assert after["test_accuracy_with_copies"] == before["test_accuracy"]


def test_a_run_with_renamed_classes_is_scored_and_resumed(home, evaluated):
    before = evaluated("ward")
    edit_json(home / "ward/config.json", lambda x: x.update(class_names=["z", "y"]))
    (home / "ward/result.json").unlink()
    assert main(["train", "--workdir=ward"]) == 0
    after = evaluated("ward")
    assert after["test_accuracy"] == before["test_accuracy"]
    assert [x["class"] for x in after["classes"]] == ["z", "y"]


@pytest.mark.parametrize("ending", ["safetensors", "stablehlo", "onnx"])
def test_an_export_tells_nothing_of_a_case_or_a_path(home, ending):
    if ending == "onnx":
        pytest.importorskip("jax2onnx")
    capsjax.train_and_evaluate(tiny_config(home / "clinic", init_from="ward"), "child")
    capsjax.export(model := capsjax.load("child"), path := home / f"model.{ending}")
    secrets = [
        x.encode()
        for x in ("clinic", 'ward"', "ward\\", "Smith", home.name, str(ROOT), "site-packages")
    ]
    secrets += [x.tobytes() for split in model.members[0].record.values() for x in split.ravel()]
    assert not [x for x in secrets if x in path.read_bytes()]


def test_elsewhere_an_export_knows_its_unchanged_data_and_more_if_asked(
    home, evaluated, monkeypatch
):
    assert main(["export", "ward", "--output=plain.safetensors"]) == 0
    assert main(["export", "ward", "--output=full.safetensors", "--record"]) == 0
    assert (
        digests.of_files([home / "clinic/a/patient0_Smith_0.png"]).tobytes()
        in (home / "full.safetensors").read_bytes()
    )
    assert evaluated("plain.safetensors")["test_count"] == 6
    monkeypatch.setenv("CAPSJAX_CACHE", str(home / "another_cache"))
    assert main(["evaluate", "plain.safetensors"]) == 2
    assert evaluated("plain.safetensors", "--data=clinic")["test_count"] == 6
    save_image(home / "clinic/a/new.png", photo(999, side=24))
    assert evaluated("full.safetensors", "--data=clinic")["test_count"] == 6


def test_a_report_on_other_data_names_that_and_no_file_and_leaves_the_runs_own(home):
    (own := home / "ward/report.html").write_text("mine")
    write_patients(home / "abroad", range(30, 34))
    assert main(["report", "ward", "--data=abroad"]) == 0
    page = (home / "ward/report_abroad.html").read_text("utf-8")
    assert own.read_text() == "mine" and "from abroad" in page and "holds pictures" in page
    text = re.sub('base64,[^"]+', "", page)
    assert not [x for x in ("clinic", "ward", "Smith", home.name) if x in text]


def test_a_segmenter_that_has_nothing_to_find_gets_no_dice_and_its_report_no_names(
    tmp_path, evaluated
):
    for n in range(20):
        mask = np.pad(np.full((4, 4), 255 * (n < 2), np.uint8), 6)
        save_image(tmp_path / f"data/images/Smith{n}.png", photo(n, side=16))
        save_image(tmp_path / f"data/masks/Smith{n}.png", mask)
    run = tmp_path / "run"
    result = capsjax.train_and_evaluate(tiny_config(tmp_path / "data", "unet", patience=1), run)
    assert (result["test_dice"], result["best_step"]) == (None, result["steps"])
    assert evaluated(str(run))["test_dice"] is None
    for flags in ([], ["--paths"]):
        assert main(["report", str(run), f"--files={tmp_path / 'files'}", *flags]) == 0
        page = (run / "report.html").read_text("utf-8")
        texts = [page, *(base64.b64decode(x).decode() for x in re.findall('base64,([^"]+)', page))]
        texts += [x.read_text("utf-8") for x in (tmp_path / "files").glob("*.csv")]
        assert any("Smith" in text for text in texts) == bool(flags)


def test_an_old_calibration_of_weighted_classes_is_fitted_again(tmp_path):
    images, labels = np.array([photo(n, side=8) for n in range(200)]), np.arange(200) % 10 == 0
    np.savez(data := tmp_path / "rare.npz", x_train=images, y_train=labels)
    capsjax.train_and_evaluate(tiny_config(data, loss__balanced=True), run := tmp_path / "run")
    expected = capsjax.load(run).probabilities(images)
    edit_json(run / "result.json", lambda x: x["calibration"].pop("class_offsets"))
    np.testing.assert_allclose(capsjax.load(run).probabilities(images), expected, atol=1e-4)
    assert expected[:, 1].mean() == pytest.approx(0.1, abs=0.02)


def test_training_for_longer_keeps_the_splits_that_a_new_run_would_not_get(home, monkeypatch):
    monkeypatch.setattr(holdout, "shuffled", lambda count: np.arange(count))
    assert main(["train", "--init=ward", "--workdir=longer"]) == 0
    assert list(capsjax.load("longer").test_split().paths) == list(
        capsjax.load("ward").test_split().paths
    )
