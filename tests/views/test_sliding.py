"""Sliding windows: their scores against a plain version, their memory and their programs."""

import dataclasses
import itertools
import math
import socket
import tracemalloc
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics

import capsjax
from capsjax.data.dataset import Split
from capsjax.data.read.case import Case
from capsjax.ragged import Ragged
from capsjax.tasks import overlap
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.overlap import OUTSIDE, VOID
from capsjax.tasks.structures import Structures
from capsjax.views import sliding, stops
from capsjax.views.patches import Patches
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.scorer import Network, Scorer

from helpers import assert_close, finish, start


def scaling(*sides, channels=1):
    unchanged = (0,) * channels, (1,) * channels
    return Preprocessing((*sides, channels), (0, 1), True, *unchanged, spacing=(1,) * len(sides))


def as_it_is(patches):
    """A model whose scores are the pixels themselves, and what they lack to 1."""
    return (np.concatenate([1 - x, x], -1) for x in map(np.asarray, patches))


class Waves:
    """Its scores depend on each pixel, on its place in the patch, and on all of the patch."""

    dtype = None

    def apply(self, phase, patches, numpy=jnp):
        places = np.arange(math.prod(patches.shape[1:])).reshape(patches.shape[1:]) % 5
        means = patches.mean(tuple(range(1, patches.ndim)), keepdims=True)
        levels = (patches * places + means).sum(-1)
        odds = numpy.exp(numpy.sin(levels[..., None] * np.arange(1, 4) + phase))
        return capsjax.Output(odds / odds.sum(-1, keepdims=True))


def plain_resized(x, sides):
    """A triangle about each new pixel's centre, as wide as the larger of the two pixels."""
    for axis, (old, new) in enumerate(zip(x.shape, sides, strict=False)):
        apart = abs((np.arange(new)[:, None] + 0.5) / new - (np.arange(old) + 0.5) / old)
        lines = [np.average(x, axis, row) for row in np.maximum(1 - apart * min(old, new), 0)]
        x = np.stack(lines, axis)
    return x


def plain_scores(image, spacing, patch, phases):
    """A pixel gets the mean of the windows over it, weighted by Gaussians about their centres."""
    whole, sides = image.shape[:-1], [max(round(x), 1) for x in np.divide(patch, spacing)]

    def starts(whole, side):
        if whole <= side:
            return [(whole - side) // 2]
        count = math.ceil((whole - side) / max(2 * side // 3, 1)) + 1
        return np.linspace(0, whole - side, count).round().astype(int)

    offsets = np.moveaxis(np.indices(sides), 0, -1)
    bell = np.exp(-np.square(6 * (offsets + 0.5) / sides - 3).sum(-1) / 2)[..., None]
    sums, total = np.zeros((*whole, 3)), np.zeros((*whole, 1))
    for corner in itertools.product(*map(starts, whole, sides)):
        places = offsets + corner
        nearest = places.clip(0, np.subtract(whole, 1))
        pixels = plain_resized(image[*np.moveaxis(nearest, -1, 0)], patch)[None]
        scores = np.mean([Waves().apply(x, pixels, np).scores[0] for x in phases], 0)
        inside = (places == nearest).all(-1)
        sums[*places[inside].T] += (plain_resized(scores, sides) * bell)[inside]
        total[*places[inside].T] += bell[inside]
    return sums / total


def random_cases(seed):
    """The first has the model's spacing. Along an axis, a case may be smaller than a window."""
    random, axes, channels = np.random.default_rng(seed), 2 + seed % 2, 1 + seed // 2 % 2
    preprocessing = scaling(*random.integers(2, 10, axes).tolist(), channels=channels)
    shapes, spacings = (
        random.integers(1, 60 // axes, (3, axes)),
        2 ** random.uniform(-1.5, 1.5, (3, axes)),
    )
    spacings[0] = 1
    images = [random.integers(0, 256, (*x, channels), np.uint8) for x in shapes]
    masks = [random.choice(np.uint8([0, 1, 2, OUTSIDE, VOID]), x) for x in shapes]
    return preprocessing, Split(Ragged.listed(images), Ragged.listed(masks), spacings=spacings)


TASK = Structures(("background", "a", "b"))


def scorer_of(preprocessing, phases=(0.0,)):
    network = Network(Waves(), TASK, preprocessing, 3, "auto")
    return Scorer([(network, phase) for phase in phases])


def scores_of(score, preprocessing, images, spacings):
    cases = map(Case, images.each(), spacings)
    return [x for _, x in Patches(preprocessing).scores_of_cases(mock.Mock(patches=score), cases)]


def evaluated(score, preprocessing, split, task=TASK, quick=False):
    answers = Patches(preprocessing).answers(mock.Mock(patches=score), split)
    return task.evaluate(answers, split.truth, Calibration(), quick)


@pytest.mark.parametrize("seed", range(4))
def test_scores_of_one_model_or_several_against_plain_ones(seed):
    (preprocessing, split), phases = random_cases(seed), [0.0, 1.0][: 1 + (seed % 3 == 0)]
    score = scorer_of(preprocessing, phases).patches
    each = scores_of(score, preprocessing, split.images, split.spacings)
    for ours, [image], own in zip(each, split.images.chunks(), split.spacings, strict=True):
        assert_close(ours, plain_scores(image / 255, own, preprocessing.shape[:-1], phases))


@pytest.mark.slow
def test_two_hosts_with_two_devices_each_get_the_plain_masks_and_counts():
    pytest.importorskip("jax", "0.10")
    script = """
import sys, jax
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
import test_sliding
test_sliding.test_counts_masks_and_areas_are_those_of_the_plain_scores()
print("Devices:", jax.device_count())
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [start("-c", script, address, str(n), devices=2) for n in (0, 1)]
    assert all("Devices: 4" in finish(host).stdout for host in hosts)


def test_counts_masks_and_areas_are_those_of_the_plain_scores():
    preprocessing, split = random_cases(1)
    score, measured = scorer_of(preprocessing).patches, []
    quick, whole = (evaluated(score, preprocessing, split, quick=x) for x in (True, False))
    for n, own in enumerate(split.spacings):
        scores = plain_scores(split.images.read(n) / 255, own, preprocessing.shape[:-1], [0])
        slabs = Patches(preprocessing).answers(scorer_of(preprocessing), split.take(np.array([n])))
        predicted, true = overlap.mask_of(slabs), split.labels.read(n)
        assert_close(np.take_along_axis(scores, predicted[..., None], -1)[..., 0], scores.max(-1))
        counted = true < OUTSIDE
        table = metrics.confusion_matrix(true[counted], predicted[counted], labels=range(3))
        np.testing.assert_array_equal([x.confusions[n] for x in (quick, whole)], [table, table])
        measured.append((true[counted], scores[counted]))
    true, scores = map(np.concatenate, zip(*measured, strict=True))
    assert_close(whole.auc, [metrics.roc_auc_score(true == n, scores[:, n]) for n in (1, 2)], 1e-3)


@pytest.mark.parametrize("own", [(0.5, 2, 1), (3, 0.7, 0.4)])
def test_scores_come_back_at_a_cases_own_spacing_and_place(own):
    places = np.moveaxis(np.indices((40, 30, 50)), 0, -1) * own
    image = np.float32(np.sin(places / 9).sum(-1, keepdims=True))
    [scores] = scores_of(as_it_is, scaling(16, 16, 8), Ragged.listed([image]), [own])
    scores = scores[..., 1:]
    shifted = [np.roll(image, by, axis) for axis in range(3) for by in (-1, 1)]
    assert abs(scores - image).mean() < 0.02 < min(abs(scores - x).mean() for x in shifted)


def test_the_scores_of_a_whole_case_are_never_held():
    on_the_devices = []

    def many_classes(patches):
        for _ in patches:
            on_the_devices.append(sum(x.nbytes for x in jax.live_arrays()))
            yield np.zeros((16, 16, 16, 50), np.float32)

    def peak(depth):
        images = Ragged.listed([np.zeros((depth, 24, 24, 1), np.float32)])
        on_the_devices.clear()
        tracemalloc.start()
        slabs = sliding.slabs_of(many_classes, scaling(16, 16, 16), images, [(16, 16, 16)])
        assert overlap.mask_of(slabs).shape == (depth, 24, 24)
        on_the_host = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return on_the_host + max(on_the_devices)

    peak(16)  # It compiles.
    assert (peak(440) - peak(40)) / (
        400 * 24 * 24
    ) < 20  # Bytes for a voxel, whose scores take 200.


def test_unlike_cases_share_their_programs():
    random, traced = np.random.default_rng(0), mock.Mock(wraps=sliding._resampled)
    images = Ragged.listed(np.zeros((*x, 1), np.float32) for x in random.integers(11, 30, (40, 2)))
    with mock.patch.object(sliding, "_resampled", traced):
        scores_of(as_it_is, scaling(20, 21), images, random.uniform(0.7, 1.4, (40, 2)))
    assert 0 < traced.call_count <= 2 * 9  # Two programs, with three spans along each axis.


@pytest.mark.parametrize("patch", [1, 7, 48, 128])
def test_a_case_takes_one_of_a_few_sizes_and_little_more_than_its_own(patch):
    sides = np.arange(2 * patch, 40 * patch, math.ceil(patch / 8))
    rooms = [stops.axes_of((1, x), (patch, patch), (patch, patch))[1].room for x in sides.tolist()]
    assert len(set(rooms)) <= 20 and (sides <= rooms).all() and (rooms <= 1.35 * sides).all()


def test_only_counts_leave_the_devices_in_validation():
    preprocessing, split = random_cases(1)
    score, fetched = scorer_of(preprocessing).patches, []

    def fetch(x, *rest, **options):
        fetched.extend([x.shape] if isinstance(x, jax.Array) else [])
        return np.array(x, *rest, **options)

    with mock.patch.object(np, "asarray", fetch):
        evaluated(score, preprocessing, split, quick=True)
    assert set(fetched) == {(3, 3)}


def test_resampling_keeps_float32_where_products_are_rounded_by_default():
    window = tuple(axis.stops[0] for axis in stops.axes_of((9, 9, 9), (5, 6, 7), (4, 4, 4)))
    pixels, scale = np.zeros((9, 9, 9, 1), np.int16), np.ones(1, np.float32)
    with jax.default_matmul_precision("bfloat16"):
        text = jax.jit(sliding._cut).lower(pixels, scale, window).as_text()
    assert text.count("dot_general") == text.count("[HIGHEST, HIGHEST]") == 3


def test_dice_is_a_mean_over_cases_and_leaves_out_those_without_the_structure():
    ours = [np.float32([[1, 1, 0, 0]]), np.float32([[0, 0]]), np.float32([[0, 0, 0]])]
    true = [np.uint8([[1, 0, 0, VOID]]), np.uint8([[0, 0]]), np.uint8([[0, 1, 0]])]
    split = Split(
        Ragged.listed(x[..., None] for x in ours), Ragged.listed(true), copies=np.arange(3) > 1
    )
    found = evaluated(as_it_is, scaling(2, 2), split, Structures(("background", "a")))
    np.testing.assert_allclose(found.dice[:, 0], [2 / 3, np.nan, 0])
    np.testing.assert_allclose(found.hausdorff[:, 0], [1, np.nan, 10**0.5])
    result = found.result()
    assert_close([result[f"test_{x}"] for x in ("dice_with_copies", "dice")], [1 / 3, 2 / 3])
    assert (result["test_accuracy"], result["test_cases"][1]["dice"]) == (4 / 5, [None])


def test_empty_cases_are_counted_apart_and_a_false_alarm_is_no_miss():
    ours = np.float32([[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 1, 1, 1], [1, 0, 0, 0]])
    true = np.uint8([[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    split = Split(Ragged.listed(ours[:, None, :, None]), Ragged.listed(true[:, None]))
    found = evaluated(as_it_is, scaling(2, 2), split, Structures(("background", "a")))
    lesion = found.result()["test_structures"]["a"]
    assert [lesion[x] for x in ("present", "missed", "empty", "false_alarms")] == [2, 1, 3, 2]
    assert_close([lesion[x] for x in ("dice", "iou", "dice_where_present")], [1 / 6, 1 / 8, 1 / 3])
    assert found.summary().startswith("Dice 0.167") and "IoU 0.125" in found.summary()
    listed = {x.name: [row[0] for row in x.content.texts()] for x in found.sections()}
    assert listed["cases"] == ["test[2]", "test[0]"]
    assert listed["false_alarms"] == ["test[3]", "test[4]"]


def test_regions_are_measured_as_the_union_of_their_classes():
    preprocessing, split = random_cases(1)
    regions = dataclasses.replace(TASK, regions=(("both", (1, 2)), ("second", (2,))))
    score = scorer_of(preprocessing).patches
    found, apart = (evaluated(score, preprocessing, split, task) for task in (regions, TASK))
    merged = dataclasses.replace(split, labels=split.labels.map(lambda x: np.where(x == 2, 1, x)))
    for n, own in enumerate(split.spacings):
        [scores] = scores_of(score, preprocessing, split.images.take([n]), [own])
        ours, true = np.uint8(scores.argmax(-1) > 0), merged.labels.read(n)
        assert_close(found.dice[n, 0], metrics.f1_score(true[true < 2], ours[true < 2]))
        assert_close(
            found.hausdorff[n, 0], overlap.hausdorff(ours, true, np.array([[1]]), own)[0, 0]
        )
    assert found.names == ["both", "second"]
    assert_close([found.dice[:, 1], found.auc[[1] * 3]], [apart.dice[:, 1], apart.auc[[1] * 3]])
