"""Masks of several classes: their values, their loss, their measures and patches."""

import jax
import numpy as np
import pytest
from scipy import special
from scipy.spatial import distance
from sklearn import metrics

import capsjax
from capsjax.cases import Cases
from capsjax.data import boxes, masks, patches
from capsjax.data.dataset import Split
from capsjax.data.preprocessing import Preprocessing
from capsjax.data.readers.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.settings.keys import Loss
from capsjax.tasks import overlap
from capsjax.tasks.kinds import masks as mask_task
from capsjax.tasks.kinds.structures import OUTSIDE, TASK, VOID
from capsjax.tasks.task import Stage

from helpers import assert_close, save_image
from scenes import block, build, noise, read, said

ROW = np.uint8([0, 0, 0, 1, 1, 4, 4, 255])

confusion_of = jax.jit(overlap.confusion_of, static_argnums=2)
histograms_of = jax.jit(overlap.histograms_of)


def classes_of(row=ROW, **reading):
    mask = np.tile(row, (1, 8, 1))
    data = load_dataset((noise(0, mask.shape), mask), Reading(wants_structures=True, **reading))
    return data.class_names[1:], data.mask_values, data.splits["train"].labels[:][0, 0].tolist()


@pytest.mark.parametrize(
    ("reading", "names", "values", "numbers"),
    [
        ({}, ("foreground",), (0, 255), [1, 1, 1, 1, VOID]),
        ({"classes": "ALL"}, ("1", "4"), (0, 1, 4), [1, 1, 2, 2, VOID]),
        ({"classes": "all", "void": "none"}, ("1", "4", "255"), (0, 1, 4, 255), [1, 1, 2, 2, 3]),
        ({"classes": "4 = rim, 1=core,"}, ("rim", "core"), (0, 4, 1), [2, 2, 1, 1, VOID]),
        ({"classes": "1=Cell,4=cell"}, ("cell",), (0, 1), [1, 1, 1, 1, VOID]),
        ({"classes": "0=Background,4", "void": "1"}, ("4",), (0, 4), [VOID, VOID, 1, 1, 0]),
        ({"foreground": "4,255"}, ("foreground",), (0, 255), [0, 0, 1, 1, 1]),
    ],
)
def test_which_class_each_value_is(reading, names, values, numbers):
    assert classes_of(**reading) == (names, values, [0, 0, 0, *numbers])


@pytest.mark.parametrize(
    ("reading", "cause"),
    [
        ({"classes": "liver"}, "needs whole numbers"),
        ({"classes": "1,1"}, "names a value twice"),
        ({"classes": "7"}, "names none of the masks' values, which are 0, 1, 4"),
        ({"classes": "all", "foreground": "1"}, "Give one"),
        ({"classes": "all", "row": ROW // 2 + 1}, "No mask has a zero"),
        ({"classes": "all", "row": np.arange(600) // 2 * 2 % 599, "void": "none"}, "limit is 253"),
        ({"within": "mask"}, "--within is for files"),
    ],
)
def test_what_cannot_be_meant_is_refused(reading, cause):
    with pytest.raises(capsjax.InputError, match=cause):
        classes_of(**reading)


def test_a_run_with_one_foreground_names_the_merged_values_and_the_flag(tmp_path):
    build(tmp_path, {"images/{}.png": None, "masks/{}.png": block(inside=1) + block(4, inside=2)})
    assert read(tmp_path).task.name == "masks"
    assert "The values 1, 3 are merged. --classes=all keeps them apart." in said(read(tmp_path))
    assert read(tmp_path, "--classes=all").class_names == ("background", "1", "3")


def test_images_keep_their_sizes_and_colours_and_regions_count(tmp_path):
    colours = np.uint8([(0, 0, 0), (0, 0, 255), (255, 0, 0)])
    numbers = [np.arange(300 * side).reshape(300, side) // 900 % 3 for side in (20, 31)]
    for name, mask in zip("ab", numbers, strict=True):
        save_image(tmp_path / f"images/{name}.png", noise(name, mask.shape))
        save_image(tmp_path / f"truth/{name}.png", colours[mask])
        save_image(tmp_path / f"fov/{name}_fov.png", np.indices(mask.shape)[1] > 4)
    data = read(tmp_path, "--classes=all --within=fov")
    assert data.class_names == ("background", "#0000ff", "#ff0000")
    np.testing.assert_array_equal(masks.palette(data.mask_values), colours)
    for ours, mask in zip(data.splits["train"].labels[:], numbers, strict=True):
        assert (ours[:, :5] == np.where(mask[:, :5], VOID, OUTSIDE)).all()
        assert (ours[:, 5:] == mask[:, 5:]).all()
    (tmp_path / "fov/b_fov.png").unlink()
    with pytest.raises(capsjax.InputError, match="--within finds no file"):
        read(tmp_path, "--within=fov")


def loss_of(logits, labels, task=TASK, weights=(1, 1, 1), **settings):
    logits = np.float32(logits)
    scores = special.softmax(logits, -1) if task is TASK else special.expit(logits)
    output, loss = capsjax.Output(scores, logits=logits), Loss(name="cross_entropy", **settings)
    return np.asarray(task.loss(loss, output, labels, Stage(False, 0), np.array(weights)))


def test_the_loss_by_hand():
    scores = np.array([[0.5, 0.25, 0.25], [0.2, 0.8, 1e-9], [0.1, 0.1, 0.8], [0.1, 0.6, 0.3]])
    logits, labels = np.log(scores)[None, None], np.uint8([[[0, 1, 1, VOID]]])
    entropy = -np.log([0.5, 0.8, 0.1])
    dice = [(2 * 0.9 + 1) / (1.15 + 2 + 1), 1 / (1.05 + 1)]
    assert_close(loss_of(logits, labels, dice_weight=2), [entropy.mean() + 2 * (1 - np.mean(dice))])
    assert_close(loss_of(logits, labels, weights=(1, 3, 9)), [(entropy * [1, 3, 3]).mean()])
    assert_close(loss_of(logits, np.full_like(labels, VOID), dice_weight=1), [0])
    one = np.zeros((1, 1, 4)), np.array([[[True, False, False, False]]]), mask_task.TASK, (1, 1)
    assert_close(loss_of(*one, dice_weight=1) - loss_of(*one), [1 - 2 / 4])


def test_a_mask_survives_being_made_of_planes():
    labels = np.uint8([[0, 2, VOID, 1]])
    np.testing.assert_array_equal(TASK.from_planes(TASK.as_planes(labels, 3)), labels)


@pytest.mark.parametrize("seed", range(4))
def test_the_measures_of_a_case_against_plain_ones(seed):
    sides, spacing = ((9, 8, 7), (2.5, 1, 0.5)) if seed % 2 else ((17, 12), (1, 1))
    coarse = np.random.default_rng(seed).normal(size=(2, *(x // 3 for x in sides), 3))
    scores, others = (special.softmax(4 * boxes.resized(x, sides), -1) for x in coarse)
    ours, true = TASK.decide(scores), TASK.decide(scores + others)
    true[0], true[-1] = VOID, OUTSIDE
    counted, ranking = true < OUTSIDE, overlap.Ranking(3)
    for part in np.array_split(np.arange(len(true)), 2):
        ranking.add(np.asarray(histograms_of(np.moveaxis(scores[part], -1, 0), true[part])))
    hits, predicted, actual = overlap.counts_of(np.asarray(confusion_of(ours, true, 3)))
    dice = metrics.f1_score(true[counted], ours[counted], average=None)
    assert_close(2 * hits / (predicted + actual), dice)
    areas = [metrics.roc_auc_score(true[counted] == n, scores[counted][:, n]) for n in (1, 2)]
    assert_close(ranking.areas, areas, 1e-3)

    def surface(inside):
        padded, axes = np.pad(inside, 1), range(inside.ndim)
        is_inner = np.all([np.roll(padded, by, axis) for axis in axes for by in (-1, 1)], 0)
        return np.argwhere(padded & ~is_inner) * spacing

    for n, measured in enumerate(np.transpose(overlap.hausdorff(ours, true, 3, spacing)), 1):
        apart = distance.cdist(surface((ours == n) & counted), surface(true == n))
        expected = [max(np.percentile(apart.min(axis), x) for axis in (0, 1)) for x in (100, 95)]
        assert_close(measured, expected)


def scaling(*sides, spacing=None):
    return Preprocessing(
        (*sides, 1), (0, 1), False, (0,), (1,), spacing=spacing or (1,) * len(sides)
    )


def test_patches_favour_each_structure_and_keep_image_and_mask_together():
    mask = np.zeros((200, 200), np.uint8)
    mask[:40, :40], mask[150:152, 150:152] = 1, 2
    outside = np.where(np.arange(200) > 170, OUTSIDE, mask).astype(np.uint8)
    split = Split(Cases.listed([np.float32(mask[..., None])]), Cases.listed([outside]))
    source, random = patches.Patches(split, scaling(8, 8)), np.random.RandomState(0)
    images, drawn = map(np.stack, zip(*(source.draw(0, random) for _ in range(400)), strict=True))
    np.testing.assert_array_equal(images[..., 0], drawn)
    assert all(0.18 < (drawn == n).any((1, 2)).mean() < 0.35 for n in (1, 2))
    image, coarse = patches.Patches(split, scaling(60, 60, spacing=(4, 4))).draw(0, random)
    assert (coarse == 1).sum() == 10 * 10 and (coarse != VOID).sum() == 50 * 50
    assert (abs(image[..., 0] - 1) < 0.5)[coarse == 1].all()


@pytest.mark.parametrize(
    ("sides", "spacing", "expected"),
    [
        ((35, 50, 3), (1, 1, 1), (40, 56, 8)),
        ((300, 512, 512), (1, 1, 1), (48, 48, 56)),
        ((20, 320, 320), (5, 0.5, 0.5), (8, 128, 128)),
    ],
)
def test_a_patch_is_the_median_case_or_a_cube_in_millimetres(sides, spacing, expected):
    mask = np.broadcast_to(np.uint8(0), sides)
    split = Split(
        Cases.listed([mask[..., None]]), Cases.listed([mask]), spacings=np.array([spacing])
    )
    assert patches.choose_sides(split, spacing, 2**17) == expected
