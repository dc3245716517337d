"""Class folders, images with masks, and CSV lists."""

import itertools
import shutil
import tracemalloc
import unicodedata

import numpy as np
import pytest

import capsjax
from capsjax.data.find.walk import walk
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.data.split.division import in_three_splits

from helpers import save_image

CLEAN = "path,label\nimg/a b.png,chèvre\nimg/é.png,dog\nimg/c.png,dog\n"


def write(root, *names):
    for number, name in enumerate(names):
        save_image(root / name, np.full((4, 6), number, np.uint8))
    return root


def labels_of(data):
    return {
        name: [data.class_names[x] for x in split.labels] for name, split in data.splits.items()
    }


def test_class_numbers_are_the_same_in_all_splits_and_litter_is_ignored(tmp_path):
    write(
        tmp_path / "wrapper",
        "Train/a/1.png",
        "Train/b/x/y/1.PNG",
        "Train/c/1.jpeg",
        "Train/.ipynb_checkpoints/1.png",
    )
    write(tmp_path / "wrapper", "val/a/1.png", "val/c /1.png", "__MACOSX/Train/a/1.png")
    for litter in ("Train/a/._1.png", "Train/a/Thumbs.db", ".DS_Store"):
        (tmp_path / "wrapper" / litter).write_text("litter")
    (tmp_path / "wrapper/Train/a/loop").symlink_to(tmp_path)
    data = load_dataset(tmp_path)
    assert data.class_names == ("a", "b", "c")
    assert [data.splits[x].labels.tolist() for x in ("train", "validation")] == [[0, 1, 2], [0, 2]]
    assert not data.notes
    write(tmp_path / "wrapper", "val/d/1.png")
    with pytest.raises(capsjax.InputError, match="'d' is in the validation split"):
        in_three_splits(load_dataset(tmp_path), 0.1)


def test_a_class_may_be_called_train_or_mask(tmp_path):
    data = load_dataset(
        write(tmp_path, "train/x/1.png", "mask/2.png", "10/1.png", "9/3.png", "loose.png")
    )
    assert data.class_names == ("9", "10", "mask", "train")
    assert "such as loose.png" in data.notes[0]


def test_mixed_sizes_and_depths_take_the_median_size_and_the_greatest_depth(tmp_path):
    write(tmp_path, "a/0.png", "a/1.png")
    save_image(tmp_path / "b/deep.png", np.full((40, 20), 1000, np.uint16))
    images = load_dataset(tmp_path).splits["train"].images[:]
    assert (images.shape, images[:, 0, 0, 0].tolist()) == ((3, 4, 6, 1), [0, 257, 1000])
    assert load_dataset(tmp_path, Reading(3, 3)).splits["train"].images.shape == (3, 2, 3, 3)


def test_all_unreadable_images_are_named_or_skipped(tmp_path):
    write(tmp_path, "a/1.png", "b/1.png")
    whole = save_image(
        tmp_path / "a/cut.png", np.random.default_rng(0).integers(0, 255, (40, 40), np.uint8)
    )
    whole.write_bytes(whole.read_bytes()[:900])
    (tmp_path / "b/empty.jpg").touch()
    with pytest.raises(capsjax.InputError, match="(?s)--skip-unreadable.*cut.png.*empty.jpg"):
        load_dataset(tmp_path)
    data = load_dataset(tmp_path, Reading(skip_unreadable=True))
    assert (len(data.splits["train"]), sum("Skipped" in note for note in data.notes)) == (2, 2)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.png", "b/1.png", "c/.hidden.png"], "c has no images"),
        (["a/1.png", "a/2.png"], "one class"),
        (["pets/a/1.png", "pets/b/1.png"], "inside pets, pass that"),
        (["1.png", "2.png"], "no class folders"),
        (["images/1.png", "images/2.png", "masks/1.png"], "2.png: it has no mask"),
    ],
)
def test_mistakes_in_a_folder_are_named(tmp_path, names, message):
    with pytest.raises(capsjax.InputError, match=message):
        in_three_splits(load_dataset(write(tmp_path, *names)), 0.1)


@pytest.mark.parametrize("group", ["folder", r"patient(\d+)"])
def test_a_patient_stays_in_one_split(tmp_path, group):
    write(tmp_path, *(f"{'ab'[n % 2]}/patient{n // 5}/{n}.png" for n in range(100)))
    splits = in_three_splits(load_dataset(tmp_path, Reading(group=group)), 0.2).splits
    patients = [set(split.images[:][:, 0, 0, 0] // 5) for split in splits.values()]
    assert (sum(map(len, patients)), min(map(len, patients))) == (20, 2)


@pytest.mark.parametrize(
    "names", [("Images/test/a.bmp", "Masks/test/a.png"), ("test/a.bmp", "test/a_mask.png")]
)
def test_images_are_paired_with_their_masks(tmp_path, names):
    test = load_dataset(write(tmp_path, *names)).splits["test"]
    assert (test.images[:].max(), test.labels[:].min(), test.labels[:].shape) == (0, 1, (1, 4, 6))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["runs/data", "my run", "runs/compare_data/cnn/seed0", "."])
def test_a_run_folder_is_never_data(finished_run, tmp_path, place):
    before = load_dataset(write(tmp_path, "a/1.png", "b/1.png")).fingerprint()
    shutil.copytree(finished_run, tmp_path / place, dirs_exist_ok=True)
    write(tmp_path, f"{place}/couplings.png")
    if "compare" in place:
        write(tmp_path, "runs/compare_data/compare.png")
        (tmp_path / "runs/compare_data/compare.json").write_text('[\n  {\n    "variant": "cnn"}]')
    data = load_dataset(tmp_path)
    assert (data.class_names, data.fingerprint()) == (("a", "b"), before)


@pytest.mark.parametrize(
    "links",
    [
        {"a/x": "b"},
        {"c": "a"},
        {"a/x": ".other", "b/x": ".other"},
        {f"{one}/to_{other}": other for one, other in itertools.permutations("abcdefghijkl", 2)},
    ],
)
def test_a_folder_that_links_would_read_twice_is_refused(tmp_path, links):
    write(tmp_path, *(f"{name}/1.png" for name in {"a", "b", *links.values()}))
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    with pytest.raises(capsjax.InputError, match="are one folder"):
        load_dataset(tmp_path)
    assert len(walk(tmp_path).files) <= 2 * len(list(tmp_path.glob("*/1.png")))


def test_classes_may_be_links_and_a_link_upwards_is_not_followed(tmp_path):
    write(tmp_path, "raw/a/1.png", "raw/b/1.png", "unrelated/1.png")
    (tmp_path / "data").mkdir()
    for link, target in {"data/x": "raw/a", "data/y": "raw/b", "raw/a/up": "."}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert labels_of(load_dataset(tmp_path / "data")) == {"train": ["x", "y"]}


def read_list(folder, content):
    write(folder, "img/a b.png", unicodedata.normalize("NFD", "img/é.png"), "img/c.png")
    (folder / "list.CSV").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(folder / "list.CSV")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        "Scans, by ward\n,\n" + CLEAN.replace("dog\n", "dog\n\n,\n"),
        CLEAN.replace("path,label", "File Name,Diagnosis"),
        CLEAN.replace("path,label\n", ""),
        CLEAN.replace("img/", "IMG\\"),
        CLEAN.replace("img/", ""),
        CLEAN.replace("c.png,dog", "c.png,Dog") + "img/é.png,dog",
        ",Class,notes,image\n0,chèvre,,img/a b.png\n1,dog,x,img/é.png\n2,dog,,img/c.png",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, content):
    data = read_list(tmp_path, content)
    assert labels_of(data) == {"train": ["chèvre", "dog", "dog"]}
    assert data.splits["train"].images[:][:, 0, 0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "content",
    [
        "path,labels\na b.png,x|y\né.png,\nc.png,y",
        "path,label\na b.png,x\né.png,\nc.png,y\na b.png,y",
        "path,x,y\na b.png,1,1.0\né.png,0,\nc.png,0,1",
    ],
)
def test_several_labels(tmp_path, content):
    assert read_list(tmp_path, content).splits["train"].labels.tolist() == [[1, 1], [0, 0], [0, 1]]


def test_a_list_may_give_splits_and_groups(tmp_path):
    data = read_list(tmp_path, "path,label,Split,Patient ID\na b.png,x,Train,7\nc.png,y,TEST,8.0")
    assert labels_of(data) == {"train": ["x"], "test": ["y"]}
    assert data.splits["test"].groups.tolist() == ["8"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "Save it as CSV UTF-8"),
        (CLEAN.replace("c.png,dog", "c.png,"), "no label for .*c.png"),
        (CLEAN.replace("c.png,dog", "c.png,dog,big"), "Line 4 .* more cells than the header"),
        (CLEAN + "img/gone.png,dog", "gone.png: No such file"),
        ("path,age,ward\nimg/c.png,31,north", "which column .* has the labels"),
        ("path,label,class\nimg/c.png,a,b", "several label columns"),
        ("path,label,split\nimg/c.png,a,later", "Line 2 .* split 'later'"),
        ("path,label\na b.png,1\nc.png,#N/A", "c.png is '#N/A'"),
        ("id,label\ngone,x\nc,x\na b,y", "gone: No such file"),
        ("", "lists no images"),
    ],
)
def test_mistakes_in_a_list_are_named(tmp_path, content, message):
    with pytest.raises(capsjax.InputError, match=message):
        read_list(tmp_path, content)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", ["path,label\nimg/c.png,dog" + "," * 100_000, "path,label" + ",x" * 50_000], ids=len
)
def test_one_wide_line_does_not_widen_the_others(tmp_path, start):
    content = start + "\nimg/c.png,dog" * 2000
    tracemalloc.start()
    data, peak = read_list(tmp_path, content), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels_of(data) == {"train": ["dog"]}
    assert peak < 200 * len(content)


@pytest.mark.parametrize("spelling", ["cat.", "ｃａｔ"])
def test_labels_that_look_alike_are_one(tmp_path, spelling):
    data = read_list(tmp_path, f"a b.png,cat\né.png,{spelling}\nc.png,dog")
    assert labels_of(data) == {"train": ["cat", "cat", "dog"]}
    assert f"The label '{spelling}' is read as 'cat'." in data.notes
