"""Cases that the data says belong together stay together, and no group is invented."""

import hashlib

import numpy as np
import pytest

import capsjax
from capsjax.data.find.groups import with_groups
from capsjax.data.index import Entry, Index
from capsjax.data.split.division import divide
from capsjax.settings.keys import Data

from helpers import save_image
from scenes import noise, read, said


def name_of(pattern, source, part, **more):
    unique = hashlib.md5(f"{source} {part}".encode()).hexdigest()
    word = "".join("bcdfgklmnr"[int(x)] + "a" for x in str(source))
    fields = {"s": source, "k": part, "n": 4 * source + part, "hash": unique, "word": word}
    changed = ("", "_aug1", "_flipped", "_rot90")[part]
    return pattern.format(
        **{"c": ("cat", "dog")[source % 2]} | fields | more,
        changed=changed,
        side=("front", "back", "top", "rear")[part],
    )


def guessed(pattern, tmp_path):
    """The groups of 24 sources with four images each."""
    entries = [
        Entry(tmp_path / name_of(pattern, source, part), (("cat", "dog")[source % 2],))
        for source in range(24)
        for part in range(4)
    ]
    return [entry.group for entry in with_groups(Index(entries, [], [])).entries]


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/patient{s:02}_slice{k}.png",
        "{c}/Patient {s} ({k}).png",
        "{c}/{hash}_PatientID-{s}.png",
        "{c}/site{k}/patient_AB{s}/1.png",
        "{c}/sub-{word}_ses-{k}_T1w.nii.gz",
        "{c}/TCGA-AB-{s:04}-01Z_{hash}.png",
        "{c}/P{s:03}_{hash}.png",
        "{c}/person{s}_bacteria_{n}.jpeg",
        "{c}/case_{s}/day{k}/scan.png",
        "video{s}/{c}/{k}.png",
        "{c}/{s:05}/{hash}.png",
        "{c}/{word}/{k}.png",
        "{c}/{word}/scan{k}.png",
        "{c}/{word}_scan{k}.png",
        "{c}/ct_case{s}_t{k}_slice1.png",
        "{c}/{word}_slice_{n}.png",
        "{c}/{s}_left{k}.png",
        "{c}/{s:08}_{k:03}.png",
        "{c}/img{s}_jpg.rf.{hash}.jpg",
        "{c}/{c}_{s}{changed}.png",
        "{c}/aug{k}_IMG_{s}.png",
    ],
)
def test_a_source_in_the_paths_is_a_group(pattern, tmp_path):
    groups = np.reshape(guessed(pattern, tmp_path / "patient7"), (24, 4))
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0]) - {None}) == 24


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/{c}_{n:03}.jpg",
        "{c}/{c}.{n}.jpg",
        "{c}/{c} ({n}).png",
        "{c}/IMG_{n:04}.jpg",
        "{c}/IMG_202103{s:02}_{n:06}.jpg",
        "{c}/2021-03-{s:02}_{k}.jpg",
        "{c}/scan_202{k}-03-{s:02}.jpg",
        "{c}/{hash}.jpg",
        "{c}/case_{n}.png",
        "{c}/frame_{n}.png",
        "{c}/{side}_view_{n}.png",
        "{c}/white_noise_{n}.png",
        "{c}/ID_{hash}.png",
        "{c}/subset{k}/{hash}.png",
        "{c}/example{k}_{hash}.png",
        "{c}/{c}_patch_{n}.png",
        "{c}/crop_{n}.png",
        "{c}/{c}_aug_{n}.png",
        "{c}/batch_{k}/{n}.png",
        "{c}/{k}00X/{n}.png",
        "{c}/201{k}/{n}.png",
        "{c}/kind{changed}/{n}.png",
        "{c}/image{n}_jpg.rf.{hash}.jpg",
    ],
)
def test_no_group_is_invented(pattern, tmp_path):
    assert set(guessed(pattern, tmp_path / "patient7")) == {None}


def test_people_who_are_the_classes_are_no_groups(tmp_path):
    names = [f"subject{n // 9:02}" for n in range(45)]
    entries = [Entry(tmp_path / x / f"{x}_{n}.png", (x,)) for n, x in enumerate(names)]
    assert not with_groups(Index(entries, [], [])).grouped_by


def write(root, pattern, sources=range(24), parts=range(4), **more):
    for source in sources:
        for part in parts:
            name = name_of(pattern, source, part, **more)
            save_image(root / name, noise(name))
    return root


def test_a_class_for_each_video_is_refused_as_no_test_could_be_fair(tmp_path):
    write(tmp_path, "{word}/video{s}_frame{k}.png", sources=range(4))
    with pytest.raises(capsjax.InputError, match="too few whole groups.*--group=none"):
        divide(read(tmp_path), Data())


def sources_by_split(data, source_of, **keys):
    splits = divide(data, Data(**keys)).splits.values()
    return [{source_of(path) for path in split.paths} for split in splits]


@pytest.mark.parametrize("keys", [{}, {"folds": 3}])
def test_a_run_keeps_them_together_and_says_by_what_unless_told_not_to(tmp_path, keys):
    write(tmp_path, "{c}/patient{s:02}_slice{k}.png")
    assert "24 groups stay together, by the patient in their paths" in said(read(tmp_path))
    together, apart = (
        sum(map(len, sources_by_split(read(tmp_path, flag), lambda x: x.split("_")[0], **keys)))
        for flag in ("", "--group=none")
    )
    assert together == 24 < apart and "groups" not in said(read(tmp_path, "--group=none"))


@pytest.mark.parametrize("in_class_folders", [False, True])
@pytest.mark.parametrize(
    ("heading", "groups"),
    [
        *((x, 24) for x in ("lesion_id", "patient_name", "MRN", "Study Instance UID", "slide")),
        *((x, 0) for x in ("patient_age", "lesion_size", "study_date", "scanner_id")),
    ],
)
def test_a_column_of_sources_is_one_also_beside_class_folders(
    tmp_path, heading, groups, in_class_folders
):
    write(tmp_path, "{c}/{hash}.png" if in_class_folders else "images/{hash}.png")
    label = "" if in_class_folders else ",{c}"
    lines = [name_of("{s},{hash}" + label, n // 4, n % 4) for n in range(96)]
    (tmp_path / "meta.csv").write_text("\n".join([f"{heading},image_id{label and ',dx'}", *lines]))
    assert len(set(read(tmp_path).groups)) == groups


def test_cases_whose_id_is_missing_stay_alone(tmp_path):
    write(tmp_path, "{hash}.png")
    lines = [
        name_of("{hash}.png,{c}," + ("{s}", "N/A", "")[n // 32], n // 4, n % 4) for n in range(96)
    ]
    (tmp_path / "meta.csv").write_text("\n".join(["path,label,lesion_id", *lines]))
    assert len(set(read(tmp_path).groups)) == 8 + 64


def test_a_column_of_sources_is_not_taken_for_the_labels(tmp_path):
    write(tmp_path, "{hash}.png")
    lines = [name_of("{hash}.png,L{s}", n // 4, n % 4) for n in range(96)]
    (tmp_path / "meta.csv").write_text("\n".join(["path,lesion_id", *lines]))
    with pytest.raises(capsjax.InputError, match="--label=lesion_id"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("patient", "series", "by"),
    [("MRN{s}", "1.{n}", "patient"), ("anonymous", "1.{s}", "series"), ("{n}", "1.{s}", "series")],
)
def test_dicom_names_its_groups_and_no_patients_number_is_kept(tmp_path, patient, series, by):
    pydicom = pytest.importorskip("pydicom")
    for n in range(48):
        file = pydicom.Dataset()
        file.set_pixel_data(noise(n, (16, 16)).astype(np.uint16), "MONOCHROME2", 16)
        file.SOPClassUID, file.Modality = pydicom.uid.SecondaryCaptureImageStorage, "DX"
        file.PatientID, file.SeriesInstanceUID = (
            name_of(x, n // 4, n % 4) for x in (patient, series)
        )
        (path := tmp_path / name_of("{c}/{hash}.dcm", n // 4, n % 4)).parent.mkdir(exist_ok=True)
        file.save_as(path, enforce_file_format=True)
    data = read(tmp_path)
    assert f"12 groups stay together, by DICOM's {by}" in said(data)
    assert "mrn" not in "".join(data.groups).lower()


def test_a_guessed_group_on_two_sides_is_left_out_and_if_all_are_it_is_refused(tmp_path):
    write(tmp_path / "train", "{c}/patient{s}_{k}.png")
    write(tmp_path / "test", "{c}/patient{s}_{k}.png", sources=(0, 1), parts=(3,), k=9)
    with pytest.raises(capsjax.InputError, match="each group in the test split .* --folds=5"):
        divide(read(tmp_path), Data())
    assert divide(read(tmp_path), Data(folds=5)).splits["test"].without_copies()
    write(tmp_path / "test", "{c}/patient{s}_{k}.png", sources=(30, 31))
    unseen = divide(read(tmp_path), Data()).splits["test"].without_copies()
    assert set(unseen.groups) == {"patient30", "patient31"}


def test_splits_that_each_count_their_cases_anew_share_none(tmp_path):
    for split, sources in (("train", range(24)), ("test", range(4))):
        write(tmp_path, split + "/{c}/case{s}_{k}.png", sources)
    assert len(divide(read(tmp_path), Data()).splits["test"].without_copies()) == 16


def test_a_given_group_in_validation_and_in_test_is_refused(tmp_path):
    write(tmp_path, "{n}.png")
    splits = ["train"] * 80 + ["val", "test"] * 8
    lines = [name_of("{n}.png,{c},P{s}," + x, n // 4, n % 4) for n, x in enumerate(splits)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,patient,split", *lines]))
    with pytest.raises(capsjax.InputError, match="'p20' is in both the validation and the test"):
        divide(read(tmp_path), Data())
