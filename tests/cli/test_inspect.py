"""The command `inspect`, and the flags for reading data in the other commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.analysis.inspection import contact_sheet
from capsjax.cli.main import main

from helpers import as_flags, contents, save_image, tiny_config
from scenes import block, build, noise, read

PETS = {"cat/{}.png": None, "dog/{}.png": None}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def facts_of(capsys, *flags):
    assert main(["inspect", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_shows_classes_sizes_copies_and_what_is_left_out(capsys):
    build(Path("pets"), PETS | {"notes.docx": ""}, 12)
    shutil.copy("pets/cat/0.png", "pets/dog/again.png")
    save_image(Path("pets/cat/large.png"), noise(0, (20, 30)))
    facts = facts_of(capsys, "--data=pets")
    assert {key: facts[key] for key in ("task", "class_names", "counts", "shape", "sizes")} == {
        "task": "one_label",
        "class_names": ["cat", "dog"],
        "counts": {"train": 26},
        "shape": [16, 16, 3],
        "sizes": [[16, 16, 25], [20, 30, 1]],
    }
    [family] = facts["copies"]
    assert (family["names"], family["labels_differ"]) == (["cat/0.png", "dog/again.png"], True)
    assert json.loads(Path("runs/inspect_pets/inspect.json").read_text()) == facts
    assert Image.open("runs/inspect_pets/inspect.png").width > 1000
    assert main(["inspect", "--data=pets"]) == 0
    text = capsys.readouterr().out
    assert all(
        x in text
        for x in ("from 0 to 255", "20×30 (1)", "Left out: notes.docx", "different labels")
    )


def test_it_shows_data_that_cannot_be_trained_on(capsys):
    build(Path("scans"), {"test/x/{}.png": None, "test/y/{}.png": block(4)})
    facts = facts_of(capsys, "--data=scans", "--images=x", "--masks=y")
    assert (facts["task"], facts["foreground"], facts["counts"]) == (
        "structures",
        1 / 16,
        {"test": 6},
    )
    assert "It cannot be trained on" in facts["notes"][-1]


def test_its_results_are_never_data_and_replace_no_file_of_the_users(capsys):
    build(Path(), PETS)
    assert facts_of(capsys, "--data=.")["counts"] == facts_of(capsys, "--data=.")["counts"]
    save_image(Path(".mine/inspect.png"), noise(0))
    before = contents(Path())
    assert [main(["inspect", "--data=.", f"--workdir={x}"]) for x in ("cat", ".mine")] == [2, 2]
    assert contents(Path()) == before


def test_the_sheet_has_every_class_and_each_image_under_its_own_label():
    build(Path("pets"), {"$x^$/{}.png": None}, 2)
    sheet = contact_sheet(read(build(Path("pets"), {"cat/{}.png": None}, 100)))
    titles = [axes.get_title().replace("\n", "/") for axes in sheet.axes]
    assert (len(titles), titles[:2]) == (48, ["$x^$/0.png", "$x^$/1.png"])
    for axes, title in zip(sheet.axes, titles, strict=True):
        np.testing.assert_allclose(axes.images[0].get_array() * 255, noise(title), atol=1e-3)


@pytest.mark.slow
def test_a_run_remembers_its_flags_and_other_data_may_have_its_own(tmp_path, capsys):
    build(Path("first"), {"{}.png": None, "a.csv": "id,kind,sex\n{0},{3},m"}, 30)
    build(Path("second"), {"x{}.png": None, "b.csv": "id,one,two\nx{0},{3},m"})
    build(Path("third"), {"a/y{}.png": None, "b/z{}.png": None})
    flags = [x for x in as_flags(tiny_config("first")) if not x.endswith("=")]
    assert main(["train", *flags, f"--label={tmp_path / 'first/a.csv'}", "--workdir=run"]) == 2
    assert main(["train", *flags, "--label=kind", "--workdir=run"]) == 0
    assert (
        "a.csv: images from 'id', labels from 'kind'. Left out: 'sex'." in capsys.readouterr().out
    )
    assert main(["train", "--workdir=run"]) == main(["evaluate", "run"]) == 0
    assert main(["evaluate", "run", "--data=second"]) == 2
    assert main(["evaluate", "run", "--data=second", "--label=one"]) == 0
    assert len(capsjax.load("run").test_split("second", label="one")) == 6
    assert capsjax.load("run").evaluate("third").count == 12
    assert "--label=kind does not fit third" in capsys.readouterr().err


@pytest.mark.slow
def test_an_exported_model_names_no_folder_of_this_machine(tmp_path):
    build(tmp_path, {"x/{}.png": None, "y/{}.png": block()}, 20)
    config = tiny_config("shapes", "segcaps", data__images="x", data__masks="y", steps=1)
    capsjax.train_and_evaluate(config, "run")
    assert capsjax.load("run").config.data.masks == str(tmp_path / "y")
    capsjax.export(capsjax.load("run"), "model.safetensors")
    assert str(tmp_path).encode() not in Path("model.safetensors").read_bytes()
