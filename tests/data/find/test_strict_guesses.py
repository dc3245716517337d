"""Patients, sites and masks never become classes, and what a refusal advises reads the data."""

import json
import re

import numpy as np
import pytest

import capsjax
from capsjax.data.reading import ForModel, Reading
from capsjax.data.sources import load_dataset

from scanners import phantom, save_nifti, save_series
from scenes import block, build, offers, outline, read

QUARTER, SMALL = block(), block(4, start=0)
SIX, TWELVE = {"train": 6}, {"train": 12}


def each(name, **choices):
    [(key, values)] = choices.items()
    return {name.replace(f"<{key}>", value): None for value in values.split()}


# With what the first offer must give, and the number of groups that it has.
REFUSED = {
    "a drawing in each patient's folder": (
        {"P{0:03}/scan.png": None, "P{0:03}/roi.png": QUARTER},
        (0.25, SIX),
    ),
    "people's names, with drawings": (
        {f"{x}/{{}}.png": None for x in ("ann", "bo", "cy")}
        | {f"{x}/{{}}-drawn.png": QUARTER for x in ("ann", "bo", "cy")},
        (0.25, {"train": 18}),
    ),
    "organs beside an image": (
        {
            "c{0}/c{0}_mri.png": None,
            "c{0}/c{0}_liver.png": QUARTER,
            "c{0}/c{0}_left_lung.png": SMALL,
        },
        (0.3125, SIX),
    ),
    "a folder for each organ": (
        {"site0/a/raw-{}.png": None, "site1/b/raw-1{}.png": None}
        | {
            f"drawn/{x}/{y}{{}}.png": z
            for x, z in (("liver", QUARTER), ("lung", SMALL))
            for y in ("", 1)
        },
        (0.3125, TWELVE),
    ),
    "channels and a drawing": (
        {"well{}/red.png": None, "well{}/green.png": None, "well{}/nuclei.png": QUARTER},
        (0.25, SIX),
    ),
    "folders of other prefixes": (
        {"scan_{}/a.png": None, "roi_{}/b.png": QUARTER},
        (0.25, SIX),
    ),
    "two times and what has changed": (
        each("train/<x>/train_{}.png", x="A B")
        | each("test/<x>/test_{}.png", x="A B")
        | {f"{x}/label/{x}_{{}}.png": QUARTER for x in ("train", "test")},
        (0.25, {"train": 6, "test": 6}),
    ),
    "a number that all the paths have": (
        each("raw/sub-{0}/ses-1/sub-{0}_ses-1_<x>.png", x="adc dwi")
        | {"out/sub-{0}/ses-1/roi.png": QUARTER},
        (0.25, SIX),
    ),
    "classes in one folder, beside their numbers": (
        each("images/<x>/<x>{}.png", x="a b") | {"images.txt": "{0} a/a{0}.png"},
        ("a b", TWELVE),
    ),
    "classes under the heading group": (
        {"sub-{0}/{0}x.png": None, "participants.tsv": "participant_id\tgroup\nsub-{0}\t{3}"},
        ("a b", SIX),
    ),
    "classes inside sites": (
        each("site_1/<x>/{}.png", x="cat dog") | each("site_2/<x>/1{}.png", x="cat dog"),
        ("cat dog", {"train": 24}),
    ),
    "classes inside towns": (
        each("paris/<x>/{}.png", x="cat dog") | each("rome/<x>/1{}.png", x="cat dog"),
        ("cat dog", {"train": 24}),
    ),
    "classes inside patients": (each("patient{}/<x>/a.png", x="0 1"), ("0 1", TWELVE)),
    "classes inside long numbers": (each("1{0}2{0}3/<x>/a.png", x="0 1"), ("0 1", TWELVE)),
    "classes in patients' file names": (
        each("sub-{0}/{0}_<x>.png", x="ill well"),
        ("ill well", TWELVE),
    ),
    "classes of several words": (
        each("images/<x>_{}.jpg", x="great_dane pug"),
        ("great_dane pug", TWELVE),
    ),
    "classes inside splits and sites": (
        {
            f"{x}/Hospital{y}/{z}/{{}}.png": None
            for x in ("train", "test")
            for y in "AB"
            for z in "ab"
        },
        ("a b", {"train": 24, "test": 24}),
    ),
    "sheets beside unlike folders": (
        {"paris/p{}.png": None, "paris/p.csv": "file,retinopathy\np{0}.png,{1}"}
        | {"rome/r{}.png": None, "rome/r.csv": "file,retinopathy\nr{0}.png,{1}"},
        ("0 1", TWELVE),
    ),
    "a sheet of the folders": (
        {"w{}x/a.png": None, "w{0}x/{0}.png": None, "dx.csv": "who,diagnosis\nw{0}x,{3}"},
        ("a b", TWELVE),
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_first_offer_reads_the_data_rightly_and_every_offer_reads_it(tmp_path, name):
    files, expected = REFUSED[name]
    with pytest.raises(capsjax.InputError, match="Say which is meant") as refusal:
        read(build(tmp_path, files))
    first, *_ = [read(tmp_path, flags) for flags in offers(refusal.value)]
    assert outline(first) == expected
    for entry in (x for split in first.splits.values() for x in split.entries if x.masks):
        own = {int(x) for x in re.findall(r"\d+", str(entry.path.relative_to(tmp_path)))}
        for mask in entry.masks:
            assert {int(x) for x in re.findall(r"\d+", str(mask.relative_to(tmp_path)))} <= own


def test_an_offer_keeps_patients_together_and_names_organs(tmp_path):
    for name, part in (
        ("classes inside patients", "{group}/{label}"),
        ("organs beside an image", "{structure}"),
    ):
        with pytest.raises(capsjax.InputError) as refusal:
            read(build(tmp_path / name, REFUSED[name][0]))
        assert part in offers(refusal.value)[0]


def test_volumes_beside_organs_of_no_known_name(tmp_path):
    for n in range(6):
        voxels, mask = phantom(n)
        save_series(tmp_path / f"case{n}/ct", voxels)
        for value, organ in enumerate(("liver", "lung"), 1):
            save_nifti(tmp_path / f"case{n}/rois/{organ}.nii.gz", np.uint8(mask == value))
    with pytest.raises(capsjax.InputError, match="named like patients") as refusal:
        read(tmp_path)
    data = read(tmp_path, offers(refusal.value)[0])
    assert data.class_names == ("background", "liver", "lung")
    np.testing.assert_array_equal(data.splits["train"].labels.read(5), mask)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"Patient {0}/{0}a.png": None, "Patient {0}/{0}b.png": None}, "like patients"),
        (each("<x>/{}.png", x="center_0 center_1"), "like sites"),
        (each("<x>/{}.png", x="Base11 Base12"), "like parts"),
        (each("<x>/1.png", x="ann bo cy di ed"), "one case each"),
        (
            each("<x>/front.png", x="a b c d e") | each("<x>/side.png", x="a b c d e"),
            "each hold front",
        ),
        (
            each("<x>/{}.png", x="cat dog") | {"cat/0_mask.png": QUARTER},
            "masks that nothing uses, such as .*0_mask.png",
        ),
        (
            each("<x>/{}.png", x="cat dog") | {"truth.csv": "id,label\nx{0},{1}\ny{0},{1}"},
            "has labels, and names no image: its first line has 'x0'",
        ),
    ],
)
def test_doubtful_folders_are_classes_if_the_user_or_a_model_says_so(tmp_path, files, cause):
    with pytest.raises(capsjax.InputError, match=f"{cause}.*--label=folder"):
        read(build(tmp_path, files))
    data = read(tmp_path, "--label=folder")
    assert data.class_names == tuple(sorted(x.name for x in tmp_path.iterdir() if x.is_dir()))
    assert not any("mask" in path for path in data.splits["train"].paths)
    assert load_dataset(tmp_path, Reading(model=ForModel(data.class_names))).task == data.task


@pytest.mark.parametrize(
    "folders",
    [
        "0 1 2 3 4 5",
        "00000 00001 00002 00003 00004",
        "n01440764 n01443537 n01484850 n01491361 n01494475",
        "c0 c1 c2 c3 c4",
        "Type_1 Type_2",
        "patient control",
        "1990 2000 2010 2015 2020",
        "with_mask without_mask",
        "mouse rat",
        "p q r s t",
    ],
)
def test_classes_may_be_numbered_and_may_have_a_list_of_their_names(tmp_path, folders):
    sheet = "folder,name\n" + "\n".join(f"{x},thing {x}" for x in folders.split())
    data = read(build(tmp_path, each("<x>/{}.png", x=folders) | {"names.csv": sheet}))
    assert set(data.class_names) == set(folders.split())


def test_a_sheet_may_label_patients_whose_folders_hold_their_images(tmp_path):
    files = {"train/0000{}/a.png": None, "train/0000{}/b.png": None, "test/0001{}/a.png": None}
    sheet = {"train_labels.csv": "BraTS21ID,MGMT_value\n{0},{1}"}
    train = read(build(tmp_path, files | sheet)).splits["train"]
    assert train.labels.tolist() == [0, 0, 1, 1] * 3 and len(set(train.groups)) == 6


def test_a_json_list_rivals_the_folders_and_sidecars_are_no_lists(tmp_path):
    build(tmp_path, {"north/{}.png": None, "south/1{}.png": None})
    labels = {path.name: "ab"[n % 2] for n, path in enumerate(tmp_path.rglob("*.png"))}
    for n in range(6):
        (tmp_path / f"north/{n}.txt").write_text("0 0.5 0.5 0.1 0.1")
    for content in (labels, [{"image": x, "class": y} for x, y in labels.items()]):
        (tmp_path / "truth.json").write_text(json.dumps(content))
        with pytest.raises(capsjax.InputError, match="otherwise than their folders") as refusal:
            read(tmp_path)
        assert [outline(read(tmp_path, x))[0] for x in offers(refusal.value)] == [
            "a b",
            "north south",
        ]


def test_a_sheet_that_cannot_be_opened_stops_a_guess_and_not_the_user(tmp_path):
    build(tmp_path, each("<x>/{}.png", x="a b") | {"grades.xlsx": "locked"})
    with pytest.raises(capsjax.InputError, match="grades.xlsx cannot be opened.*--label=folder"):
        read(tmp_path)
    assert outline(read(tmp_path, "--label=folder")) == ("a b", TWELVE)


def test_a_misnamed_mask_names_its_case(tmp_path):
    build(tmp_path, {"c{0}/c{0}.png": None, "c{0}/c{0}_seg.png": QUARTER, "new/c9/c9.png": None})
    (tmp_path / "c3/c3_seg.png").rename(tmp_path / "c3/W39_Segm.png")
    with pytest.raises(capsjax.InputError, match="1 of the .*\n.*c3: none of W39_Segm.png"):
        read(tmp_path)
