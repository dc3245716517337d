"""MetaImage, NRRD, Analyze, TIFF stacks, and the forms that DICOM takes."""

import importlib.util

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
from pydicom import uid

import capsjax
from capsjax.data.formats import dicom
from capsjax.data.formats.volumes import Volume
from capsjax.data.index import Entry
from capsjax.data.read.case import ScanFiles

from scanners import (
    MASK,
    SPACING,
    VOXELS,
    assert_reads,
    dicom_of,
    save_dicom,
    save_nifti,
    save_series,
)
from scenes import offers, outline, read, said


@pytest.mark.parametrize("suffix", [".mhd", ".mha", ".nrrd", ".nhdr", ".hdr"])
def test_other_formats_lie_where_their_nifti_does(tmp_path, suffix):
    for folder, voxels in (("images", VOXELS), ("labels", MASK)):
        twin = save_nifti(tmp_path / f"{folder}.nii", voxels, SPACING, (1, 2, 0), (0, 2))
        (path := tmp_path / "data" / folder / f"1.2.3{suffix}").parent.mkdir(parents=True)
        SimpleITK.WriteImage(SimpleITK.ReadImage(twin), path)
        assert assert_reads(path, voxels).grid.difference(Volume.open([twin]).grid) is None
    data = read(tmp_path / "data")
    np.testing.assert_array_equal(data.splits["train"].labels.read(0), MASK)
    assert "Left out" not in said(data)


def test_changed_voxels_beside_a_header_are_read_again_and_a_missing_extra_is_named(
    tmp_path, monkeypatch
):
    for name in "ab":
        (tmp_path / name).mkdir()
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOXELS), tmp_path / name / "1.mhd")
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: name != "SimpleITK")
        with pytest.raises(capsjax.InputError, match=r"^MetaImage .* '.\[itk\]'$"):
            read(tmp_path, "--skip-unreadable")
    before = read(tmp_path).fingerprint()
    (tmp_path / "a/1.raw").write_bytes(VOXELS[::-1].tobytes())
    assert read(tmp_path).fingerprint() != before


def test_analyze_has_a_spacing_and_contrasts(tmp_path):
    for name, voxels in (("T1", VOXELS), ("T2", VOXELS), ("label", MASK)):
        for n in range(2):
            image = nibabel.AnalyzeImage(voxels.T, np.diag([*SPACING[::-1], 1]))
            image.to_filename(tmp_path / f"subject-{n}-{name}.img")
    train = read(tmp_path).splits["train"]
    assert train.spacings.tolist() == [list(SPACING)] * 2 and train.images.usual_shape[-1] == 2
    assert train.images.read(0)[train.labels.read(0) == 1].min() > 1


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"compression": "lzw"}, (1, 1, 1)),
        (
            {
                "imagej": True,
                "resolution": (4, 2),
                "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"},
            },
            (0.003, 0.0005, 0.00025),
        ),
    ],
)
def test_a_tiff_stack_is_a_volume_and_gets_a_stack_as_its_mask(tmp_path, options, spacing):
    for folder, voxels, given in (("images", VOXELS, options), ("masks", MASK, {})):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / "1.tif", voxels, **given)
    assert_reads(image := tmp_path / "images/1.tif", spacing=spacing)
    np.testing.assert_array_equal(read(tmp_path).splits["train"].labels.read(0), MASK)
    with pytest.raises(capsjax.InputError, match="a stack of several pages"):
        read(tmp_path, "--axes=2")
    files = ScanFiles(Entry(image))
    files.write_mask(out := tmp_path / f"out{files.mask_suffix}", files.as_stored(MASK))
    np.testing.assert_array_equal(tifffile.imread(out), MASK)


def test_the_frames_of_one_file_are_a_volume_and_never_one_image(tmp_path):
    detector = pydicom.Dataset()
    detector.ImagePositionPatient, detector.ImageOrientationPatient = [0, 0, 0], [1, 0, 0, 0, 1, 0]
    spect = {"DetectorInformationSequence": [detector], "PixelSpacing": [0.5, 0.75]}
    film = save_dicom(tmp_path / "a/1.dcm", dicom_of(VOXELS, Modality="US"))
    assert_reads(film, spacing=(1, 1, 1))
    downwards = dicom_of(VOXELS[::-1].copy(), SpacingBetweenSlices=-2.5, **spect)
    assert_reads(save_dicom(tmp_path / "b/1.dcm", downwards))
    assert read(tmp_path).axes == 3
    with pytest.raises(capsjax.InputError, match="it has 8 frames. Without --axes=2"):
        read(tmp_path, "--axes=2")


def test_a_mosaic_is_refused_with_no_flag_that_cannot_help(tmp_path):
    for name in "ab":
        save_dicom(tmp_path / name / "1.dcm", dicom_of(VOXELS[0], ImageType=["M", "MOSAIC"]))
    with pytest.raises(capsjax.InputError, match="mosaic .* dcm2niix") as refusal:
        read(tmp_path)
    assert "--" not in str(refusal.value)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda x: imagecodecs.ljpeg_encode(x, bitspersample=16)),
        (
            uid.JPEGLossless,
            lambda x: imagecodecs.jpeg8_encode(x, lossless=True, predictor=6, bitspersample=16),
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_lossless_jpeg_gives_every_level_back(tmp_path, syntax, encode):
    for path in save_series(tmp_path, VOXELS - 400, SPACING):
        data = pydicom.dcmread(path)
        data.PixelData = pydicom.encaps.encapsulate(
            [bytes(encode(data.pixel_array.view(np.uint16)))]
        )
        data["PixelData"].VR, data["PixelData"].is_undefined_length = "OB", True
        data.file_meta.TransferSyntaxUID = syntax
        data.save_as(path)
    assert_reads(tmp_path, VOXELS - 400)


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "011-{}.img", "{}.MR"])
@pytest.mark.parametrize("has_a_preamble", [False, True])
def test_dicom_is_known_by_its_contents(tmp_path, name, has_a_preamble):
    for path in save_series(tmp_path, VOXELS, SPACING, name=name):
        if not has_a_preamble:
            (bare := pydicom.Dataset()).update(pydicom.dcmread(path))
            bare.save_as(path, implicit_vr=True, little_endian=True)
    assert_reads(tmp_path)


def test_thin_and_thick_slices_are_resampled(tmp_path):
    ramp = np.int16(np.arange(9)[:, None, None] * np.ones((1, 4, 4)))
    for number, path in enumerate(save_series(tmp_path, 10 * ramp, SPACING)):
        if number in (5, 7):
            path.unlink()
    assert_reads(tmp_path, 10 * ramp)


def test_localizers_and_reports_are_left_out_by_their_type(tmp_path):
    report = pydicom.Dataset()
    report.SOPClassUID, report.Modality = uid.GrayscaleSoftcopyPresentationStateStorage, "PR"
    report.SOPInstanceUID, report.file_meta = uid.generate_uid(), pydicom.dataset.FileMetaDataset()
    report.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for name in "ab":
        save_series(tmp_path / f"mr/{name}/p/t1", VOXELS)
        save_series(tmp_path / f"mr/{name}/p/s", VOXELS[:3], ImageType=["ORIGINAL", "LOCALIZER"])
        save_dicom(tmp_path / f"xray/{name}/IM1", dicom_of(VOXELS[0], Modality="DX"))
        save_dicom(tmp_path / f"xray/{name}/PS1", report)
    for source in ("mr", "xray"):
        assert outline(read(tmp_path / source)) == ("a b", {"train": 2})


@pytest.mark.parametrize("name", ["{0}/p{1}/{{}}.dcm", "{0}/p{1}_{{}}.dcm"])
def test_no_patient_is_dropped_for_having_one_slice(tmp_path, name):
    def save(root, depth):
        for n in range(6):
            folder, _, file = name.format("ab"[n % 2], n).rpartition("/")
            save_series(root / folder, VOXELS[: depth if n < 2 else 1], name=file, PatientID=str(n))
        return root

    data = read(save(tmp_path / "thin", 2))
    assert outline(data) == ("a b", {"train": 8}) and len(set(data.groups)) == 6
    with pytest.raises(
        capsjax.InputError, match="4 files are of patients with no volume"
    ) as refusal:
        read(save(tmp_path / "thick", 8))
    assert [len(read(tmp_path / "thick", x).splits["train"]) for x in offers(refusal.value)] == [
        20,
        2,
    ]


def test_the_work_for_a_folder_grows_as_its_files_do(tmp_path, monkeypatch):
    from capsjax.data.formats import scan_files

    calls = []
    for module, name in ((scan_files, "stamp"), (dicom, "slices_of")):
        work = getattr(module, name)
        monkeypatch.setattr(module, name, lambda path, work=work: calls.append(path) or work(path))
    counts = []
    for series in (5, 20):
        for n in range(2 * series):
            save_series(tmp_path / f"{series}/{'ab'[n % 2]}", VOXELS[:2], name=f"{n}_{{}}.dcm")
        calls.clear()
        assert len(read(tmp_path / str(series)).splits["train"]) == 2 * series
        counts.append(len(calls))
    assert counts[1] < 4.5 * counts[0]
