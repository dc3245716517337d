"""smallNORB, on small files in its format, and the crop that its recipe takes."""

import gzip
import itertools
import struct

import numpy as np
import pytest

import capsjax
from capsjax import analysis, devices
from capsjax.data.sets import download, norb
from capsjax.data.sources import load_dataset

from helpers import assert_close, easy_images, plan_of, tiny_config

STEMS = {
    "smallnorb-5x46789x9x18x6x2x96x96-training": 4,
    "smallnorb-5x01235x9x18x6x2x96x96-testing": 0,
}


def matrix(array):
    magic = 507333717 if array.dtype == np.uint8 else 507333716
    sides = [*array.shape, 1, 1][: max(array.ndim, 3)]
    return struct.pack(f"<{2 + len(sides)}i", magic, array.ndim, *sides) + array.tobytes()


def write_norb(folder, suffix=".gz"):
    """An image's first three pixels, once halved, hold its elevation, its azimuth and its eye."""
    folder.mkdir(parents=True, exist_ok=True)
    views = np.array(list(itertools.product(range(9), range(0, 36, 2))), "<i4")
    labels = (np.arange(len(views)) % 5).astype("<i4")
    for stem, instance in STEMS.items():
        images = np.full((len(views), 2, 96, 96), instance, np.uint8)
        images[:, :, :2, :4] = views.repeat(2, 1)[:, None, None]
        images[:, :, :2, 4:6] = np.arange(2)[:, None, None]
        images[:, :, 30:60, 30:60] += 40 * labels[:, None, None, None].astype(np.uint8)
        info = np.pad(views, [(0, 0), (1, 1)], constant_values=instance)
        for kind, array in {"dat": images, "cat": labels, "info": info}.items():
            content = gzip.compress(matrix(array), 1) if suffix else matrix(array)
            (folder / f"{stem}-{kind}.mat{suffix}").write_bytes(content)
    return folder


@pytest.fixture
def manual(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    return tmp_path / "downloads" / "manual"


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_each_eye_is_an_example_at_half_the_size(suffix, tmp_path):
    dataset = load_dataset(write_norb(tmp_path / "norb", suffix))
    train, test = dataset.splits["train"], dataset.splits["test"]
    assert dataset.class_names == ("animal", "human", "airplane", "truck", "car")
    assert train.images[:].shape == (324, 48, 48, 1)
    assert train.images[:4][:, 0, :3, 0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 2, 0], [0, 2, 1]]
    np.testing.assert_array_equal(train.images[:][:, 24, 24, 0], 4 + 40 * train.labels)
    assert (len(set(train.groups)), len(set(test.groups))) == (162, 5)


@pytest.mark.parametrize(
    ("name", "column", "familiar", "new"),
    [
        ("smallnorb", 0, range(9), range(9)),
        ("smallnorb_elevation", 0, [0, 1, 2], range(3, 9)),
        ("smallnorb_azimuth", 1, [0, 2, 4, 30, 32, 34], range(6, 30, 2)),
    ],
)
def test_the_viewpoints_of_each_split(name, column, familiar, new, manual):
    write_norb(manual)
    train, test = (x.images[:][..., 0] for x in load_dataset(name).splits.values())
    assert (set(train[:, 0, column]), set(test[:, 0, column])) == (set(familiar), set(new))
    assert (set(train[:, -1, -1]), set(test[:, -1, -1])) == ({4}, {0})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "lacks smallnorb-5x01235.*cat.mat"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "damaged"),
        (lambda path: path.write_bytes(b"MATLAB 5.0 MAT-file"), "damaged"),
        (lambda path: path.write_bytes(matrix(np.zeros(3, "<i4"))), "each of 162 pairs"),
    ],
)
def test_a_fault_names_its_file(spoil, message, tmp_path):
    spoil(next(write_norb(tmp_path / "norb", "").glob("*testing-cat*")))
    with pytest.raises(capsjax.InputError, match=message):
        load_dataset(tmp_path / "norb")


def test_a_download_that_is_not_the_official_file_is_not_kept(manual, monkeypatch):
    def fetch(url, folder):
        (path := folder / url.rpartition("/")[2]).write_bytes(b"a page of a proxy")
        return path

    monkeypatch.setattr(download, "download", fetch)
    with pytest.raises(capsjax.InputError, match="not the official file"):
        norb.load_named("smallnorb")
    assert not list(manual.iterdir())


@pytest.mark.slow
def test_the_recipe_trains_on_every_crop_of_32_pixels(manual):
    write_norb(manual)
    config = capsjax.get_config("smallnorb")
    config.update(batch_size=256, augment={"brightness": 0.0, "contrast": 0.0})
    trainer = plan_of(config).trainer
    places = np.broadcast_to(np.arange(48.0 * 48).reshape(48, 48, 1), (256, 48, 48, 1))
    crops = np.asarray(devices.OnAll(lambda: trainer.augmented(0, places, None)[0])())
    np.testing.assert_array_equal(crops - crops[:, :1, :1], places[:, :32, :32])
    assert set(crops[:, 0, 0, 0] % 48) == set(crops[:, 0, 0, 0] // 48) == set(range(17))


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_a_model_with_a_centre_crop_takes_whole_images_and_ignores_their_border(npz, tmp_path):
    capsjax.train_and_evaluate(tiny_config(npz, steps=20, data__centre_crop=4), tmp_path / "run")
    capsjax.export(capsjax.load(tmp_path / "run"), tmp_path / "model.safetensors")
    model, (images, labels) = capsjax.load(tmp_path / "model.safetensors"), easy_images(6)
    middles = np.pad(images[:, 2:6, 2:6], [(0, 0), (2, 2), (2, 2), (0, 0)])
    assert_close(model.predict(middles), model.predict(images))
    is_changed = abs(analysis.attack(model, images, labels, 0.1) - images / 255) > 0.01
    assert is_changed.any(0).sum() == 16
    for plot in (analysis.plot_reconstructions, analysis.plot_couplings):
        assert plot(model, images)
    assert analysis.plot_pose_sweep(model, images[0])
