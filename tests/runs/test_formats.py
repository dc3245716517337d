"""Files of every stored format open, predict and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.runs import migrations
from capsjax.runs.description import Description
from capsjax.runs.migrations import FORMAT_VERSION
from capsjax.settings.parsing import flatten, parse, values_of

from helpers import ROOT, assert_close, easy_images, save_image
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
    path.write_bytes(head + key + tail.replace(b" 1", b"99", 1))
    message = f"has format 99, and this capsjax reads up to {FORMAT_VERSION}"
    with pytest.raises(capsjax.InputError, match=message):
        capsjax.load(tmp_path / "1" / name.split("/")[0])


ON_FILES = sorted(str(x.parent.relative_to(FIXTURES)) for x in FIXTURES.glob("*/*/expected.json"))


@pytest.fixture
def beside_the_data(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "data.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def names_of_the_test_cases(model, data=None):
    """An array is named by its place."""
    test = model.test_split(data)
    if test.entries is None:
        places = {x.tobytes(): n for n, x in enumerate(np.load("arr.npz")["x_train"])}
        return sorted(places[x.tobytes()] for x in test.images.each())
    if test.folds is None:
        return sorted(test.paths)
    return [sorted(test.paths[test.folds == n]) for n in (1, 2)]


@pytest.mark.parametrize("home", ON_FILES)
@pytest.mark.usefixtures("plain_convolutions", "beside_the_data")
def test_a_run_on_files_keeps_its_scores_and_its_test_cases(home):
    expected = json.loads((FIXTURES / home / "expected.json").read_text())
    run, file = (capsjax.load(FIXTURES / home / x) for x in ("run", "model.safetensors"))
    assert names_of_the_test_cases(run) == expected["test"]
    assert names_of_the_test_cases(file, expected["data"]) == expected["test"]
    for name, scores in expected.get("scores", {}).items():
        [ours] = file.predict(Path(expected["data"], name))
        assert_close(ours if ours.ndim == 1 else ours[..., 1].mean(), scores, 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("home", ON_FILES)
@pytest.mark.usefixtures("plain_convolutions", "beside_the_data")
def test_it_keeps_its_history_and_test_cases_when_it_resumes(home, tmp_path):
    run = shutil.copytree(FIXTURES / home / "run", tmp_path / "run")
    histories = {path: path.read_text() for path in run.rglob("metrics.jsonl")}
    before = json.loads((run / "result.json").read_text())
    for path in run.rglob("result.json"):
        path.unlink()
    assert main(["train", f"--workdir={run}"]) == 0
    assert {path: path.read_text() for path in histories} == histories
    after = json.loads((run / "result.json").read_text())
    assert after["test_accuracy"] == pytest.approx(before["test_accuracy"], abs=0.02)
    expected = json.loads((FIXTURES / home / "expected.json").read_text())
    assert names_of_the_test_cases(capsjax.load(run)) == expected["test"]


@pytest.mark.parametrize("home", ["1/jpegs", "5/jpegs"])
@pytest.mark.usefixtures("beside_the_data")
def test_it_does_not_resume_on_other_images(home, tmp_path, capsys):
    run = shutil.copytree(FIXTURES / home / "run", tmp_path / "run")
    save_image(tmp_path / "jpegs/a/0.jpg", easy_images(1, side=48)[0])
    assert main(["train", f"--workdir={run}"]) == 2
    assert "it has other data" in capsys.readouterr().err


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_migration_gives_every_key_so_that_no_default_reaches_an_old_run(version):
    stored = json.loads((FIXTURES / str(version) / "run/config.json").read_text())
    for name, options in json.loads((FIXTURES / str(version) / "models.json").read_text()).items():
        record = flatten(stored | {"model": options})
        if record.pop("digest", None):
            record["digest"] = migrations.digest_of(record)
        missing = (
            values_of(parse({"model.name": name})).keys()
            - migrations.in_todays_format(record).keys()
        )
        assert not missing, name


@every_format
def test_a_digest_does_not_depend_on_which_keys_may_change_today(version, monkeypatch):
    monkeypatch.setattr("capsjax.runs.description.keys_with", lambda _: ["seed"])
    run = Description.from_json((FIXTURES / version / "run/config.json").read_text(), "")
    text = run.to_json()
    monkeypatch.undo()
    assert Description.from_json(text, "") == run
