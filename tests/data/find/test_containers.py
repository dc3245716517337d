"""Spreadsheets, Parquet, pixels in a cell, run lengths and COCO's outlines."""

import io
import json

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from PIL import Image

import capsjax
from capsjax.data.sources import load_dataset

from helpers import save_image
from scenes import block, build, noise, offers, outline, read, said

LABELS = [("Image name", "Grade"), *((f"{n}.png", n % 2) for n in range(6))]


def save_book(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        {"a": LABELS},
        {"about": [("Made in", 2020)], "a": [("Grades",), (), *((None, *x) for x in LABELS)]},
        {"a": [("id", "label"), *((n, float(n % 2)) for n in range(6))]},
        {"first": LABELS[:3], "second": [LABELS[0], *LABELS[3:]]},
    ],
)
def test_a_workbook_is_a_list(tmp_path, sheets):
    book = save_book(build(tmp_path, {"images/{}.png": None, "~$a.xlsx": ""}) / "a.xlsx", **sheets)
    for source in (tmp_path, book):
        assert read(source).splits["train"].labels.tolist() == [0, 1] * 3


def test_a_merged_cell_labels_each_of_its_rows(tmp_path):
    rows = [("file", "label"), ("0.png", "a"), ("1.png",), ("2.png", "b")]
    book = openpyxl.load_workbook(
        path := save_book(build(tmp_path, {"{}.png": None}, 3) / "a.xlsx", a=rows)
    )
    book["a"].merge_cells("B2:B3")
    book.save(path)
    assert read(path).splits["train"].labels.tolist() == [0, 0, 1]


def test_sheets_may_be_splits_and_rival_or_damaged_ones_are_refused(tmp_path):
    path = build(tmp_path, {"{}.png": None}) / "a.xlsx"
    save_book(path, Train=LABELS[:5], Test=[LABELS[0], *LABELS[5:]])
    assert outline(read(path)) == ("0 1", {"train": 4, "test": 2})
    with pytest.raises(capsjax.InputError, match="sheets a, b .* different headings"):
        read(save_book(path, a=LABELS, b=[("file", "sex"), *LABELS[1:]]))
    with pytest.raises(capsjax.InputError, match="cannot be opened|cells"):
        read(save_book(path, a=[*LABELS, *[()] * 9000, {"XFD": 1}]))
    path.write_bytes(b"PK")
    with pytest.raises(capsjax.InputError, match="a.xlsx cannot be opened"):
        read(path)


def encoded(pixels, name=None):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": name}


def save_shard(path, features=None, **columns):
    path.parent.mkdir(exist_ok=True)
    described = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=described), path)
    return path


def test_parquet_gives_images_named_classes_and_splits(tmp_path):
    features = {"label": {"names": ["pug", "cat"], "_type": "ClassLabel"}}
    shards = {"train-0": [0, 1], "train-1": [1, 1], "validation-0": [0, 1], "test-0": [-1, -1]}
    for name, labels in shards.items():
        images = [encoded(noise((name, n)), "../../same.png") for n in range(2)]
        path = save_shard(tmp_path / f"data/{name}.parquet", features, img=images, label=labels)
    data = read(tmp_path)
    assert outline(data) == ("cat pug", {"train": 4, "validation": 2})
    assert data.source == str(tmp_path) and data.splits["train"].labels.tolist() == [1, 0, 0, 0]
    np.testing.assert_array_equal(data.splits["train"].images[:][3], noise(("train-1", 1)))
    assert outline(read(path.with_name("train-0.parquet"))) == ("cat pug", {"train": 2})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(capsjax.InputError, match="test-0.parquet cannot be opened"):
        read(tmp_path)


def test_parquet_may_hold_masks_or_list_paths(tmp_path):
    images, masks = [encoded(noise(n)) for n in range(6)], [encoded(block())] * 6
    path = save_shard(tmp_path / "a/a.parquet", image=images, annotation=masks, scene=[*"abcabc"])
    assert outline(read(path)) == (0.25, {"train": 6})
    build(tmp_path, {"b/{}.png": None})
    save_shard(
        tmp_path / "b/b.parquet", file_name=[f"{n}.png" for n in range(6)], label=[*"ab"] * 3
    )
    assert outline(read(tmp_path / "b")) == ("a b", {"train": 6})


def test_pixels_in_one_cell(tmp_path):
    images, uses = noise(0, (4, 5, 5)), ["Training", "Training", "PublicTest", "PrivateTest"]
    rows = [f"{n % 2};{' '.join(map(str, x.ravel()))};{uses[n]}" for n, x in enumerate(images)]
    (path := tmp_path / "fer.csv").write_text("\n".join(["Faces", "emotion;pixels;Usage", *rows]))
    (tmp_path / "sample_submission.csv").write_text("id,label\n1,0")
    with pytest.raises(capsjax.InputError, match="may hold a data set") as refusal:
        read(tmp_path)
    [data] = [read(tmp_path, x) for x in offers(refusal.value)]
    assert outline(data) == ("0 1", {"train": 2, "validation": 1, "test": 1})
    np.testing.assert_array_equal(data.splits["test"].images[:][..., 0], images[3:], strict=True)
    path.write_text(path.read_text() + "\n1;3 4;Training")
    with pytest.raises(capsjax.InputError, match="Line 7 .* 25 pixels"):
        read(path)


def runs_of(mask, order="F", are_gaps=False):
    edges = np.flatnonzero(np.diff(np.r_[0, mask.ravel(order), 0].astype(int)))
    numbers = np.diff(edges, prepend=0)
    numbers[::2] = numbers[::2] if are_gaps else edges[::2] + 1
    return " ".join(map(str, numbers))


def lopsided(n, sides):
    mask = np.zeros(sides, bool)
    mask[1 : 5 + n % 3, 6 + n % 2 : 14] = True
    return mask


@pytest.mark.parametrize(
    ("sides", "contrast", "way", "flags"),
    [
        ((16, 16), 0, {}, ""),
        ((16, 16), 0, {"order": "C"}, "--masks=EncodedPixels:rows"),
        ((16, 16), 150, {"order": "C"}, ""),
        ((16, 16), 150, {"are_gaps": True}, ""),
        ((16, 21), 0, {}, ""),
        ((16, 21), 0, {"order": "C"}, ""),
    ],
)
def test_run_lengths_give_their_masks(tmp_path, sides, contrast, way, flags):
    masks, lines = [lopsided(n, sides) for n in range(11)] + [np.zeros(sides, bool)], []
    for n, mask in enumerate(masks):
        save_image(tmp_path / f"train/i{n}.png", np.uint8(noise(n, sides) // 4 + contrast * mask))
        lines.append(f"i{n},{runs_of(mask, **way) or -1}")
    (tmp_path / "train.csv").write_text("\n".join(["ImageId, EncodedPixels", *lines]))
    for source in (tmp_path, tmp_path / "train.csv"):
        np.testing.assert_array_equal(read(source, flags).splits["train"].labels[:], masks)


def test_run_lengths_have_classes_and_are_never_labels(tmp_path):
    big, small = (runs_of(x > 0) for x in (block(), block(2)))
    listed = f"file,ClassId,rle\n{{0}}.png,3,{big}\n{{0}}.png,1,{small}\n0.png,1,250 9"
    path = build(tmp_path, {"{}.png": None, "a.csv": listed}) / "a.csv"
    with pytest.raises(capsjax.InputError, match="0.png: its runs reach outside its 256 pixels"):
        read(path)
    with pytest.raises(capsjax.InputError, match="no labels") as refusal:
        read(path, "--label=rle")
    data = read(path, f"{offers(refusal.value)[0]} --skip-unreadable")
    assert data.class_names == ("background", "1", "3")
    assert data.class_counts("train").tolist() == [5 * x for x in (192, 4, 60)]


def test_numbered_labels_are_no_run_lengths(tmp_path):
    listed = "Id,Target\n0.png,1 2\n1.png,1\n2.png,2"
    assert read(build(tmp_path, {"{}.png": None, "a.csv": listed}, 3)).task.name == "multi_label"


def save_coco(folder, outlines, name="_annotations.coco.json"):
    """The last image has none."""
    record = {
        "images": [
            {"id": 10 + n, "file_name": f"{n}.png", "width": 16, "height": 16} for n in range(6)
        ],
        "categories": [{"id": n, "name": x} for n, x in enumerate(("unused", "box", "dot"))],
        "annotations": [
            {"image_id": 10 + n, "category_id": kind, "segmentation": x}
            for n in range(5)
            for kind, x in outlines
        ],
    }
    (build(folder, {"{}.png": None}) / name).write_text(json.dumps(record))


BOX = (1, [[2, 4, 12, 4, 12, 8, 2, 8]])


def test_coco_gives_structures_and_splits(tmp_path):
    save_coco(tmp_path / "train", [(2, {"size": [16, 16], "counts": [53, 2, 201]}), BOX])
    save_coco(tmp_path / "valid", [BOX])
    data, expected = read(tmp_path), np.zeros((6, 16, 16))
    expected[:5, 4:8, 2:12] = 1
    np.testing.assert_array_equal(data.splits["validation"].labels[:], expected)
    expected[:5, 5:7, 3] = 2
    np.testing.assert_array_equal(data.splits["train"].labels[:], expected)
    assert data.class_names == ("background", "box", "dot") and "Left out" not in said(data)


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        ([], "a box and no outline"),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
        ({"size": [9999, 9999], "counts": "0"}, "were drawn on"),
        ({"size": [16, 16], "counts": [5]}, "do not add up"),
    ],
)
def test_faulty_outlines_are_named(tmp_path, faulty, cause):
    save_coco(tmp_path, [BOX, (1, faulty)])
    with pytest.raises(capsjax.InputError, match=f"0.png: .*{cause}"):
        read(tmp_path)


def test_a_classifier_takes_the_labels_that_lie_beside_outlines(tmp_path):
    save_coco(build(tmp_path, {"a.csv": "file,label\n{0}.png,{3}"}), [BOX])
    assert read(tmp_path).task.name == "structures"
    assert load_dataset(tmp_path, tasks=["one_label"]).class_names == ("a", "b")


def test_several_coco_files_are_offered(tmp_path):
    save_coco(tmp_path, [BOX], "a.json")
    save_coco(tmp_path, [(2, BOX[1])], "b.json")
    with pytest.raises(capsjax.InputError, match="several files of outlines") as refusal:
        read(tmp_path)
    assert [read(tmp_path, x).class_names[1] for x in offers(refusal.value)] == ["box", "dot"]
