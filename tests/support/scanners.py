"""Made-up scans, saved as scanners and converters save them."""

import itertools

import nibabel
import numpy as np
import pydicom
from pydicom import uid

from capsjax.data.formats.volumes import Volume

PATIENT = "Quibblesworth"
# From an index of an upright array to the right, the front and the head.
UPRIGHT = np.array([[0, 0, -1, 40], [0, -1, 0, 30], [1, 0, 0, -20], [0, 0, 0, 1]], float)


def phantom(seed, sides=(8, 12, 10)):
    """Noise with a bright box and a dark one, and their mask."""
    random = np.random.default_rng(seed)
    mask = np.zeros(sides, np.uint8)
    for value, height in ((1, 1), (2, sides[1] // 2 + 1)):
        depth, width = random.integers(0, [sides[0] - 3, sides[2] - 4])
        mask[depth : depth + 4, height : height + 4, width : width + 5] = value
    return np.int16(np.array([300, 600, 50])[mask] + random.integers(0, 40, sides)), mask


VOXELS, MASK = phantom(0)
SPACING = (2.5, 0.5, 0.75)


def assert_reads(path, expected=VOXELS, spacing=SPACING):
    volume = Volume.open([path])
    np.testing.assert_array_equal(volume.read()[..., 0], expected)
    assert volume.grid.spacing == spacing
    return volume


def placed(spacing=(1, 1, 1)):
    return UPRIGHT @ np.diag([*spacing, 1])


def stored_as(upright, affine, order=(0, 1, 2), flips=()):
    """The same voxels at the same places, with the axes in another order and direction."""
    for axis in flips:
        mirror = np.eye(4)
        mirror[axis, axis], mirror[axis, 3] = -1, upright.shape[axis] - 1
        upright, affine = np.flip(upright, axis), affine @ mirror
    return upright.transpose(*order, *range(3, upright.ndim)), affine[:, [*order, 3]]


EVERY_WAY = [
    (order, tuple(itertools.compress(range(3), flips)))
    for order in itertools.permutations(range(3))
    for flips in itertools.product((0, 1), repeat=3)
]


def save_nifti(path, upright, spacing=(1, 1, 1), order=(2, 1, 0), flips=()):
    image = nibabel.Nifti1Image(*stored_as(upright, placed(spacing), order, flips))
    image.header["descrip"] = PATIENT
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def dicom_of(pixels, **fields):
    data = pydicom.Dataset()
    data.set_pixel_data(pixels, "MONOCHROME2", 16)
    data.SOPClassUID, data.PatientName, data.Modality = uid.MRImageStorage, PATIENT, "MR"
    data.SeriesInstanceUID = uid.generate_uid()
    data.update(fields)
    return data


def save_dicom(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def geometry_of(upright, spacing, order, flips):
    """The slices, the position of each, and the fields that they share."""
    slices, affine = stored_as(upright, placed(spacing), order, flips)
    affine = (np.diag([-1, -1, 1, 1]) @ affine)[:3]
    steps = np.linalg.norm(affine[:, :3], axis=0)
    directions = [*affine[:, 2] / steps[2], *affine[:, 1] / steps[1]]
    positions = [list(affine @ (number, 0, 0, 1)) for number in range(len(slices))]
    return slices, positions, {"ImageOrientationPatient": directions, "PixelSpacing": [*steps[1:]]}


def save_series(
    folder, upright, spacing=(1, 1, 1), order=(0, 1, 2), flips=(), name="{}.dcm", **fields
):
    """The files' names and numbers are shuffled."""
    slices, positions, shared = geometry_of(upright, spacing, order, flips)
    shared |= {"SeriesInstanceUID": uid.generate_uid()} | fields
    numbers = np.random.default_rng(0).permutation(len(slices)).tolist()
    return [
        save_dicom(
            folder / name.format(number),
            dicom_of(pixels.copy(), ImagePositionPatient=place, InstanceNumber=number, **shared),
        )
        for pixels, place, number in zip(slices, positions, numbers, strict=True)
    ]


def save_cases(root, count=4, image="images/case{}.nii.gz", mask="labels/case{}.nii.gz", **options):
    """They differ in depth."""
    for number in range(count):
        voxels, labels = phantom(number, (8 + number % 3, 12, 10))
        save_nifti(root / image.format(number), voxels, **options)
        if mask:
            save_nifti(root / mask.format(number), labels, **options)
    return root
