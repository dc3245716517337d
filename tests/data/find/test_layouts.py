"""Data sets in the shapes that public ones have are read rightly, or refused with flags."""

import numpy as np
import pytest
import tifffile

import capsjax
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset

from helpers import save_image
from scenes import block, build, noise, offers, outline, read, said

SIX, TWELVE, BOTH = {"train": 6}, {"train": 12}, {"train": 6, "test": 6}
QUARTER, SMALL = block(), block(4, start=0)
RECORD = '{{"file_name": "{0}.png", "label": "{3}"}}'


def flat(*folders):
    return {f"{folder}/{{}}.png": None for folder in folders}


EVIDENT = {
    "masks beside a split": (
        {"train/car{}.jpg": None, "train_masks/car{}_mask.gif": QUARTER},
        0.25,
        SIX,
    ),
    "image and label": (flat("image") | {"label/{}.png": QUARTER}, 0.25, SIX),
    "masks with another prefix": ({"img/img_{}.png": None, "gt/gt_{}.png": QUARTER}, 0.25, SIX),
    "a second mask": (
        {"a ({}).png": None, "a ({})_mask.png": QUARTER, "a ({})_mask_1.png": SMALL},
        0.3125,
        SIX,
    ),
    "a folder for each image": (
        {"id{0}/images/id{0}.png": None, "id{}/masks/x.png": QUARTER, "id{}/masks/y.png": SMALL},
        0.3125,
        SIX,
    ),
    "test images without masks": (
        flat("train/images", "test/images") | {"train/masks/{}.png": QUARTER},
        0.25,
        SIX,
    ),
    "one list for a flat folder": (
        flat("train") | {"test/t{}.png": None, "labels.csv": "file,label\n{0}.png,{3}"},
        "a b",
        SIX,
    ),
    "flags in each split": (
        flat("train", "test")
        | {f"{x}/_classes.csv": "filename, a, b\n{0}.png, {1}, {2}" for x in BOTH},
        "a b",
        BOTH,
    ),
    "records in each split": (
        flat("train", "test") | {f"{x}/metadata.jsonl": RECORD for x in BOTH},
        "a b",
        BOTH,
    ),
    "a list for each split": (
        flat("train", "test") | {f"{x}.csv": "id,label\n{0},{3}" for x in BOTH},
        "a b",
        BOTH,
    ),
    "an unlabelled test list": (
        flat("train", "test")
        | {
            "train.csv": "id,label\n{0},{3}",
            "test.csv": "id,age\n{0},4{0}",
            "sample_submission.csv": "id,label\n{0},a",
        },
        "a b",
        SIX,
    ),
    "an unlabelled test folder": (flat("train/a", "train/b", "test"), "a b", TWELVE),
    "a test folder of unknowns": (flat("train/a", "train/b", "test/unknown"), "a b", TWELVE),
    "a split that a list labels": (
        flat("train/a/images", "train/b/images")
        | {"val/images/v{}.png": None, "val/notes.txt": "v{0}.png\t{3}\t0\t9"},
        "a b",
        TWELVE | {"validation": 6},
    ),
    "splits with a prefix": (
        flat(*(f"seg_{x}/seg_{x}/{y}" for x in BOTH for y in "ab")),
        "a b",
        {"train": 12, "test": 12},
    ),
    "splits inside classes": (
        flat(*(f"{y}/{x}" for x in BOTH for y in "ab")),
        "a b",
        {"train": 12, "test": 12},
    ),
    "ids": ({"pictures/c{}.png": None, "train.csv": "id_code,diagnosis\nc{0},{1}"}, "0 1", SIX),
    "ids that lost their zeros": (
        {"pictures/00{}.png": None, "list.csv": "id,label\n{0},{3}"},
        "a b",
        SIX,
    ),
    "a class among numbers": (
        {"{}.ppm": None, "GT.csv": "Filename;Width;X1;ClassId\n{0}.ppm;16;5;{1}"},
        "0 1",
        SIX,
    ),
    "spaces": (flat("images") | {"train.txt": "images/{0}.png {1}"}, "0 1", SIX),
    "masks in a list": (
        flat("x") | {"y/{}.png": QUARTER, "list.csv": "image,mask\nx/{0}.png,y/{0}.png"},
        0.25,
        SIX,
    ),
}

# With the reading that each of the offered flags must give.
AMBIGUOUS = {
    "two kinds of masks": (
        flat("images") | {"mask/{}_mask.gif": QUARTER, "1st_manual/{}_manual1.gif": SMALL},
        [0.0625, 0.25, 0.3125, 0.3125],
    ),
    "two kinds of masks, of which one names the split": (
        {
            "train/images/{}_train.png": None,
            "train/mask/{}_train_mask.gif": QUARTER,
            "train/1st_manual/{}_manual1.gif": SMALL,
        },
        [0.0625, 0.25, 0.3125, 0.3125],
    ),
    "train beside a stray folder": (
        flat("train/a", "train/b", "samples"),
        ["a b", "samples train"],
    ),
    "classes that pair up": (flat("scans") | {"lungs/{}.png": QUARTER}, [0.25, "lungs scans"]),
    "folders that a list contradicts": (
        {
            "north/n{}.png": None,
            "south/s{}.png": None,
            "list.csv": "file,label\nn{0}.png,{3}\ns{0}.png,{3}",
        },
        ["a b", "north south"],
    ),
    "two lists": (
        flat("images")
        | {"sex.csv": "file,label\n{0}.png,{1}", "kind.csv": "file,label\n{0}.png,{3}"},
        ["a b", "0 1"],
    ),
    "two label columns": (
        flat("images") | {"list.csv": "file,label,class\n{0}.png,{3},{1}"},
        ["a b", "0 1"],
    ),
    "ids in two folders": (
        flat("images/small", "images/large") | {"list.csv": "id,label\n{0},{3}"},
        ["a b", "a b"],
    ),
    "no zero in the masks": (
        flat("images") | {"masks/{}.png": block(inside=1, outside=2)},
        [0.25, 0.75],
    ),
}


@pytest.mark.parametrize("name", EVIDENT)
def test_an_evident_layout_is_read(tmp_path, name):
    files, *expected = EVIDENT[name]
    assert outline(read(build(tmp_path, files))) == tuple(expected)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_each_flag_that_a_refusal_offers_gives_its_reading(tmp_path, name):
    files, expected = AMBIGUOUS[name]
    with pytest.raises(capsjax.InputError, match="Say which is meant") as refusal:
        read(build(tmp_path, files))
    assert [outline(read(tmp_path, flags))[0] for flags in offers(refusal.value)] == expected


@pytest.mark.parametrize("folders", [("train", "test"), ("train", "valid", "test"), ("images",)])
def test_folders_that_are_named_like_splits_are_classes_only_if_the_user_says_so(tmp_path, folders):
    with pytest.raises(capsjax.InputError, match="not named like classes.*--label=folder"):
        read(build(tmp_path, flat(*folders)))
    assert read(tmp_path, "--label=folder").class_names == tuple(sorted(folders))


def test_a_class_may_be_called_mask(tmp_path):
    data = read(build(tmp_path, flat("mask", "no_mask")))
    assert outline(data) == ("mask no_mask", TWELVE)


def test_data_with_both_classes_and_masks_follows_the_model(tmp_path):
    build(tmp_path, flat("a/images", "b/images") | {f"{x}/masks/{{}}.png": QUARTER for x in "ab"})
    assert outline(read(tmp_path)) == (0.25, TWELVE)
    assert "--label=folder" in said(read(tmp_path))
    for data in (load_dataset(tmp_path, tasks=["one_label"]), read(tmp_path, "--label=folder")):
        assert outline(data) == ("a b", TWELVE)
        assert "Left out: 12 images in a/masks/, b/masks/" in said(data)


def test_the_user_may_name_folders_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(build(tmp_path, flat("here/x") | {"there/y/{}.png": QUARTER}))
    for source in (".", "here", "here/x", "shapes"):
        assert outline(read(source, "--images=here/x --masks=there/y")) == (0.25, SIX)


def test_the_class_may_be_a_part_of_the_name(tmp_path):
    build(tmp_path, {"cat.{}.jpg": None, "dog.{}.jpg": None})
    with pytest.raises(capsjax.InputError, match="no class folders") as refusal:
        read(tmp_path)
    for flag in (*offers(refusal.value), r"--label='([a-z]+)[._]\d'"):
        assert outline(read(tmp_path, flag)) == ("cat dog", TWELVE)


def test_every_file_and_column_is_accounted_for(tmp_path):
    listed = "lesion_id,image,label,age\nL{0},a{0},{3},4{0}\nL{0},b{0},{3},5{0}"
    files = {"images/a{}.png": None, "images/b{}.png": None, "extra/{}.png": None}
    data = read(build(tmp_path, files | {"list.csv": listed, "scan.dcm": "", "README.md": ""}))
    for part in (
        "images from 'image', labels from 'label'. Left out: 'age'",
        "Left out: 6 images in extra/",
        "README.md",
        "does not read .dcm",
        "by the column 'lesion_id'",
    ):
        assert part in said(data)
    assert len(set(read(tmp_path, "--group=lesion_id").splits["train"].groups)) == 6


def test_numbered_parts_are_classes_only_if_the_user_says_so(tmp_path):
    build(tmp_path, {"part_1/a{}.png": None, "part_2/b{}.png": None})
    with pytest.raises(capsjax.InputError, match="parts of one set.*--label=folder"):
        read(tmp_path)
    assert outline(read(tmp_path, "--label=folder")) == ("part_1 part_2", TWELVE)


def test_a_list_gives_each_image_its_own_label(tmp_path):
    build(tmp_path, flat("train", "test") | {"train.csv": "id,label\n{0},{3}"})
    for source in (tmp_path, tmp_path / "train.csv"):
        train = read(source).splits["train"]
        np.testing.assert_array_equal(train.images, [noise(f"train/{n}.png") for n in range(6)])
        assert train.labels.tolist() == [0, 1] * 3


def test_unsure_flags_are_never_dropped(tmp_path):
    listed = "Path,Edema,Mass,Tube\n0.png,1,-1,0\n1.png,0,1,1\n2.png,-1,0,"
    build(tmp_path, {"{}.png": None, "list.csv": listed}, 3)
    with pytest.raises(capsjax.InputError, match="-1 read as absent") as refusal:
        read(tmp_path / "list.csv")
    data = read(tmp_path / "list.csv", offers(refusal.value)[0])
    assert data.splits["train"].labels.tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]


def test_spaces_join_labels_only_if_each_word_is_a_label(tmp_path):
    def classes(*labels, flags=""):
        listed = "\n".join(f"{n}.png,{label}" for n, label in enumerate(labels))
        return read(build(tmp_path, {"{}.png": None, "a.csv": listed}, 3), flags).class_names

    assert classes("rust", "scab", "scab rust") == ("rust", "scab")
    assert classes("rust", "scab", "leaf rust") == ("leaf rust", "rust", "scab")
    assert len(classes("rust", "scab", "scab rust", flags="--label_separator=|")) == 3


def test_lines_of_pixels(tmp_path):
    images = noise(0, (4, 5, 5))
    rows = [["label", *(f"pixel{n}" for n in range(25))]]
    rows += [[n % 2, *image.ravel()] for n, image in enumerate(images)]
    (tmp_path / "a.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    train = read(tmp_path / "a.csv").splits["train"]
    np.testing.assert_array_equal(train.images[:][..., 0], images, strict=True)
    assert train.labels.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("images", "labels", "flags"),
    [
        ("{}_images", "{}_labels", ""),
        ("X_{}", "Y_{}", ""),
        ("{}_ct", "{}_dx", "--images=ct --label=dx"),
    ],
)
def test_arrays_by_other_names(tmp_path, images, labels, flags):
    arrays = {"ages": np.arange(6)}
    for split in BOTH:
        arrays[images.format(split)] = noise(split, (6, 8, 8))
        arrays[labels.format(split)] = np.arange(6)[:, None] % 2
    np.savez(tmp_path / "a.npz", **arrays)
    assert outline(data := read(tmp_path / "a.npz", flags)) == ("0 1", BOTH)
    assert "Left out: ages" in said(data)


def test_channels_come_first_only_if_the_user_says_so():
    data = noise(0, (2, 4, 16, 16)), [0, 1]
    with pytest.raises(capsjax.InputError, match="channels first.*data.channels=4"):
        load_dataset(data)
    images = load_dataset(data, Reading(channels=4)).splits["train"].images
    np.testing.assert_array_equal(images, data[0].transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("bands", "dtype", "options"),
    [
        (4, np.uint8, {"photometric": "rgb"}),  # Infrared, tagged as alpha.
        (3, np.uint16, {"photometric": "rgb"}),
        (2, np.uint16, {"photometric": "minisblack", "planarconfig": "contig"}),
        (
            13,
            np.uint16,
            {"photometric": "minisblack", "planarconfig": "separate", "compression": "zlib"},
        ),
        (5, np.float32, {}),
    ],
)
def test_all_bands_of_a_tiff_are_kept(tmp_path, bands, dtype, options):
    images = (noise(0, (2, 16, 20, bands)) * (1 if dtype == np.uint8 else np.uint16(200))).astype(
        dtype
    )
    for name, image in zip("ab", images, strict=True):
        (tmp_path / name).mkdir()
        is_planar = options.get("planarconfig") == "separate"
        tifffile.imwrite(
            tmp_path / name / "1.tif", image.transpose(2, 0, 1) if is_planar else image, **options
        )
    np.testing.assert_array_equal(read(tmp_path).splits["train"].images[:], images, strict=True)


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("a.mgz", "volumes"),
        ("a.HEIC", "Convert them"),
        ("a.pkl", "never loaded"),
        ("a.rar", "Unpack"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, cure):
    build(tmp_path, {f"x/{name}": "", f"y/{name}": ""})
    for source in (tmp_path, tmp_path / "x" / name):
        with pytest.raises(capsjax.InputError, match=cure):
            read(source)
    save_image(tmp_path / "x/1.png", noise(0))
    with pytest.raises(capsjax.InputError, match=cure):
        read(tmp_path)
