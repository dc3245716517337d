"""`inspect --list` writes a data set's index, which reads back to the same data set."""

import csv
import dataclasses
import json
import re
import shlex

import pytest

from capsjax.cli.main import main
from capsjax.data.split.division import divide
from capsjax.settings.keys import Data

from helpers import write_folders, write_npz
from scanners import dicom_of, phantom, save_cases, save_dicom, save_nifti, save_series
from scenes import block, build, read


def class_folders(root):
    write_folders(root)
    return ["--group=folder"]


def odd_class_names(root):
    build(
        root, {f"{name}/{{}}.png": None for name in ("-1", "=A1", "scab", "rust", "scab rust")}, 12
    )
    return []


def several_labels(root):
    build(root, {"{}.png": None, "labels.csv": "image,tags\n{0}.png,x{1}|{3}"}, 24)
    return []


def masks_in_a_field_of_view(root):
    masks = {"truth/{}.png": block(inside=1) + block(2, 2), "fov/{}.png": block(13, start=1)}
    build(root, {"images/{}.png": None} | masks, 20)
    return ["--within=fov", "--classes=1=a,3=b"]


def challenge_with_two_channels(root):
    save_cases(root, 12, "imagesTr/c{}_0000.nii.gz", "labelsTr/c{}.nii.gz")
    save_cases(root, 12, "imagesTr/c{}_0001.nii.gz", None)
    labels = {"background": 0, "whole": [1, 2], "core": 2}
    (root / "dataset.json").write_text(json.dumps({"labels": labels}))
    return []


def series_with_masks(root):
    for n in range(12):
        voxels, mask = phantom(n)
        save_series(root / f"images/p{n}", voxels)
        save_nifti(root / f"labels/p{n}.nii.gz", mask)
    return []


def templates_with_structures_and_channels(root):
    files = {
        "red/{}.png": None,
        "nir/{}.png": None,
        "y/a/{}.png": block(),
        "y/b c/{}.png": block(2),
    }
    build(root, files, 12)
    return ["--images={channel}/{case}.png", "--masks=y/{structure}/{case}.png"]


def run_lengths(root):
    build(root, {"{}.png": None, "a.csv": "file,class,rle\n{0}.png,{3},1{0} 5"}, 12)
    return []


def several_series_in_a_folder(root):
    for n in range(24):
        save_series(root / "ab"[n % 2], phantom(n)[0], name=f"{n}_{{}}.dcm")
    return []


def xrays_without_a_suffix(root):
    for n in range(24):
        save_dicom(root / "ab"[n % 2] / f"IM{n}", dicom_of(phantom(n)[0][0], Modality="DX"))
    return []


def key_slices(root):
    for n in range(24):
        save_series(root / "ab"[n % 2], phantom(n)[0][: 1 + (n > 1)], name=f"{n}_{{}}.dcm")
    return []


@pytest.mark.parametrize(
    "make",
    [
        templates_with_structures_and_channels,
        run_lengths,
        several_series_in_a_folder,
        key_slices,
        xrays_without_a_suffix,
        class_folders,
        odd_class_names,
        several_labels,
        masks_in_a_field_of_view,
        challenge_with_two_channels,
        series_with_masks,
    ],
)
def test_a_list_gives_the_same_cases_in_the_splits_of_a_run(make, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = make(tmp_path / "data")
    assert main(["inspect", "--data=data", "--list=lists/all.csv", *flags]) == 0
    [typed] = re.findall("which (.*) reads", capsys.readouterr().out)
    ours = divide(read("data", shlex.join(flags)), Data())
    again = read(None, typed.replace("config.data.", ""))
    assert (again.task, again.scanning) == (ours.task, ours.scanning)
    assert (
        divide(again, Data()).fingerprint()
        == dataclasses.replace(ours, grouped_by="").fingerprint()
    )
    with (tmp_path / "lists/all.csv").open() as file:
        headings, *rows = csv.reader(file)
    assert headings[:4] == [
        "image",
        "mask" if ours.task.name == "structures" else "label",
        "group",
        "split",
    ]
    assert all(
        (tmp_path / "lists" / x).resolve().is_relative_to(tmp_path)
        for row in rows
        for x in row[1].split("|")
    )
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


def test_it_replaces_no_other_file_and_needs_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "data")
    assert [main(["inspect", "--data=data", "--list=a.csv"]) for _ in range(2)] == [0, 0]
    (tmp_path / "a.csv").write_text(
        edited := (tmp_path / "a.csv").read_text().replace('"a"', '"b"', 1)
    )
    assert main(["inspect", "--data=data", "--list=a.csv"]) == 2
    assert (tmp_path / "a.csv").read_text() == edited
    assert main(["inspect", f"--data={write_npz(tmp_path / 'x.npz')}", "--list=b.csv"]) == 2
    assert "--list is for cases that are files" in capsys.readouterr().err
