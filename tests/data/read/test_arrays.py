"""Data in `.npz` files, its splits, its scaling and its augmentation."""

import functools

import jax
import numpy as np
import pytest

import capsjax
from capsjax.data.read import arrays
from capsjax.data.sources import load_dataset
from capsjax.data.split import holdout
from capsjax.data.split.division import in_three_splits
from capsjax.rows import Rows
from capsjax.settings.keys import Augment
from capsjax.training.augment import augment
from capsjax.views.preprocessing import Preprocessing

from helpers import assert_close, easy_images, plan_of, tiny_config, write_npz

X, Y = easy_images(60)


def load(tmp_path, **changes):
    return in_three_splits(load_dataset(str(write_npz(tmp_path / "data.npz", **changes))), 0.2)


@pytest.mark.parametrize(
    "changes",
    [
        {"y_train": Y[:, None]},
        {"y_train": np.eye(3)[Y]},
        {"y_train": Y.astype(float)},
        {"y_train": Y.astype(str)},
        {"x_train": X[..., 0]},
        {"x_train": np.asfortranarray(X)},
        {"x_train": None, "X_Train": X},
        {"notes": np.array([{}], object)},
    ],
)
def test_other_ways_to_save_give_the_same_data(tmp_path, changes):
    assert load(tmp_path, **changes).fingerprint() == load(tmp_path).fingerprint()


def test_labels_from_one_are_remapped_openly(tmp_path):
    data = load(tmp_path, y_train=np.arange(60) % 4 + 1, y_test=np.full(13, 4))
    assert data.class_names == ("1", "2", "3", "4")
    assert set(data.splits["test"].labels) == {3}
    assert "1, 2, 3, 4 are remapped" in data.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": None}, "needs both x_train and y_train"),
        ({"y_train": Y[:-1]}, "60 images and y_train has 59"),
        ({"y_train": np.eye(3)[Y] * 2}, "fit no task.*rows of zeros and ones for multi_label"),
        ({"y_train": np.where(Y, Y, np.nan)}, "holds nan"),
        ({"y_train": Y * 0, "y_test": np.zeros(13)}, "one class"),
        ({"y_test": np.full(13, 7)}, "'7' is in the test split"),
        ({"x_train": np.where(Y[:, None, None, None] == 2, np.inf, X)}, "NaN or infinite"),
        ({"groups_train": Y, "groups_test": np.zeros(13, int)}, "Group '0' is in both"),
        ({"x_train": X.astype(object)}, "pickled"),
        ({"x_train": X.transpose(0, 3, 1, 2)}, "channels first"),
        ({"x_train": X[:, 0, 0, 0]}, "count, height, width, channels"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, message):
    with pytest.raises(capsjax.InputError, match=message):
        plan_of(tiny_config(write_npz(tmp_path / "data.npz", **changes)))


def test_a_truncated_file_is_named(tmp_path, npz):
    (tmp_path / "cut.npz").write_bytes(npz.read_bytes()[:999])
    with pytest.raises(capsjax.InputError, match="cut.npz is not a whole"):
        load_dataset(str(tmp_path / "cut.npz"))


def test_a_large_file_is_mapped_from_the_cache_and_reads_the_same(tmp_path, monkeypatch):
    whole = load(tmp_path).fingerprint()
    monkeypatch.setattr(arrays, "_MOST_BYTES_READ_WHOLE", 1000)
    assert isinstance(load(tmp_path).splits["train"].images.array, np.memmap)
    assert load(tmp_path).fingerprint() == whole
    assert load(tmp_path, x_train=X[::-1]).fingerprint() != whole
    with pytest.raises(capsjax.InputError, match="pickled"):
        load(tmp_path, x_train=X.astype(object))


def test_groups_stay_on_one_side():
    groups = np.arange(50) // 5
    for labels in (groups % 2, np.arange(50) % 2):
        held = holdout.by_group(labels, groups, 0.2)
        assert (held.sum(), set(labels[held])) == (10, {0, 1})
        assert not set(groups[held]) & set(groups[~held])


def test_missing_splits_are_stratified_and_share_no_image(tmp_path):
    splits = load(tmp_path, x_test=None, y_test=None).splits
    counts = {name: np.bincount(split.labels).tolist() for name, split in splits.items()}
    assert counts == {"train": [14] * 3, "validation": [4] * 3, "test": [2] * 3}
    assert len({image.tobytes() for split in splits.values() for image in split.images[:]}) == 60


def test_every_pixel_type_gives_the_same_input():
    preprocessing = Preprocessing.fit(Rows.of(X), standardize=True)
    for images in (X, X.astype(np.uint16) * 257, np.float32(X / 255)):
        assert_close(preprocessing.to_unit_range(images), X / 255)
    standardized = preprocessing.standardize(X / 255)
    assert_close([standardized.mean(), standardized.std()], [0, 1])
    with pytest.raises(capsjax.InputError, match="scale of 0 to 1"):
        preprocessing.check(np.float32(X), "images")


def test_augmentation_draws_every_shift_and_flip_and_nothing_else():
    image = np.arange(5 * 6, dtype=np.float32).reshape(5, 6, 1)
    change = functools.partial(augment, image=image, settings=Augment(shift=0.2, flip=True))
    drawn = np.asarray(jax.vmap(change)(jax.random.split(jax.random.key(0), 300)))
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], "edge")
    shifts = [padded[y : y + 5, x : x + 6] for y in range(3) for x in range(3)]
    expected = shifts + [shifted[:, ::-1] for shifted in shifts]
    assert {x.tobytes() for x in drawn} == {x.tobytes() for x in expected}


def test_zoom_scales_about_the_centre():
    ramp = np.tile(np.arange(9.0)[:, None], (9, 1, 1))
    change = functools.partial(augment, image=ramp, settings=Augment(zoom=0.2))
    rows = jax.vmap(change)(jax.random.split(jax.random.key(0), 200))[:, 0, :, 0]
    assert_close(rows[:, 4], np.full(200, 4))
    slopes = rows[:, 5] - rows[:, 4]
    assert_close([slopes.min(), slopes.max()], [0.8, 1.2], 0.02)
