"""Attacks, and the command that plots them."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import capsjax
from capsjax import analysis
from capsjax.cli.main import main

import bodies
from helpers import assert_close, easy_images, plan_of, tiny_config, untrained

pytestmark = pytest.mark.usefixtures("plain_convolutions", "own_registries")

IMAGES, LABELS = easy_images(21, seed=5)
SLOPES = np.random.default_rng(0).choice([-1.0, 1.0], (8, 8, 1))


class Linear(capsjax.Model):
    """So sure of itself that its softmax is 0 or 1 in float32."""

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        self.param("unused", nn.initializers.zeros, ())
        logits = 1000 * (images * SLOPES).sum((1, 2)) * jnp.array([-1, 1])
        return capsjax.Output(nn.softmax(logits), logits=logits)


def linear(images, labels):
    capsjax.register_model("linear", Linear)
    return untrained(plan_of(tiny_config("", "linear"), (images, labels)))


@pytest.mark.parametrize("steps", [1, 5])
def test_a_linear_model_is_attacked_along_its_weights_on_the_scale_of_the_image(steps):
    images, labels = easy_images(40, classes=2)
    changed = analysis.attack(linear(images, labels), images, labels, 0.2, steps)
    away = np.where(labels == 1, -1, 1)[:, None, None, None]
    assert changed.dtype == np.float32
    assert_close(changed, (images / 255 + 0.2 * away * SLOPES).clip(0, 1))


def test_images_on_another_scale_stay_on_it():
    images, labels = easy_images(40, classes=2)
    model = linear(images := 10 * images.astype(np.float32) - 700, labels)
    low, high = model.preprocessing.value_range
    changed = analysis.attack(model, images, labels, 0.01)
    assert_close(np.median(abs(changed - images)), 0.01 * (high - low))


def plain_attack(model, size, steps):
    """Madry et al.'s loop, on the cross-entropy."""

    @jax.jit
    @jax.grad
    def gradient(x):
        scores = model.module.apply(model.variables, model.preprocessing(x)).scores
        return optax.softmax_cross_entropy_with_integer_labels(10 * scores, LABELS).sum()

    x = clean = jnp.asarray(IMAGES / 255)
    for _ in range(steps):
        x += min(2.5 / steps, 1) * size * jnp.sign(gradient(x))
        x = (clean + (x - clean).clip(-size, size)).clip(0, 1)
    return np.asarray(x)


def test_fgsm_is_the_sign_of_the_gradient_and_pgd_does_no_less_than_the_plain_loop(finished_run):
    model = capsjax.load(finished_run)
    fgsm = analysis.attack(model, IMAGES, LABELS, 0.05)
    assert np.isclose(fgsm, plain_attack(model, 0.05, 1), atol=1e-6).mean() > 0.99

    def harm(images):
        scores, truth = model.predict(images), np.eye(3, dtype=bool)[LABELS]
        return np.where(truth, 0, scores).max(1) - scores[truth]

    pgd = analysis.attack(model, IMAGES, LABELS, 0.1, steps=6)
    assert abs(pgd - IMAGES / 255).max() < 0.1 + 1e-6
    assert (harm(pgd) > harm(plain_attack(model, 0.1, 6)) - 0.01).all()


def test_a_large_budget_leaves_nothing_and_none_changes_nothing(finished_run):
    model = capsjax.load(finished_run)
    assert (model.predict(IMAGES).argmax(1) == LABELS).all()
    assert not (
        model.predict(analysis.attack(model, IMAGES, LABELS, 1, 20)).argmax(1) == LABELS
    ).any()
    assert_close(analysis.attack(model, IMAGES, LABELS, 0, 2), IMAGES / 255)


@pytest.mark.slow
def test_gradients_that_training_stops_do_not_weaken_it():
    def attacked(stops):
        config = tiny_config("", "capsnet", model__stop_gradients=stops, model__rule="sharp")
        return analysis.attack(untrained(plan_of(config, easy_images(60))), IMAGES, LABELS, 0.1)

    np.testing.assert_array_equal(attacked(True), attacked(False))


@pytest.mark.slow
def test_it_reaches_through_a_frozen_body(npz, tmp_path):
    bodies.write_dinov2(tmp_path / "body")
    config = capsjax.get_config("backbone_caps")
    config.update(steps=2, model={"backbone": str(tmp_path / "body"), "frozen": True})
    capsjax.train_and_evaluate(config, tmp_path / "run", npz)
    changed = analysis.attack(capsjax.load(tmp_path / "run"), IMAGES, LABELS, 0.01)
    assert_close(np.median(abs(changed - IMAGES / 255)), 0.01)


@pytest.mark.parametrize(
    ("labels", "size", "message"),
    [(LABELS, 8, "give 8/255"), (LABELS + 1, 0.1, "from 0 to 2"), (LABELS[1:], 0.1, r"\[21\]")],
)
def test_mistakes_are_named(labels, size, message, finished_run):
    with pytest.raises(capsjax.InputError, match=message):
        analysis.attack(capsjax.load(finished_run), IMAGES, labels, size)


@pytest.mark.slow
def test_the_command_draws_several_runs_and_keeps_a_users_file(finished_run, npz, tmp_path, capsys):
    capsjax.train_and_evaluate(tiny_config(npz, steps=40, data__folds=2), folds := tmp_path / "f")
    flags = "--attack 0 255/255 --noise 0 1 --rotation 90 --steps=10 --count=12"
    command = [
        "robustness",
        str(finished_run),
        str(folds),
        *flags.split(),
        f"--output={tmp_path}/r.json",
    ]
    assert main(command) == 0
    points = json.loads((tmp_path / "r.json").read_text())["robustness"]
    scores = {(x["run"], x["change"], x["amount"]): x["score"] for x in points}
    assert len(scores) == 14 and {x["test_count"] for x in points} == {12}
    for run in (finished_run.name, "f"):
        assert scores[run, "pgd", 0] > 0.9 > scores[run, "noise", 1]
        assert scores[run, "pgd", 1] == 0
    assert (tmp_path / "r.png").exists() and (tmp_path / "r.pdf").exists()
    (tmp_path / "r_table.tex").write_text("my own edits")
    assert main(command) == 2
    assert "r_table.tex exists" in capsys.readouterr().err
