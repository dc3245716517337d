"""Masks: their loss, their measures and patches."""

import jax
import numpy as np
import pytest
from scipy import special
from scipy.spatial import distance
from sklearn import metrics

import capsjax
from capsjax.data.dataset import Split
from capsjax.ragged import Ragged
from capsjax.resampling import resized
from capsjax.settings.keys import Loss
from capsjax.tasks import overlap
from capsjax.tasks.overlap import OUTSIDE, VOID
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
