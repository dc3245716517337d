"""The tasks that are made from MNIST, here from stand-ins that can be told apart afterwards."""

import json

import numpy as np
import pytest

import capsjax
from capsjax import analysis
from capsjax.cli.main import main
from capsjax.data.dataset import Dataset, Split
from capsjax.data.sets import digits, standard
from capsjax.data.sources import load_dataset
from capsjax.data.split.division import require_trainable
from capsjax.rows import Rows
from capsjax.tasks.one_label import OneLabel
from capsjax.tasks.two_labels import TwoLabels

from helpers import as_flags, numbered, tiny_config


def mnist_of(draw, train=240, test=40):
    """`draw` gets the number of each digit, which runs on from one split to the next."""

    def split(numbers):
        images = np.stack([draw(n) for n in numbers]).astype(np.uint8)[..., None]
        return Split(Rows.of(images), (numbers % 10).astype(np.int32))

    splits = {"train": split(np.arange(train)), "test": split(np.arange(train, train + test))}
    return Dataset(splits, OneLabel(numbered(10)), "mnist")


def box(value, height=20, width=20):
    return np.pad(np.full((height, width), value), [(14 - height // 2,), (14 - width // 2,)])


def centres_and_covariances(images):
    points = np.indices(images.shape[1:3]).reshape(2, -1)
    inks = images.reshape(len(images), -1).astype(float)
    centres = inks @ points.T / inks.sum(1, keepdims=True)
    return centres, np.stack([np.cov(points, aweights=ink, bias=True) for ink in inks])


@pytest.mark.parametrize("name", digits.RECIPES)
def test_each_split_has_digits_of_its_own_and_every_call_the_same_images(name):
    mnist = mnist_of(lambda n: box(n + 1, 4, 4), train=120, test=20)
    made = digits.make(name, mnist)
    assert made.fingerprint() == digits.make(name, mnist).fingerprint()
    require_trainable(made)

    def brightnesses(split):
        pixels = split.images[:].reshape(len(split), -1)
        if name != "overlapping_digits":
            return set(pixels.max(1).tolist())
        side_by_side = pixels[np.count_nonzero(pixels, 1) == 2 * 4 * 4]
        return set(side_by_side.ravel().tolist()) - {0}

    train, validation, test = map(brightnesses, made.splits.values())
    assert max(train | validation) <= 120 < min(test)
    assert train.isdisjoint(validation)
    assert len(train) > 100 and 5 < len(validation) <= 10


def test_shifted_digits_lie_anywhere_and_are_otherwise_unchanged():
    mnist = mnist_of(lambda n: box(n % 10 + 1))
    made = digits.make("shifted_digits", mnist)
    images = made.splits["train"].images[:]
    assert images.shape[1:] == (40, 40, 1)
    assert (images.sum((1, 2, 3)) == 400 * (made.splits["train"].labels + 1)).all()
    centres, _ = centres_and_covariances(images)
    assert set(np.ravel(centres - 19.5).round(6)) == set(range(-6, 7))
    affine = digits.make("affine_digits", mnist)
    for split in ("train", "validation"):
        assert np.array_equal(affine.splits[split].images[:], made.splits[split].images[:])


def test_affine_digits_keep_their_ink_and_span_the_published_ranges():
    bars = digits.make("affine_digits", mnist_of(lambda n: box(255, 20, 4), test=400))
    images = bars.splits["test"].images[:]
    areas = images.sum((1, 2, 3)) / (255 * 80)
    assert 0.62 < areas.min() < 0.72 and 1.3 < areas.max() < 1.46  # 0.8² and 1.2².
    centres, covariances = centres_and_covariances(images)
    assert np.ptp(centres[:, 1]) > 25
    down, across = np.linalg.eigh(covariances)[1][:, :, 1].T
    assert 25 < np.degrees(np.abs(np.arctan(across / down))).max() < 42  # 20°, and the shear.


def test_rotated_digits_point_every_way_from_the_middle():
    def dot_above(_):
        return np.pad(np.full((2, 2), 255), [(5, 21), (13, 13)])

    images = digits.make("rotated_digits", mnist_of(dot_above)).splits["train"].images[:]
    places = (centres_and_covariances(images)[0] - 13.5) @ [1, 1j]
    assert np.allclose(abs(places), 8, atol=0.1)
    assert np.histogram(np.angle(places), 8, (-np.pi, np.pi))[0].min() > 12


def test_overlapping_digits_are_the_sum_of_their_two_classes():
    made = digits.make("overlapping_digits", mnist_of(lambda n: box(n % 10 + 1)))
    assert list(map(len, made.splits.values())) == [5 * 220, 20, 2 * 40]
    for split in made.splits.values():
        assert split.images.shape[1:] == (36, 36, 1) and (split.labels.sum(1) == 2).all()
        assert (split.images[:].sum((1, 2, 3)) == 400 * split.labels @ np.arange(1, 11)).all()
    bright = digits.make("overlapping_digits", mnist_of(lambda n: box(200)))
    assert set(bright.splits["test"].images[:].ravel()) == {0, 200, 255}


def test_no_digit_is_in_two_groups_of_overlapping_images():
    """The intervals resample whole groups. A digit's number is in its one pixel."""
    mnist = mnist_of(lambda n: np.pad([[n + 1]], [(13, 14)] * 2), train=120, test=120)
    test = digits.make("overlapping_digits", mnist).splits["test"]
    pairs = [set(image[image > 0].tolist()) for image in test.images[:]]
    seen = {
        (n, g) for pair, g in zip(pairs, test.groups, strict=True) for n in pair if len(pair) > 1
    }
    assert len(set(test.groups)) == 6
    assert len(seen) == len({n for n, _ in seen}) > 115


def test_the_two_highest_scores_are_the_answer_however_high():
    task, labels = TwoLabels(numbered(4)), np.array([[1, 1, 0, 0]] * 3, bool)
    scores = np.array([[0.3, 0.2, 0.1, 0], [0.9, 0.8, 0.7, 0.6], [0.9, 0.2, 0.3, 0]])
    assert task.correct(scores, labels).tolist() == [True, True, False]
    assert np.allclose(task.wrongness(scores, labels), [-0.1, -0.1, 0.1])


def test_a_users_images_with_two_labels_each_stay_multi_label():
    labels = np.eye(4)[np.arange(8) % 4] + np.eye(4)[(np.arange(8) + 1) % 4]
    assert load_dataset((np.zeros((8, 4, 4), np.uint8), labels)).task.name == "multi_label"


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_overlapping_digits_go_through_the_commands(tmp_path, monkeypatch):
    patterns = np.random.default_rng(0).integers(0, 2, (10, 7, 7)).repeat(4, 1).repeat(4, 2)
    mnist = mnist_of(lambda n: 120 * patterns[n % 10], test=200)
    monkeypatch.setattr(standard, "load_official", lambda name: {"mnist": mnist}[name])
    config = tiny_config("Overlapping-Digits", "shallow_caps", steps=2)
    flags = [*as_flags(config), f"--workdir={tmp_path}", "--rules", "sharp", "--seeds=2"]
    assert main(["compare", *flags]) == 0
    rows = json.loads((tmp_path / "compare.json").read_text())
    assert [(x["variant"], x["measure"]) for x in rows] == [
        (name, "accuracy") for name in ("sharp_3", "uniform", "cnn")
    ]
    assert capsjax.load(tmp_path / "cnn" / "seed0").config.model.name == "shallow_cnn"

    model = capsjax.load(tmp_path / "sharp_3" / "seed0")
    images = model.test_split().images[:2]
    figure = analysis.plot_reconstructions(model, images)
    named = np.reshape([int(axes.get_xlabel()) for axes in figure.axes[2:]], (2, 2)).T
    assert named.tolist() == np.argsort(-model.predict(images))[:, :2].tolist()
