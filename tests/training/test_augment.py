"""Augmentation, mixup and the running mean of the weights."""

import jax
import numpy as np
import pytest

from capsjax import devices
from capsjax.settings.keys import Augment
from capsjax.training.augment import augment
from capsjax.training.step import Part

from helpers import assert_close, easy_images, normal, plan_of, tiny_config

HEIGHT, WIDTH = 21, 31
# Each pixel holds its own row and column, which interpolation keeps exact.
PLACES = np.float32(np.indices((HEIGHT, WIDTH)).transpose(1, 2, 0))
LEVELS = np.random.default_rng(0).uniform(0.3, 0.6, (HEIGHT, WIDTH, 3)).astype(np.float32)


def many(image, **settings):
    keys = jax.random.split(jax.random.key(0), 200)
    return np.asarray(jax.jit(jax.vmap(lambda x: augment(x, image, Augment(**settings))))(keys))


def assert_spans(values, low, high):
    """They stay within the range, and come near both its ends."""
    margin, slack = (high - low) / 10, (high - low) / 1000
    assert low - slack <= values.min() < low + margin
    assert high - margin < values.max() <= high + slack


def test_a_crop_stays_inside_and_keeps_the_stated_area():
    crops = many(PLACES, crop=0.6)
    corners, steps = crops[:, 0, 0], crops[:, 11, 11] - crops[:, 10, 10]
    assert_close(crops, corners[:, None, None] + PLACES * steps[:, None, None], 1e-4)
    assert_spans(steps.prod(1), 0.4, 1)
    assert_spans(np.log(steps[:, 0] / steps[:, 1]), -np.log(4 / 3), np.log(4 / 3))
    assert_spans(corners[:, 1] / (WIDTH - 1) / (1 - steps[:, 1]), 0, 1)


def test_a_rotation_is_rigid_also_on_an_oblong_image():
    turned = many(PLACES, rotation=40)
    centre = turned[:, 10, 15]
    down, across = turned[:, 11, 15] - centre, turned[:, 10, 16] - centre
    assert_close(centre, np.tile(PLACES[10, 15], (200, 1)))
    assert_close(across, down[:, ::-1] * [-1, 1], 1e-4)
    assert_close(np.hypot(*down.T), np.ones(200), 1e-4)
    assert_spans(np.degrees(np.arctan2(down[:, 1], down[:, 0])), -40, 40)


def test_the_gather_and_the_matrices_move_an_image_alike():
    moves = {"shift": 0.2, "zoom": 0.2, "flip": True, "crop": 0.5}
    assert_close(many(LEVELS, rotation=1e-6, **moves), many(LEVELS, **moves), 1e-4)


def test_brightness_scales_the_levels_and_contrast_their_spread():
    assert_spans(many(LEVELS, brightness=0.3) / LEVELS, 0.7, 1.3)
    changed = many(LEVELS, contrast=0.5)
    assert_close(changed.mean((1, 2, 3)), np.full(200, LEVELS.mean()))
    assert_spans(changed.std((1, 2, 3)) / LEVELS.std(), 0.5, 1.5)


def test_cutout_fills_one_box_with_the_mean():
    cut = many(LEVELS, cutout=1 / 3)
    hidden = (cut != LEVELS).any(-1)
    assert_close(cut[hidden], np.tile(LEVELS.mean((0, 1)), (hidden.sum(), 1)))
    np.testing.assert_array_equal(hidden, hidden.any(2)[:, :, None] & hidden.any(1)[:, None])
    assert (hidden.any(2).sum(1).max(), hidden.any(1).sum(1).max()) == (7, 11)


def test_masks_follow_every_move_and_no_change_of_light():
    masks = np.random.default_rng(0).random((20, 4, 4)).repeat(3, 1).repeat(3, 2) > 0.5
    images = masks[..., None].astype(np.float32)
    moves = {"augment__crop": 0.5, "augment__rotation": 90}
    lights = {"augment__brightness": 0.9, "augment__contrast": 0.9, "augment__cutout": 0.5}

    def augmented(**changes):
        plan = plan_of(tiny_config("", "segcaps", batch_size=20, **changes), (images, masks))
        return devices.OnAll(plan.trainer.augmented)(0, images, masks)

    moved, moved_masks = augmented(**moves)
    np.testing.assert_array_equal(moved_masks, moved[..., 0] > 0.5)
    assert (moved_masks != masks).any((1, 2)).all()
    np.testing.assert_array_equal(augmented(**moves, **lights)[1], moved_masks)


@pytest.mark.usefixtures("plain_convolutions")
def test_mixup_blends_the_losses_as_it_blends_the_images():
    images, labels = easy_images(60)
    plan = plan_of(tiny_config("", "resnet", augment__mixup=1), (images, labels))
    trainer, state = plan.trainer, plan.first_state()
    images, labels = images[:8] / np.float32(255), np.int32(labels[:8])

    def run(state):
        part = trainer.mixed(state.step, Part(images, labels))
        inputs = trainer.preprocessing.standardize(part.images)
        output, _ = trainer.model.apply(state.variables, inputs, train=True, mutable=True)
        return part, output.scores, trainer.update(state, images, labels)[1].loss

    part, scores, loss = jax.tree.map(np.asarray, devices.OnAll(run)(state))
    assert 0 < part.blend.min() < part.blend.max() <= 0.5

    def blended(x):
        return (x.T * (1 - part.blend) + np.roll(x, 1, 0).T * part.blend).T

    assert_close(part.images, blended(images))
    assert_close(loss, -(blended(np.eye(3)[labels]) * np.log(scores)).sum(1).mean())


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_averaging_follows_the_weights_and_does_not_steer_them():
    def variables_by_step(**changes):
        plan = plan_of(tiny_config("", "resnet", steps=12, **changes), easy_images(60))
        state = plan.first_state()
        for whole, own in plan.feed.inputs(0):
            state, _ = plan.feed.step(state, *whole, own=own)
            yield jax.tree.map(np.array, state.variables)

    mean, *later = variables_by_step()
    for before, latest in enumerate(later, 1):
        kept = min(0.4, before / (before + 10))
        mean = jax.tree.map(lambda a, b, kept=kept: kept * a + (1 - kept) * b, mean, latest)
    assert_close(list(variables_by_step(optimizer__averaging=0.4))[-1], mean, 1e-4)


@pytest.mark.parametrize("shape", [(9, 12, 3), (4, 7, 6, 2)])
@pytest.mark.parametrize("moves", [{}, {"zoom": 0.3, "crop": 0.5}])
def test_gathers_move_an_image_as_the_matrices_of_a_tpu_do(shape, moves, monkeypatch):
    image, moves = normal(0, *shape), {"shift": 0.4, "flip": True} | moves
    gathered = many(image, **moves)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *xs, tpu, default: tpu(*xs))
    assert_close(gathered, many(image, **moves))
