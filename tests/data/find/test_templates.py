"""Templates read any layout of files, and say why where they cannot."""

import random
import re

import numpy as np
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.data.find.inputs import index_of_inputs
from capsjax.data.find.template import Template

from helpers import save_image
from scanners import phantom, save_nifti, save_series
from scenes import block, build, noise, offers, outline, read, said

BY_SITE = "--images=site*/{group}/raw-{case}.png --masks=drawn/{structure}/{case}.png"


def sites(root):
    for n in range(12):
        save_image(root / f"site{n % 2}/p{n // 3}/raw-{n:03}.png", noise(n))
        save_image(root / f"drawn/liver/{n}.png", block(inside=7))
        if n % 2:
            save_image(root / f"drawn/left kidney/{n}.PNG", block(4, start=0))
    return root


def entries(data):
    return [entry for split in data.splits.values() for entry in split.entries]


def test_fields_give_cases_groups_and_structures(tmp_path):
    data = read(sites(tmp_path), BY_SITE)
    assert data.class_names == ("background", "left kidney", "liver")
    assert data.class_counts("train").tolist()[1:] == [6 * 16, 12 * 64]
    for entry in entries(data):
        number = int(entry.path.stem[4:])
        assert {x.stem for x in entry.masks} == {str(number)} and entry.group == f"p{number // 3}"


@pytest.mark.parametrize(
    ("template", "path", "fields"),
    [
        ("{label}/*.png", "Cat/a.b.PNG", {"label": "Cat"}),
        ("{label}/*.png", "cat/x/a.png", None),
        ("{label}/**", "cat/x/y/a.png", {"label": "cat"}),
        ("./{label}/", "cat/a.png", {"label": "cat"}),
        ("**/{case}", "x/1.2.3.nii.gz", {"case": "1.2.3"}),
        (r"a\{case}.*", "a/1.2.jpg", {"case": "1.2"}),
        ("{case}/{case}_t1.nii", "a_b/a_b_t1.nii", {"case": "a_b"}),
        ("{case}/{case}_t1.nii", "a/b_t1.nii", None),
        ("[x] (+)/{case}?.png", "[x] (+)/ab.png", {"case": "a"}),
        ("{label:long}_{case}", "a_b_c.png", {"label": "a_b", "case": "c"}),
        ("{label:short}_{case}", "a_b_c.png", {"label": "a", "case": "b_c"}),
        ("*_{label:long}", "a_b_c.png", {"label": "b_c"}),
        ("é/{case}.png", "e\u0301/1.png", {"case": "1"}),
    ],
)
def test_what_a_template_finds_in_a_path(template, path, fields):
    assert Template(template).match(path) == (fields and tuple(fields.items()))


def test_a_filled_template_gives_its_fields_back():
    for seed in range(200):
        draw = random.Random(seed)
        fields = {x: str(draw.randrange(999)) for x in draw.sample(["case", "label", "group"], 3)}
        text = "".join(draw.choice(["x/", "/a", "_", "-(", "."]) + f"{{{x}}}" for x in fields)
        assert dict(Template(f"r{text}.png").match(f"r{text}.png".format(**fields))) == fields


def test_splits_labels_and_channels_may_be_anywhere_in_a_path(tmp_path):
    files = {
        f"{channel}/{label}/{split}_{{}}.png": block(inside=level)
        for channel, level in (("red", 9), ("nir", 3))
        for label in ("crop", "test")
        for split in ("Training", "val")
    }
    template = "{channel}/{label}/{split}_{case}.png"
    data = read(build(tmp_path, files), f"--images={template}")
    assert outline(data) == ("crop test", {"train": 12, "validation": 12})
    assert data.splits["train"].images[:].max((0, 1, 2)).tolist() == [3, 9]
    inputs = index_of_inputs([tmp_path], False, data.scanning.contrasts, template=template)
    assert {x.channels for x in inputs.entries} == {x.channels for x in entries(data)}


def test_a_series_fits_by_its_folder_or_by_its_files(tmp_path):
    for n in range(3):
        voxels, mask = phantom(n)
        save_series(tmp_path / f"scans/{n}/ct", voxels)
        save_nifti(tmp_path / f"roi{n}.nii.gz", mask)
    for images in ("scans/{case}/ct", "scans/{case}/ct/*.dcm", "scans/{case}/**"):
        data = read(tmp_path, f"--images={images} --masks=roi{{case}}.nii.gz")
        np.testing.assert_array_equal(data.splits["train"].labels.read(2), mask)
    with pytest.raises(capsjax.InputError, match="slices of a series apart.*--axes=2"):
        read(tmp_path, flags := "--images=scans/{label}/ct/{case}.dcm")
    assert outline(read(tmp_path, f"{flags} --axes=2")) == ("0 1 2", {"train": 24})


@pytest.mark.parametrize("line", ["case,grade\n{0},{3}", "patient,grade\np{0},{3}"])
def test_a_list_labels_a_templates_cases_or_groups(tmp_path, line):
    build(tmp_path, {"x/p{0}-scan{0}.png": None, "sheet.csv": line})
    for source in (tmp_path, tmp_path / "sheet.csv"):
        train = read(source, "--images=x/{group}-scan{case}.png").splits["train"]
        assert train.labels.tolist() == [0, 1] * 3 and train.groups[5] == "p5"


def test_templates_may_start_anywhere_and_mix_with_folders(tmp_path, monkeypatch):
    files = {
        "here/x/{}.png": None,
        "there/y/{}.png": block(),
        "there/fov{}.png": block(16, start=0),
    }
    monkeypatch.chdir(build(tmp_path, files))
    for source in (".", "here", "here/x", "shapes"):
        flags = "--images=here/x/{case}.png --masks=there/y/{case}.png --within=there/fov{case}"
        assert outline(data := read(source, flags)) == (0.25, {"train": 6})
        assert entries(data)[3].within[0].name == "fov3.png"
    for flags in ("--images=here --masks=there/y/{case}", "--images=here/x/{case} --masks=there/y"):
        assert outline(read(".", flags)) == (0.25, {"train": 6})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--images=site*/{patient}/*", r"has \{patient\}. The fields are \{case\}"),
        ("--images=site*/{label}/img-{case}.png", "named like img-.*nearest file is site0/p0/raw"),
        ("--images=centre*/{label}/*", r"named like centre\*"),
        ("--images={split}/{label}/*.png", "'drawn'.*must be train, val or test"),
        ("--images=site*/{group}/* --masks=drawn/*/{case}.png", "share no field"),
        (
            "--images=site*/*/{case}.png --masks=drawn/*/{case}.png",
            "pairs with no image.*'raw-000'",
        ),
        ("--images=site*/p{case}/* --masks=drawn/liver/{case}", "both have the case '0'"),
        ("--images=site*/*/{label}.png", "Every image has a {label} of its own"),
    ],
)
def test_a_template_that_does_not_fit_says_why(tmp_path, flags, cause):
    with pytest.raises(capsjax.InputError, match=cause):
        read(sites(tmp_path), flags)


def test_files_without_partners_are_named(tmp_path):
    (sites(tmp_path) / "drawn/liver/4.png").rename(tmp_path / "drawn/liver/44.png")
    causes = ["raw-004.png: it has no mask, as there is no drawn/*/004.png"]
    causes += ["44.png: it has no image with the case '44'"]
    with pytest.raises(capsjax.InputError, match="2 of the images") as refusal:
        read(tmp_path, BY_SITE)
    data = read(tmp_path, f"{BY_SITE} --skip-unreadable")
    assert all(x in str(refusal.value) and x in said(data) for x in causes)
    assert len(entries(data)) == 11


def test_a_name_that_parts_in_two_ways_is_settled_by_its_partners_or_refused(tmp_path):
    files = {"x/s_{}.png": None, "y/s_{}_liver.png": block(), "y/s_{}_left_lung.png": block(2)}
    data = read(build(tmp_path, files), "--images=x/s_{case} --masks=y/s_{case}_{structure}")
    assert data.class_names == ("background", "left_lung", "liver")
    build(tmp_path, {f"pets/{x}_{{}}.png": None for x in ("great_dane", "great_pyrenees", "pug")})
    with pytest.raises(capsjax.InputError, match="two ways") as refusal:
        read(tmp_path, "--images=pets/{label}_{case}.png")
    classes = [outline(read(tmp_path, x))[0] for x in offers(refusal.value)]
    assert classes == ["great pug", "great_dane great_pyrenees pug"]


@pytest.mark.slow
def test_a_run_keeps_its_templates_and_predicts_their_images(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {f"data/{x}/{{}}.png": noise(x, (16, 16)) for x in ("dapi", "gfp")}
    build(tmp_path, files | {"data/out/{}_cell.png": block()}, 12)
    for n in range(12):
        save_image(tmp_path / f"data/gfp/{n}.png", noise(n, (16, 16)))
    config = capsjax.get_config("unet")
    config.steps, config.data.source = 2, "data"
    config.data.images, config.data.masks = "{channel}/{case}.png", "out/{case}_{structure}.png"
    capsjax.train_and_evaluate(config, "run")
    assert capsjax.load("run").class_names == ["background", "cell"]
    assert main(["evaluate", "run"]) == main(["predict", "run", "data", "--output=masks"]) == 0
    assert len(list((tmp_path / "masks").rglob("*.png"))) == 12
    assert re.search("cell +0", capsys.readouterr().out)
