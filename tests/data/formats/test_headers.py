"""Headers are checked against each other and against the values, and no default loses signal."""

import json

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK

import capsjax
from capsjax.data.formats import nifti, pictures
from capsjax.data.formats.intensities import Greys
from capsjax.data.formats.volumes import Volume
from capsjax.data.reading import ForModel, Reading
from capsjax.data.sources import load_dataset
from capsjax.errors import Unreadable
from capsjax.views.scan_preprocessing import ScanPreprocessing

from helpers import assert_close
from scanners import dicom_of, phantom, save_cases, save_dicom, save_nifti, save_series
from scenes import read, said

VOXELS, MASK = phantom(0)
RANDOM = np.random.default_rng(0)


def with_forms(path, voxels, sform, qform, units=None):
    image = nibabel.Nifti1Image(voxels, None)
    image.header.set_qform(np.diag([*qform, 1]), "scanner")
    image.header.set_sform(sform and np.diag([*sform, 1]), "aligned" if sform else 0)
    image.header.set_xyzt_units(units)
    path.parent.mkdir(exist_ok=True)
    image.to_filename(path)
    return path


def test_steps_of_one_give_way_to_pixdim_except_for_a_model_that_learned_them(tmp_path):
    for folder, voxels in (("images", VOXELS), ("labels", MASK)):
        with_forms(tmp_path / folder / "a.nii", voxels, (-1, -1, 1), (-1.5, -1.5, 10))
    assert (data := read(tmp_path)).splits["train"].spacings.tolist() == [[10, 1.5, 1.5]]
    for_an_old_model = Reading(model=ForModel(scanning=data.scanning._replace(is_plain=True)))
    assert load_dataset(tmp_path, for_an_old_model).splits["train"].spacings.tolist() == [[1] * 3]


@pytest.mark.parametrize(
    ("sform", "cause"), [((-2, 2, 2), "which side is left"), ((2, 2, 5), "2×2×5")]
)
def test_forms_that_disagree_are_refused_and_the_advice_mends_them(tmp_path, sform, cause):
    with pytest.raises(Unreadable, match=f"{cause}.*image.dataobj, image.affine"):
        Volume.open([path := with_forms(tmp_path / "a.nii", VOXELS, sform, (2, 2, 2))])
    image = nibabel.load(path)
    nibabel.Nifti1Image(image.dataobj, image.affine).to_filename(tmp_path / "b.nii")
    np.testing.assert_array_equal(Volume.open([tmp_path / "b.nii"]).grid.affine, image.affine)


@pytest.mark.parametrize(("sform", "units"), [((2.4, 2.4, 2.4), None), ((2, 2, 2), "micron")])
def test_a_mask_may_have_only_its_images_qform_or_lack_its_units(tmp_path, sform, units):
    volume = Volume.open([with_forms(tmp_path / "a.nii", MASK, sform, (2, 2, 2), units)])
    mask = volume.read_mask(with_forms(tmp_path / "m.nii", MASK, None, (2, 2, 2)))
    np.testing.assert_array_equal(mask, volume.read()[..., 0])


def test_itk_places_the_mask_of_a_tilted_series_on_its_slices(tmp_path):
    down = [0, np.cos(0.3), -np.sin(0.3)]
    save_series(tmp_path / "s", VOXELS, (3, 1, 1), ImageOrientationPatient=[1, 0, 0, *down])
    grid = Volume.open([tmp_path / "s"]).grid
    (tmp_path / "m.nii.gz").write_bytes(nifti.encode(grid.as_stored(MASK), grid, None))
    directions = np.reshape(SimpleITK.ReadImage(tmp_path / "m.nii.gz").GetDirection(), (3, 3))
    assert_close(directions[:, :2].T, [[1, 0, 0], down], 1e-4)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (lambda x: x.T[:, ::-1], "rows reversed"),
        (lambda x: x.transpose(1, 2, 0), "columns swapped"),
    ],
)
def test_a_bare_mask_that_misses_its_structure_is_refused(tmp_path, stored, cause):
    def save(order):
        for n in range(3):
            image = nibabel.Nifti1Image(order(np.uint8(phantom(n, (8, 12, 12))[1] == 1)), np.eye(4))
            image.to_filename(tmp_path / f"labels/{n}.nii")

    (tmp_path / "labels").mkdir()
    for n in range(3):
        voxels, mask = phantom(n, (8, 12, 12))
        save_series(tmp_path / f"images/{n}", np.maximum(voxels, 300))
    save(stored)
    with pytest.raises(capsjax.InputError, match=rf"{cause}.*\[column, row, slice\]"):
        read(tmp_path)
    save(np.transpose)
    np.testing.assert_array_equal(read(tmp_path).splits["train"].labels.read(2), mask == 1)


def tissue(mean, deviation=12, corner=None):
    voxels = RANDOM.normal(mean, deviation, (12, 12, 12)).round().astype(np.float32)
    voxels[:2, :2] = voxels[:2, :2] if corner is None else corner
    return voxels


def classes(root, one, other):
    for n in range(6):
        save_nifti(root / f"{'ab'[n % 2]}/{n}.nii", (one, other)[n % 2]())
    return root


@pytest.mark.parametrize(
    ("one", "other", "modality"),
    [
        (lambda: tissue(5), lambda: tissue(60), "CT"),
        (lambda: tissue(5, 2), lambda: tissue(60, 2), "CT"),
        (lambda: tissue(40, 300, -32768), lambda: tissue(40, 300, -32768), "CT"),
        (lambda: tissue(9000, 900, -300), lambda: tissue(9000, 900, -300), "MR"),
        (lambda: tissue(100, 20, 0), lambda: tissue(100, 20, 0), "MR"),
        (lambda: tissue(0, 2), lambda: tissue(0, 2), "MR"),
    ],
)
def test_the_modality_is_guessed_from_the_values(tmp_path, one, other, modality):
    assert read(classes(tmp_path, one, other)).scanning.modalities == (modality,)


@pytest.mark.parametrize(("name", "modality"), [("CT", "RAW"), ("noNorm", "RAW"), ("T1", "MR")])
def test_pet_that_is_declared_as_ct_keeps_its_values(tmp_path, name, modality):
    save_nifti(tmp_path / "imagesTr/a_0000.nii", pet := np.float32(VOXELS) * 200)
    save_nifti(tmp_path / "labelsTr/a.nii", MASK)
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": name}}))
    data = read(tmp_path)
    assert data.scanning.modalities == (modality,)
    assert np.array_equal(data.splits["train"].images.read(0)[..., 0], pet) == (modality == "RAW")


@pytest.mark.parametrize("value", ["Infinity", "NaN", "1.5", "true"])
def test_a_label_that_is_no_whole_number_is_refused(tmp_path, value):
    save_cases(tmp_path, 2, "imagesTr/{}.nii", "labelsTr/{}.nii")
    (tmp_path / "dataset.json").write_text(f'{{"labels": {{"liver": {value}}}}}')
    with pytest.raises(capsjax.InputError, match="dataset.json cannot be understood"):
        read(tmp_path)


def test_scans_on_another_scale_or_of_another_modality_are_named(tmp_path):
    ct = tissue(40, corner=-1000)
    for n, voxels in enumerate([ct] * 5 + [ct + 1024, ct.clip(0, 99) / 99]):
        save_nifti(tmp_path / f"nifti/{'ab'[n % 2]}/{n}.nii", voxels)
        kind = "CT" if n < 5 else "MR"
        save_series(tmp_path / f"dicom/{'ab'[n % 2]}/{n}", np.int16(ct), Modality=kind)
    for source, cause in (("nifti", "Hounsfield units"), ("dicom", "by its header it is not CT")):
        with pytest.raises(capsjax.InputError, match=f"2 of .*\n.*a/6.*{cause}.*\n.*b/5"):
            read(tmp_path / source)
        assert len(read(tmp_path / source, "--skip-unreadable").splits["train"]) == 5


def test_a_small_bright_finding_reaches_a_classifier_and_a_segmenter(tmp_path):
    def with_a_finding():
        voxels = tissue(35, corner=-1000)
        voxels[6, 6, 6:8] = 800, 700
        return voxels

    classes(tmp_path / "classes", lambda: tissue(35, corner=-1000), with_a_finding)
    voxels = with_a_finding()
    save_nifti(tmp_path / "masks/images/1.nii", voxels)
    save_nifti(tmp_path / "masks/labels/1.nii", np.uint8(voxels > -99) + (voxels > 500))
    for source in ("classes", "masks"):
        scaling = ScanPreprocessing.fit_to(read(tmp_path / source), standardize=False)
        assert (np.diff(scaling(np.float32([[35], [100], [700], [790]])), axis=0) > 0.03).all()


def picture(path, levels, greys=Greys(), **fields):
    return pictures.read_picture(save_dicom(path, dicom_of(levels, **fields)), (64, 64, 1), greys)


def test_an_xray_loses_its_padding_and_keeps_its_calcification(tmp_path):
    levels = RANDOM.integers(1000, 1500, (64, 64), np.uint16)
    levels[:, :8], levels[30, 30] = 65535, 4000
    data = dicom_of(levels, Modality="MG")
    data.add_new("PixelPaddingValue", "US", 65535)
    path = save_dicom(tmp_path / "a.dcm", data)
    greys = pictures.read_picture(path, (64, 64, 1))[..., 0]
    assert greys[:, :8].max() == 0 and greys[30, 30] == 1 and 0.7 < greys[:30].max() < 0.85
    plain = pictures.read_picture(path, (64, 64, 1), Greys(is_plain=True))[..., 0]
    low = np.percentile(levels, 0.5)
    assert_close(plain, ((levels - low) / (65535 - low)).clip(0), 1e-5)


def test_ct_images_share_their_usual_window_and_lose_nothing_outside_it(tmp_path):
    levels = np.int16([[-1000, -700, 28, 38, 70, 500, 1500]])
    for n, width in enumerate((80, 80, 2000)):
        data = dicom_of(levels, Modality="CT", WindowCenter=[40, 600], WindowWidth=[width, 9])
        save_dicom(tmp_path / f"{'ab'[n % 2]}/{n}.dcm", data)
    data = read(tmp_path)
    [first, *others] = data.splits["train"].images[:].reshape(3, -1)
    assert data.scanning.window == (0, 80) and "0 to 80" in said(data)
    assert (first == others).all() and (np.diff(first) > 0.015).all() and first[4] - first[3] > 0.3


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_png_keeps_16_bits_of_each_colour(tmp_path, channels):
    pixels = RANDOM.integers(0, 1024, (5, 7, channels), np.uint16)
    colours = channels - (channels != 3)
    pixels[..., colours:] = 65535
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").write_bytes(imagecodecs.png_encode(pixels))
    image = read(tmp_path).splits["train"].images[:][0]
    assert image.dtype == np.uint16 and (image == pixels[..., :colours]).all()


def test_labels_with_axes_of_one_are_classes():
    data = load_dataset((np.zeros((4, 8, 8, 3)), np.uint8([0, 1] * 2).reshape(4, 1, 1, 1)))
    assert (data.task.name, data.class_names) == ("one_label", ("0", "1"))
