"""Copies of an image are found, kept in one split, and never flatter a score."""

import dataclasses
import io
import json

import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.cli.main import main
from capsjax.data.sources import load_dataset
from capsjax.data.split import copies, leaks
from capsjax.data.split.division import divide
from capsjax.data.split.sketches import sketches_of
from capsjax.rows import Rows
from capsjax.runs.folder import RunFolder
from capsjax.settings.keys import Data
from capsjax.settings.parsing import parse
from capsjax.training.plan import make_plan
from capsjax.training.preparation import Preparer

from helpers import easy_images, plan_of, tiny_config, write_npz
from scenes import photo

PHOTOS = np.array([photo(seed) for seed in range(60)])


def saved_again(pixels, quality=60):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def resized(pixels, side=45):
    smaller = Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)
    return np.asarray(smaller.resize(pixels.shape[:2], Image.Resampling.BILINEAR))


def families(*splits):
    found = copies.find_families(
        np.concatenate([sketches_of(Rows.of(np.array(x))) for x in splits])
    )
    return [x.tolist() for x in np.split(found, np.cumsum(list(map(len, splits)))[:-1])]


@pytest.mark.parametrize(
    "change", [np.copy, saved_again, resized, lambda x: saved_again(resized(x))]
)
def test_each_copy_is_found_and_nothing_else(change):
    originals, changed = families(PHOTOS, [change(x) for x in PHOTOS[::3]])
    assert (len(set(originals)), changed) == (len(PHOTOS), originals[::3])


def test_images_that_share_most_of_their_content_are_no_copies():
    assert len(set(families(PHOTOS[1:] // 8 + PHOTOS[0] // 8 * 7)[0])) == len(PHOTOS) - 1
    assert len(set(families(easy_images(300)[0])[0])) == 300


def vibrations(length):
    random, turns = np.random.default_rng(0), np.resize([3, 7, 20, 50], (800, 1))
    waves = np.sin(2 * np.pi * (turns * np.arange(length) / length + random.random((800, 1))))
    return np.uint8((128 + 64 * waves + random.normal(0, 6, waves.shape)).clip(0, 255))


def squares_in_noise(side):
    random = np.random.default_rng(0)
    images = random.normal(80, 12, (150, side, side))
    for image, (top, left) in zip(
        images, random.integers(0, 8, (150, 2)) * side // 12, strict=True
    ):
        image[top : top + side // 4, left : left + side // 4] += 100
    return np.uint8(images)


@pytest.mark.parametrize(
    "make",
    [
        lambda: vibrations(1024)[:, None],
        lambda: vibrations(1024).reshape(-1, 32, 32),
        lambda: vibrations(128)[:, None].repeat(16, 1),
        lambda: squares_in_noise(128),
    ],
    ids=["one pixel high", "folded", "stretched", "one scene with other noise"],
)
def test_of_images_that_only_look_alike_only_the_repeated_one_is_a_copy(make):
    images = make()[..., None]
    originals, [repeated] = families(images, images[5:6])
    assert (len(set(originals)), repeated) == (len(images), originals[5])


def test_a_copy_is_found_between_two_images_alone_and_at_another_size_and_depth():
    small = np.asarray(Image.fromarray(PHOTOS[0]).resize((48, 48))).astype(np.uint16) * 257
    assert families(PHOTOS[:1], [saved_again(PHOTOS[0], 90)]) == [[0], [0]]
    assert families(PHOTOS, [small])[1] == [0]


def test_blank_images_join_nothing():
    assert families(np.zeros((3, 16, 16, 1), np.uint8)) == [[0, 1, 2]]


def test_the_example_of_unlike_labels_has_unlike_labels():
    data = load_dataset((PHOTOS[[*range(20), 4, 4]], [0, 1] * 10 + [0, 1]))
    assert leaks.describe(leaks.with_families(data))[1].endswith("train[4] and train[21].")


def test_validation_leaves_out_copies_and_a_standard_test_set_keeps_them():
    labels = np.arange(60) % 2
    arrays = {"x_train": PHOTOS[:40], "x_val": PHOTOS[36:50], "x_test": PHOTOS[48:]}
    data = load_dataset(arrays | {f"y{x[1:]}": labels[: len(y)] for x, y in arrays.items()})
    assert len(plan_of(tiny_config(""), data).data.validation) == 10
    assert divide(data, Data()).splits["test"].copies.sum() == 2
    standard = divide(dataclasses.replace(data, is_standard=True), Data())
    assert len(standard.splits["test"].without_copies()) == 12


def test_any_number_of_copies_make_one_family_after_few_comparisons(monkeypatch):
    compared, compare = [], copies._agree
    monkeypatch.setattr(
        copies, "_agree", lambda *x: compared.append(len(x[0].grain)) or compare(*x)
    )
    [found] = families(PHOTOS[np.arange(1500) % 3, :16, :16])
    assert found == found[:3] * 500
    assert len(set(found)) == 3
    assert sum(compared) < 5 * len(found)


@pytest.mark.parametrize("groups", [{}, {"groups_train": np.arange(120) // 2}])
def test_copies_stay_in_one_split(groups):
    images = np.concatenate([PHOTOS, [saved_again(x) for x in PHOTOS]])
    data = load_dataset({"x_train": images, "y_train": np.arange(120) % 2} | groups)

    def straddling(find_copies):
        splits = divide(data, Data(validation_fraction=0.2, find_copies=find_copies)).splits
        assert min(map(len, splits.values())) >= 8
        numbers = [set(split.images.numbers % 60) for split in splits.values()]
        return sum(map(len, numbers)) - 60

    assert straddling(find_copies=True) == 0 < straddling(find_copies=False)


def test_copies_with_different_labels_are_named():
    data = load_dataset((PHOTOS[[*range(20), 3, 4]], [0, 1] * 10 + [1, 1]))
    assert leaks.describe(leaks.with_families(data)) == [
        "Found 2 copied images, such as train[3] and train[20]. Copies stay in one split.",
        "The copies of 1 image have different labels, such as train[4] and train[21].",
    ]


@pytest.mark.slow
def test_a_leaky_test_set_is_scored_without_its_copies(tmp_path, capsys):
    (x_train, y_train), (x_new, y_new) = easy_images(60), easy_images(6, seed=1)
    x_test = np.concatenate([x_train[:2], x_train[2:4] + 1, x_new])
    y_test = np.concatenate([y_train[:4], (y_new + [0, 0, 0, 1, 1, 1]) % 3])
    data, run = write_npz(tmp_path / "a.npz", x_test=x_test, y_test=y_test), tmp_path / "run"
    result = capsjax.train_and_evaluate(tiny_config(data, steps=60), run)
    keys = ("test_copies", "test_count", "test_accuracy", "test_accuracy_with_copies")
    assert [result[key] for key in keys] == [4, 6, 0.5, 0.7]
    evaluation = (model := capsjax.load(run)).evaluate()
    assert (evaluation.accuracy, evaluation.with_copies.accuracy, evaluation.copies) == (
        0.5,
        0.7,
        4,
    )
    np.testing.assert_array_equal(model.test_split().images, x_new)
    assert json.loads((run / "result.json").read_text()) == result
    assert "4 of the 10 test images are copies" in capsys.readouterr().err
    for _ in ("as it was", "with more training images"):
        assert main(["evaluate", str(run)]) == 0
        *_, first, second = capsys.readouterr().out.splitlines()
        assert first.startswith("Test accuracy 50.00% (3 of 6)") and "accuracy 70.00%" in second
        x_more, y_more = easy_images(9, seed=2)
        write_npz(
            data,
            x_train=[*x_train, *x_more],
            y_train=[*y_train, *y_more],
            x_test=x_test,
            y_test=y_test,
        )


@pytest.mark.slow
def test_a_run_resumes_on_its_own_split_when_a_new_run_would_get_another(tmp_path, monkeypatch):
    config, data = tiny_config(""), easy_images(60)
    capsjax.train_and_evaluate(config, tmp_path, data)
    expected = capsjax.load(tmp_path).test_split(data).images[:]
    (tmp_path / "result.json").unlink()
    monkeypatch.setattr(leaks, "find_families", lambda _: np.arange(60) % 57)
    assert not np.array_equal(plan_of(config, data).dataset.splits["test"].images, expected)
    resumed = make_plan(parse(config), Preparer(data), RunFolder(tmp_path).started())
    np.testing.assert_array_equal(resumed.dataset.splits["test"].images, expected)
    capsjax.train_and_evaluate(config, tmp_path, data)
    np.testing.assert_array_equal(capsjax.load(tmp_path).test_split(data).images, expected)
