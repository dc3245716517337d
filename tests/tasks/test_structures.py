"""Masks: their loss, their measures and patches."""

import json

import jax
import numpy as np
import pytest
from scipy import special
from scipy.spatial import distance
from sklearn import metrics

import capsjax
from capsjax.data.dataset import Split
from capsjax.data.sources import load_dataset
from capsjax.data.split.division import divide
from capsjax.ragged import Ragged
from capsjax.resampling import resized
from capsjax.settings.keys import Data, Loss
from capsjax.tasks import overlap
from capsjax.tasks.evaluation import Roster
from capsjax.tasks.overlap import OUTSIDE, VOID
from capsjax.tasks.structure_evaluation import StructureEvaluation
from capsjax.tasks.structures import Structures
from capsjax.tasks.task import Stage
from capsjax.views import patches
from capsjax.views.patch_sampler import PatchSampler
from capsjax.views.preprocessing import Preprocessing

from helpers import assert_close

TASK = Structures(("background", "a", "b"))

confusion_of = jax.jit(overlap.confusion_of, static_argnums=2)
histograms_of = jax.jit(overlap.histograms_of)


def loss_of(logits, labels, weights=(1, 1, 1), **settings):
    logits = np.float32(logits)
    scores = special.softmax(logits, -1)
    output, loss = capsjax.Output(scores, logits=logits), Loss(name="cross_entropy", **settings)
    return np.asarray(TASK.loss(loss, output, labels, Stage(False, 0), np.array(weights)))


def test_the_loss_by_hand():
    scores = np.array([[0.5, 0.25, 0.25], [0.2, 0.8, 1e-9], [0.1, 0.1, 0.8], [0.1, 0.6, 0.3]])
    logits, labels = np.log(scores)[None, None], np.uint8([[[0, 1, 1, VOID]]])
    entropy = -np.log([0.5, 0.8, 0.1])
    dice = [(2 * 0.9 + 1) / (1.15 + 2 + 1), 1 / (1.05 + 1)]
    assert_close(loss_of(logits, labels, dice_weight=2), [entropy.mean() + 2 * (1 - np.mean(dice))])
    assert_close(loss_of(logits, labels, weights=(1, 3, 9)), [(entropy * [1, 3, 3]).mean()])
    assert_close(loss_of(logits, np.full_like(labels, VOID), dice_weight=1), [0])


def test_a_mask_survives_being_made_of_planes():
    labels = np.uint8([[0, 2, VOID, 1]])
    np.testing.assert_array_equal(TASK.moved(labels, lambda planes: planes), labels)


@pytest.mark.parametrize("seed", range(4))
def test_the_measures_of_a_case_against_plain_ones(seed):
    sides, spacing = ((9, 8, 7), (2.5, 1, 0.5)) if seed % 2 else ((17, 12), (1, 1))
    coarse = np.random.default_rng(seed).normal(size=(2, *(x // 3 for x in sides), 3))
    scores, others = (special.softmax(4 * resized(x, sides), -1) for x in coarse)
    ours, true = TASK.decide(scores), TASK.decide(scores + others)
    true[0], true[-1] = VOID, OUTSIDE
    counted, halves = true < OUTSIDE, np.array_split(np.arange(len(true)), 2)
    histograms = sum(
        histograms_of(np.moveaxis(scores[x], -1, 0), true[x], TASK.parts) for x in halves
    )
    confusion = np.asarray(confusion_of(ours, true, 3))
    [hits], [predicted], [actual] = overlap.counts_of(confusion[None], TASK.parts)
    dice = metrics.f1_score(true[counted], ours[counted], average=None)[1:]
    assert_close(2 * hits / (predicted + actual), dice)
    areas = [metrics.roc_auc_score(true[counted] == n, scores[counted][:, n]) for n in (1, 2)]
    assert_close(overlap.areas_under_the_curve(np.asarray(histograms)), areas, 1e-3)

    def surface(inside):
        padded, axes = np.pad(inside, 1), range(inside.ndim)
        is_inner = np.all([np.roll(padded, by, axis) for axis in axes for by in (-1, 1)], 0)
        return np.argwhere(padded & ~is_inner) * spacing

    for n, measured in enumerate(
        np.transpose(overlap.hausdorff(ours, true, TASK.parts, spacing)), 1
    ):
        apart = distance.cdist(surface((ours == n) & counted), surface(true == n))
        expected = [max(np.percentile(apart.min(axis), x) for axis in (0, 1)) for x in (100, 95)]
        assert_close(measured, expected)


def evaluation_of(true, predicted, copies=False):
    each, parts = list(zip(predicted, true, strict=True)), TASK.parts
    alone, histograms = np.arange(len(true)), np.zeros((1, 2, 2, 1), int)
    distances = np.stack([overlap.hausdorff(*x, parts, (2, 2)) for x in each], 1)
    roster = Roster(alone.astype(str), alone, 0 * alone, np.resize(copies, len(true)))
    confusions, units = np.array([confusion_of(*x, 3) for x in each]), np.full(len(true), "mm")
    return StructureEvaluation(TASK, roster, confusions, *distances, units, histograms, histograms)


LESION = np.pad(np.ones((10, 10), np.uint8), ((10, 10), (10, 20)))


def test_a_miss_and_a_false_alarm_get_the_worst_distance_and_are_counted():
    empty = 0 * LESION
    found = evaluation_of(
        [LESION, LESION, empty, empty], [np.roll(LESION, 1, 0), empty, LESION, empty]
    )
    assert_close(found.hausdorff95[:3, 0], [2, 100, 100])
    result = found.result()
    assert (result["test_missed"], result["test_false_alarms"]) == (1, 1)
    assert result["test_structures"]["a"]["hausdorff95"] == pytest.approx(202 / 3)
    assert result["test_structures"]["b"]["dice"] is result["test_cases"][3]["dice"][0] is None
    assert result["test_dice"] == pytest.approx(0.3)


@pytest.mark.parametrize("predicted", [0 * LESION, LESION])
def test_with_no_structure_to_find_dice_has_no_value(predicted):
    found = evaluation_of([0 * LESION] * 3, [predicted] * 3)
    result = json.loads(json.dumps(found.result(), allow_nan=False))
    assert result["test_dice"] is result["test_iou"] is None
    assert "no value" in found.summary() and "no value" in TASK.describe(result, "test")


def test_a_copy_is_in_no_figure_but_its_own():
    result = evaluation_of([LESION] * 2, [LESION, 0 * LESION], copies=[True, False]).result()
    assert (result["test_dice"], result["test_dice_with_copies"]) == (0, 0.5)
    assert [case["path"] for case in result["test_cases"]] == ["1"]


@pytest.mark.parametrize("seed", range(10))
def test_each_split_gets_the_cases_of_a_rare_structure_and_training_keeps_a_single_one(seed):
    random = np.random.default_rng(seed)
    masks, chosen = np.zeros((40, 8, 8), np.uint8), random.permutation(40)
    masks[chosen[:10], :2, :2], masks[chosen[10], 4:, 4:] = 1, 2
    data = divide(load_dataset((random.random((40, 8, 8)), masks)), Data())
    counts = {name: data.class_counts(name)[1:].tolist() for name in data.splits}
    assert counts == {"train": [32, 16], "validation": [4, 0], "test": [4, 0]}


def scaling(*sides, spacing=None):
    return Preprocessing(
        (*sides, 1), (0, 1), False, (0,), (1,), spacing=spacing or (1,) * len(sides)
    )


def test_patches_favour_each_structure_and_keep_image_and_mask_together():
    mask = np.zeros((200, 200), np.uint8)
    mask[:40, :40], mask[150:152, 150:152] = 1, 2
    outside = np.where(np.arange(200) > 170, OUTSIDE, mask).astype(np.uint8)
    split = Split(Ragged.listed([np.float32(mask[..., None])]), Ragged.listed([outside]))
    source, random = PatchSampler(split, scaling(8, 8), [(8, 8)]), np.random.RandomState(0)
    images, drawn = map(np.stack, zip(*(source.draw(0, random) for _ in range(400)), strict=True))
    np.testing.assert_array_equal(images[..., 0], drawn)
    assert all(0.18 < (drawn == n).any((1, 2)).mean() < 0.35 for n in (1, 2))
    image, coarse = PatchSampler(split, scaling(60, 60), [(240, 240)]).draw(0, random)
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
        Ragged.listed([mask[..., None]]), Ragged.listed([mask]), spacings=np.array([spacing])
    )
    assert patches.choose_sides(split, spacing, 2**17) == expected
