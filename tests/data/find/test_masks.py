"""Masks are never taken for a class, nor for an image to predict."""

import json
import re

import numpy as np
import pytest

import capsjax
from capsjax.data.find.inputs import index_of_inputs

from scenes import block, build, offers, outline, read


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("imagesTr/c_{:03}_0000.png", "labelsTr/c_{:03}.png"),
        ("images/c{}_0000.png", "masks/c{}.png"),
        ("images/{:03}.png", "labels/{}_m.png"),
    ],
)
def test_masks_are_paired_whatever_their_numbers_are_padded_with(tmp_path, images, masks):
    data = read(build(tmp_path, {images: None, masks: block()}, 12))
    assert outline(data) == (0.25, {"train": 12})
    for entry in data.splits["train"].entries:
        assert len({int(re.search(r"\d+", path.name)[0]) for path in entry.paths}) == 1


def test_masks_under_other_names_are_refused_with_flags_that_read_them(tmp_path):
    build(tmp_path, {"raw/im_{}.png": None, "targets/t_{}.png": block()}, 12)
    with pytest.raises(capsjax.InputError, match="look like masks") as refusal:
        read(tmp_path)
    assert outline(read(tmp_path, offers(refusal.value)[0])) == (0.25, {"train": 12})


def test_masks_that_pair_with_nothing_are_no_class(tmp_path):
    build(tmp_path, {"images/a{}.png": None, "labels/x9{}.png": block()})
    with pytest.raises(capsjax.InputError, match="No mask in labels/ is named like an image"):
        read(tmp_path)


def test_pictures_in_the_layout_of_nnunet_keep_their_channels_names_and_regions(tmp_path):
    grey, mask = block(inside=9), block(inside=1) + block(4, 1) + block(2, 1) + block(2, 4, start=0)
    files = {
        "imagesTr/c{}_0000.png": grey,
        "imagesTr/c{}_0001.png": ~grey,
        "labelsTr/c{}.png": mask,
    }
    labels = {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "enhancing": 3, "ignore": 4}
    (build(tmp_path, files) / "dataset.json").write_text(json.dumps({"labels": labels}))
    data = read(tmp_path)
    assert data.task.measured == {"whole": (1, 2, 3), "core": (2, 3), "enhancing": (3,)}
    assert data.class_counts("train").tolist() == [6 * x for x in (188, 48, 12, 4)]
    np.testing.assert_array_equal(data.splits["train"].images.read(0), np.dstack([grey, ~grey]))
    inputs = index_of_inputs([tmp_path], False, data.scanning.contrasts).entries
    assert [x.channels for x in inputs] == [x.channels for x in data.splits["train"].entries]


@pytest.mark.parametrize(
    ("images", "masks", "selector"),
    [
        ("x{}.png", "x{}_mask.png", ""),
        ("images/{}.png", "masks/{}.png", ""),
        ("raw/{}.png", "drawn/{}.png", "drawn"),
    ],
)
def test_only_images_are_inputs(tmp_path, images, masks, selector):
    build(tmp_path, {images: None, masks: block()})
    index = index_of_inputs([tmp_path], False, mask_selectors=[selector])
    assert [x.path for x in index.entries] == [tmp_path / images.format(n) for n in range(6)]
    assert "Left out: 6 masks" in index.notes[0]


def test_a_template_of_masks_that_fits_the_images_too_leaves_those_as_inputs(tmp_path):
    build(tmp_path, {"{}_mri.png": None, "{}_liver.png": block()})
    index = index_of_inputs([tmp_path], False, (), ["{case}_{structure}"], template="{case}_mri")
    assert [x.path.name for x in index.entries] == [f"{n}_mri.png" for n in range(6)]


def test_a_shells_pattern_loses_its_masks_and_a_class_called_mask_keeps_its_images(tmp_path):
    files = sorted(build(tmp_path / "a", {"x{}.png": None, "x{}_mask.png": block()}).iterdir())
    counts = [len(index_of_inputs(files, False, sifts_files=x).entries) for x in (False, True)]
    assert counts == [12, 6]
    faces = build(tmp_path / "b", {"mask/{}.png": None, "bare/{}.png": None})
    assert len(index_of_inputs([faces], False).entries) == 12
