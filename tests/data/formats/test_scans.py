"""Reading NIfTI and DICOM files: their geometry, their values and their faults."""

import importlib.util
import json

import nibabel
import numpy as np
import pydicom
import pytest

import capsjax
from capsjax.data.formats import intensities, nifti, pictures
from capsjax.data.formats.volumes import Volume
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.errors import Unreadable

from helpers import assert_close, save_image
from scanners import (
    EVERY_WAY,
    MASK,
    PATIENT,
    SPACING,
    VOXELS,
    assert_reads,
    dicom_of,
    geometry_of,
    phantom,
    placed,
    save_cases,
    save_dicom,
    save_nifti,
    save_series,
    stored_as,
)
from scenes import block, build, offers, read, said


def train(data):
    return data.splits["train"]


def test_every_order_and_direction_of_axes_reads_alike_and_is_written_back(tmp_path):
    for number, way in enumerate(EVERY_WAY):
        path = save_nifti(tmp_path / f"{number}.nii", VOXELS, SPACING, *way)
        volume = assert_reads(path)
        (tmp_path / "out.nii.gz").write_bytes(
            nifti.encode(volume.grid.as_stored(MASK), volume.grid, path)
        )
        ours, theirs = nibabel.load(tmp_path / "out.nii.gz"), nibabel.load(path)
        np.testing.assert_array_equal(ours.dataobj, stored_as(MASK, placed(), *way)[0])
        np.testing.assert_array_equal(ours.affine, theirs.affine)
        assert PATIENT.encode() in theirs.to_bytes() and PATIENT.encode() not in ours.to_bytes()


@pytest.mark.parametrize("way", EVERY_WAY[::7])
def test_a_series_is_ordered_by_its_places_and_lies_where_its_nifti_does(tmp_path, way):
    save_series(tmp_path / "series", VOXELS, SPACING, *way, name="IM{}")
    grid = assert_reads(tmp_path / "series").grid
    (tmp_path / "out.nii.gz").write_bytes(nifti.encode(grid.as_stored(MASK), grid, None))
    twin = Volume.open([save_nifti(tmp_path / "twin.nii", VOXELS, SPACING)])
    np.testing.assert_array_equal(twin.read_mask(tmp_path / "out.nii.gz"), MASK)


def test_slopes_units_and_inverted_grey(tmp_path):
    save_series(
        tmp_path / "ct", VOXELS, SPACING, Modality="CT", RescaleSlope=2, RescaleIntercept=-9
    )
    assert assert_reads(tmp_path / "ct", 2 * VOXELS - 9).stated_as_ct == [True]
    save_series(
        tmp_path / "inverted", 999 - VOXELS, SPACING, PhotometricInterpretation="MONOCHROME1"
    )
    assert_reads(tmp_path / "inverted", VOXELS - 999)
    image = nibabel.Nifti1Image(VOXELS, np.diag([1000, 1000, 1000, 1]) @ placed(SPACING))
    image.header.set_slope_inter(0.5, 3)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "small.nii.gz")
    assert_reads(tmp_path / "small.nii.gz", 0.5 * VOXELS + 3)


def test_one_file_may_hold_all_the_slices(tmp_path):
    def item(**fields):
        (data := pydicom.Dataset()).update(fields)
        return [data]

    slices, positions, shared = geometry_of(VOXELS, SPACING, (0, 1, 2), (0,))
    data = dicom_of(slices.copy())
    data.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=shared["ImageOrientationPatient"]),
        PixelMeasuresSequence=item(PixelSpacing=shared["PixelSpacing"]),
        PixelValueTransformationSequence=item(RescaleSlope=3, RescaleIntercept=0),
    )
    data.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=x))[0] for x in positions
    ]
    assert_reads(save_dicom(tmp_path / "enhanced.dcm", data), 3 * VOXELS)


def test_a_tilted_gantry_keeps_its_places(tmp_path):
    for number, path in enumerate(save_series(tmp_path, VOXELS, SPACING)):
        data = pydicom.dcmread(path)
        data.ImagePositionPatient[1] += 0.4 * number
        data.save_as(path)
    affine = Volume.open([tmp_path]).grid.affine
    assert_close(affine[:3] @ (0, 0, 7, 1), [40, 30 - 7 * 0.4, -20 + 7 * 2.5])


def test_a_series_with_a_gap_or_a_double_is_refused(tmp_path):
    paths = save_series(tmp_path, VOXELS, SPACING)
    (tmp_path / "again.dcm").write_bytes(paths[3].read_bytes())
    with pytest.raises(Unreadable, match="several of its slices lie at one place"):
        Volume.open([tmp_path])
    (tmp_path / "again.dcm").unlink()
    paths[3].write_bytes(b"broken")
    with pytest.raises(Unreadable, match="from 2.5 to 5 mm apart, so some may be missing"):
        Volume.open([tmp_path])


def test_mr_loses_its_scale_and_its_empty_background_and_ct_keeps_its_units():
    voxels = np.float32(VOXELS[..., None])
    usual = intensities.normalised(voxels, ["MR"])
    assert abs(usual.mean(dtype=float)) < 0.02 and abs(usual.std(dtype=float) - 1) < 0.02
    assert_close(intensities.normalised(37 * voxels + 5, ["MR"]), usual, 2e-3)
    assert_close(intensities.normalised(np.float32(usual), ["MR"]), usual, 2e-3)
    stripped = np.pad(voxels, [(0, 20), (0, 0), (0, 0), (0, 0)])
    assert_close(intensities.normalised(stripped, ["MR"])[:8], usual, 0.02)
    assert not intensities.normalised(np.ones((2, 2, 2, 1)), ["MR"]).any()
    assert intensities.normalised(
        np.float32([7, 7.3]).reshape(2, 1, 1, 1), ["MR"]
    ).ravel().tolist() == [-1, 1]
    units = np.float32([-3000, -1000, 41, 9000]).reshape(4, 1, 1, 1)
    assert intensities.normalised(units, ["CT"]).ravel().tolist() == [-1024, -1000, 41, 3072]


def test_ct_is_guessed_from_air_and_a_flag_overrides_that(tmp_path):
    for number in range(2):
        save_nifti(tmp_path / f"images/{number}.nii", VOXELS - 1000)
        save_nifti(tmp_path / f"labels/{number}.nii", MASK)
    assert "taken for CT" in said(data := read(tmp_path))
    np.testing.assert_array_equal(train(data).images.read(0)[..., 0], VOXELS - 1000)
    assert read(tmp_path, "--modality=mri").scanning.modalities == ("MR",)
    with pytest.raises(capsjax.InputError, match="--modality takes CT, MR or RAW"):
        read(tmp_path, "--modality=CT,CT")


LAYOUTS = {
    "two folders": ("images/case{}.nii.gz", "labels/case{}.nii"),
    "one folder": ("case{}.nii.gz", "case{}_seg.nii.gz"),
    "a folder for each": ("case_{}/imaging.nii.gz", "case_{}/segmentation.nii.gz"),
    "two words": ("volume-{}.nii", "segmentation-{}.nii"),
    "the Decathlon": ("Task/imagesTr/la_000{}.nii.gz", "Task/labelsTr/la_000{}.nii.gz"),
    "nnU-Net": ("imagesTr/la_{}_0000.nii.gz", "labelsTr/la_{}.nii.gz"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_volumes_with_masks_keep_their_sizes_and_their_structures(tmp_path, layout):
    save_image(tmp_path / "preview.png", block())
    data = read(save_cases(tmp_path, 3, *LAYOUTS[layout], spacing=SPACING))
    assert (data.task.name, data.class_names) == ("structures", ("background", "1", "2"))
    assert train(data).spacings.tolist() == [list(SPACING)] * 3
    for number in range(3):
        voxels, mask = phantom(number, (8 + number, 12, 10))
        np.testing.assert_array_equal(train(data).labels.read(number), mask)
        assert np.corrcoef(train(data).images.read(number).ravel(), voxels.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("inner", ["1.2.840.4", ""])
def test_a_series_goes_with_a_nifti_mask(tmp_path, inner):
    for number in range(2):
        save_series(tmp_path / f"case{number}" / inner, VOXELS, SPACING, name="{:03}")
        save_nifti(tmp_path / f"case{number}" / "mask.nii.gz", MASK, SPACING, flips=(1,))
    np.testing.assert_array_equal(train(read(tmp_path)).labels[:], [MASK] * 2)


@pytest.mark.parametrize(
    "described",
    [
        {
            "modality": {"0": "T2", "1": "CT"},
            "labels": {"0": "background", "1": "a", "2": "ignore"},
        },
        {"channel_names": {"1": "ct", "0": "T2"}, "labels": {"a": 1, "all": [1, 3], "ignore": 2}},
    ],
)
def test_a_challenge_gives_channels_names_modalities_and_splits(tmp_path, described):
    for split in ("Tr", "Ts"):
        save_cases(tmp_path, 2, f"images{split}/c{{}}_0000.nii.gz", f"labels{split}/c{{}}.nii.gz")
        save_cases(tmp_path, 2, f"images{split}/c{{}}_0001.nii.gz", None, flips=(0,))
    (tmp_path / "dataset.json").write_text(json.dumps(described), "utf-8-sig")
    data = read(tmp_path)
    assert data.scanning[:2] == (("MR", "CT"), ("0000", "0001"))
    assert (data.class_names, set(data.splits)) == (("background", "a"), {"train", "test"})
    np.testing.assert_array_equal(train(data).images.read(0)[..., 1], VOXELS)
    np.testing.assert_array_equal(train(data).labels.read(0), np.where(MASK == 2, 255, MASK))
    (tmp_path / "imagesTr" / "c1_0001.nii.gz").unlink()
    with pytest.raises(
        capsjax.InputError, match="1 of the images.*\n.*c1_0000.nii.gz: its case has no file"
    ):
        read(tmp_path)


def test_several_challenges_are_offered(tmp_path):
    for name in "ab":
        save_cases(tmp_path / name, 2, *LAYOUTS["nnU-Net"])
    with pytest.raises(capsjax.InputError, match="holds 2 data sets") as refusal:
        read(tmp_path)
    assert len(train(read(tmp_path, offers(refusal.value)[1]))) == 2


def test_contrasts_are_channels_unless_each_has_its_mask(tmp_path):
    for contrast in ("t1", "FLAIR", "t2"):
        save_cases(tmp_path / "a", 2, f"c{{0}}/c{{0}}_{contrast}.nii", "c{0}/c{0}_seg.nii")
        save_cases(tmp_path / "b", 2, f"images/{{}}_{contrast}.nii", f"masks/{{}}_{contrast}.nii")
    data = read(tmp_path / "a")
    assert data.scanning.contrasts == ("flair", "t1", "t2") and "Left out" not in said(data)
    assert (len(train(data)), train(data).images.usual_shape[-1]) == (2, 3)
    assert train(read(tmp_path / "a", "--images=*t1*")).images.usual_shape[-1] == 1
    assert read(tmp_path / "a", "--images=*t1*,*t2*").scanning.contrasts == ("t1", "t2")
    assert train(read(tmp_path / "b")).images.usual_shape[-1] == 1


def test_a_list_may_name_a_case_by_any_of_its_contrasts(tmp_path):
    for contrast in ("t1", "t2"):
        save_cases(tmp_path, 6, f"scans/{{}}_{contrast}.nii", None)
    data = read(build(tmp_path, {"list.csv": "path,label\nscans/{0}_t2.nii,{3}"}))
    assert train(data).images.usual_shape[-1] == 2 and train(data).labels.tolist() == [0, 1] * 3


def test_all_faulty_cases_are_named_at_once(tmp_path):
    save_cases(tmp_path, 9)
    (tmp_path / "images/case0.nii.gz").unlink()
    (tmp_path / "labels/case1.nii.gz").unlink()
    save_nifti(tmp_path / "labels/case2.nii.gz", MASK)
    save_nifti(tmp_path / "labels/case3.nii.gz", MASK, spacing=(2, 1, 1))
    (tmp_path / "images/case4.nii.gz").write_bytes(b"no scan")
    save_nifti(tmp_path / "images/case6.nii.gz", np.stack([VOXELS] * 2, -1))
    causes = ["case0.nii.gz: it has no image", "case1.nii.gz: it has no mask", "case4.nii.gz"]
    causes += ["10×12×8 voxels against 10×12×10", "up to 7 voxels away", "it has 2 channels"]
    with pytest.raises(capsjax.InputError, match="6 of the images") as refusal:
        read(tmp_path)
    data = load_dataset(tmp_path, Reading(skip_unreadable=True))
    assert (
        all(x in str(refusal.value) and x in said(data) for x in causes) and len(train(data)) == 3
    )


@pytest.mark.parametrize(
    ("folder", "array", "cause"),
    [("images", VOXELS * np.nan, "NaN"), ("labels", MASK / 3, "must hold whole numbers")],
)
def test_faulty_values_are_named(tmp_path, folder, array, cause):
    save_nifti(save_cases(tmp_path, 2) / folder / "case0.nii.gz", array)
    with pytest.raises(capsjax.InputError, match=f"case0.nii.gz: .*{cause}"):
        read(tmp_path)


def test_a_cut_file_and_one_that_claims_too_much_are_refused(tmp_path):
    content = save_nifti(tmp_path / "a.nii", VOXELS).read_bytes()
    (tmp_path / "a.nii").write_bytes(content[:900])
    with pytest.raises(Unreadable, match="a.nii"):
        Volume.open([tmp_path / "a.nii"]).read()
    (tmp_path / "a.nii").write_bytes(content[:42] + np.int16([30000] * 3).tobytes() + content[48:])
    with pytest.raises(Unreadable, match="over the limit of 536,870,912 voxels"):
        Volume.open([tmp_path / "a.nii"])


def test_a_mask_without_a_geometry_takes_that_of_its_image(tmp_path):
    volume = Volume.open([save_nifti(tmp_path / "a.nii", VOXELS, SPACING, flips=(1,))])
    bare = np.float32(stored_as(MASK, placed(), (2, 1, 0), (1,))[0])
    for affine in (None, np.eye(4)):
        nibabel.save(nibabel.Nifti1Image(bare, affine), tmp_path / "mask.nii")
        np.testing.assert_array_equal(volume.read_mask(tmp_path / "mask.nii"), MASK)


def test_volumes_to_classify_keep_their_size_in_millimetres(tmp_path):
    """One cube of 8 mm, scanned in three ways."""
    cube = np.pad(np.full((4, 4, 4), 1000, np.int16), 4) - 1000
    save_nifti(tmp_path / "a/coarse.nii", cube, (2, 2, 2))
    save_nifti(tmp_path / "a/tight.nii", cube[2:-2], (2, 2, 2))
    save_series(tmp_path / "b/fine", cube.repeat(2, 1).repeat(2, 2), (2, 1, 1), Modality="CT")
    data = read(tmp_path)
    assert (data.class_names, data.scanning.spacing) == (("a", "b"), (2, 2, 2))
    assert [(x[..., 0] > -500).tolist() for x in train(data).images[:]] == [
        (cube == 0).tolist()
    ] * 3
    assert train(load_dataset(tmp_path, Reading(image_size=6))).images.shape == (3, 6, 6, 6, 1)
    assert train(load_dataset(tmp_path, Reading(5, spacing=(1,)))).images.shape == (3, 5, 5, 5, 1)


@pytest.mark.parametrize("line", ["scans/{0}.nii.gz,{3}", "{0},{3}"])
def test_a_list_names_volumes_by_path_or_id(tmp_path, line):
    build(save_cases(tmp_path, 6, "scans/{}.nii.gz", None), {"list.csv": f"id,label\n{line}"})
    for source in (tmp_path, tmp_path / "list.csv"):
        assert train(read(source)).labels.tolist() == [0, 1] * 3 and read(source).axes == 3


def test_slices_are_images_if_a_flag_or_a_list_says_so(tmp_path):
    for name in "ab":
        for patient in "xy":
            save_series(tmp_path / name, VOXELS, name=f"{patient}{{}}.dcm")
    assert train(read(tmp_path)).images.shape == (4, 8, 12, 10, 1)
    assert train(load_dataset(tmp_path, Reading(axes=2))).images.shape == (32, 12, 10, 1)
    build(tmp_path, {"list.csv": "path,label\n{3}/x{0}.dcm,{3}"})
    assert train(read(tmp_path / "list.csv")).images.shape == (6, 12, 10, 1)


def test_single_dicom_files_are_images_and_may_have_png_masks(tmp_path):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    ways = [(levels, {}), (16 * levels, {})]
    ways += [(4095 - levels, {"PhotometricInterpretation": "MONOCHROME1"})]
    for number, (pixels, fields) in enumerate(ways * 2):
        save_dicom(tmp_path / f"images/{number}.dcm", dicom_of(pixels, Modality="CR", **fields))
        save_image(tmp_path / f"masks/{number}.png", block())
    data = read(tmp_path)
    assert data.task.name == "structures" and "Each DICOM file is one image" in said(data)
    assert_close(train(data).images[:][..., 0], np.stack([levels / 255] * 6), 0.01)
    ct = save_dicom(tmp_path / "ct.dcm", dicom_of(levels, Modality="CT"))
    assert_close(pictures.read_picture(ct, (16, 16, 1))[..., 0], (levels + 1024) / 4095)


def test_pictures_come_before_the_scans_beside_them(tmp_path):
    build(tmp_path, {"a/{}.png": None, "b/{}.png": None})
    for name in "ab":
        save_cases(tmp_path, 7, f"{name}/{{}}.nii.gz", None)
    assert read(tmp_path).axes == 2 and "--axes=3" in said(read(tmp_path))
    assert load_dataset(tmp_path, Reading(axes=3)).axes == 3
    assert read(tmp_path, "--images=*.nii.gz").axes == 3


def test_a_changed_slice_is_decoded_again(tmp_path):
    paths = [save_series(tmp_path / name / "series", VOXELS) for name in "ab"]
    before = read(tmp_path).fingerprint()
    data = pydicom.dcmread(paths[0][2])
    data.PixelData = bytes(len(data.PixelData))
    data.save_as(paths[0][2])
    assert read(tmp_path).fingerprint() != before


def test_without_the_libraries_the_extra_is_named(tmp_path, monkeypatch):
    save_cases(tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(capsjax.InputError, match=r"^NIfTI .* pip install '.\[scans\]'$"):
        read(tmp_path)


def test_an_array_of_four_axes_is_never_read_silently():
    volumes, masks = (np.stack([x] * 2) for x in (VOXELS, MASK))
    with pytest.raises(capsjax.InputError, match="volumes or images") as refusal:
        load_dataset((volumes, [0, 1]))
    assert [read((volumes, [0, 1]), x).axes for x in offers(refusal.value)] == [3, 2]
    cubes, bands = (load_dataset((np.zeros((2, 28, 28, n)), [0, 1])) for n in (28, 13))
    assert (cubes.axes, bands.axes) == (3, 2) and "read as 13 channels" in said(bands)
    assert not load_dataset((volumes, [0, 1]), Reading(channels=10)).notes
    assert train(load_dataset((volumes, [0, 1]), Reading(axes=3))).images.shape == (2, 8, 12, 10, 1)
    assert load_dataset((volumes[..., None], [0, 1])).axes == 3
    with_masks = load_dataset((volumes, masks))
    assert with_masks.task.name == "structures" and "read as volumes" in said(with_masks)
    np.testing.assert_array_equal(train(with_masks).images[:], volumes[..., None])
    with pytest.raises(capsjax.InputError, match=r"transpose\(0, 2, 3, 4, 1\)"):
        load_dataset((volumes[:, None], [0, 1]))
    moved = load_dataset((volumes[:, None], masks), Reading(channels=1))
    np.testing.assert_array_equal(train(moved).images[:], volumes[..., None])
