"""Each line of the manual's table of sets reads files in that set's layout."""

import re

import pytest

from helpers import ROOT
from scanners import save_cases
from scenes import block, build, outline, read

SIX, MASK = {"train": 6}, block()


def acdc(root):
    frames = "training/patient00{0}/patient00{0}_frame01"
    save_cases(root, 6, f"{frames}.nii.gz", f"{frames}_gt.nii.gz")
    save_cases(root, 6, "training/patient00{0}/patient00{0}_4d.nii.gz", None)


SETS = {
    "DRIVE": (
        {"training/images/2{}_training.tif": None, "training/1st_manual/2{}_manual1.gif": MASK}
        | {"training/mask/2{}_training_mask.gif": block(16, start=0)},
        0.25,
    ),
    "Cityscapes": (
        {"leftImg8bit/train/bonn/bonn_00{}_leftImg8bit.png": None}
        | {
            f"gtFine/train/bonn/bonn_00{{}}_gtFine_{x}.png": block(n)
            for x, n in (("color", 2), ("labelIds", 8))
        },
        0.25,
    ),
    "ISIC 2017": (
        {f"ISIC-2017_Training_Data/ISIC_0{{}}{x}": None for x in (".jpg", "_superpixels.png")}
        | {"ISIC-2017_Training_Part1_GroundTruth/ISIC_0{}_segmentation.png": MASK},
        0.25,
    ),
    "Montgomery's lungs": (
        {"CXR_png/MCUCXR_000{}_0.png": None}
        | {
            f"ManualMask/{x}Mask/MCUCXR_000{{}}_0.png": block(4, start=n)
            for x, n in (("left", 0), ("right", 8))
        },
        0.125,
    ),
    "MURA": ({"train/XR_HAND/patient0{}/study1_positive/image1.png": None}, "positive"),
    "Oxford's pets, by breed": ({"images/great_pyrenees_{}.jpg": None}, "great_pyrenees"),
    "Messidor": (
        {
            "Base11/{}.tif": None,
            "Base11/a.csv": "Image name,Retinopathy grade,Risk\n{0}.tif,{1},{2}",
        },
        "0 1",
    ),
}
LINES = dict(
    re.findall(
        r"^\| (.+?) \| `(--.+)` \|$",
        (ROOT / "docs/layouts.md").read_text("utf-8").partition("## Well-known")[2],
        re.MULTILINE,
    )
)


def test_every_line_is_tried():
    assert LINES.keys() == {*SETS, "ACDC"}


@pytest.mark.parametrize("name", SETS)
def test_a_line_reads_its_set(tmp_path, name):
    files, expected = SETS[name]
    assert outline(read(build(tmp_path, files), LINES[name])) == (expected, SIX)


def test_acdc_leaves_out_its_films(tmp_path):
    acdc(tmp_path)
    data = read(tmp_path, LINES["ACDC"])
    assert data.groups.tolist() == [f"patient00{n}" for n in range(6)]
    assert not any("gt" in path or "4d" in path for path in data.splits["train"].paths)
