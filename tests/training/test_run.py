import functools
import io
import itertools
import json
import logging
import shutil
from unittest import mock

import chex
import jax
import numpy as np
import pytest

import capsjax
from capsjax import devices
from capsjax.data.dataset import Split
from capsjax.models.contract import Output
from capsjax.rows import Rows
from capsjax.runs.checkpoints import Checkpoints
from capsjax.runs.state import Best, State
from capsjax.settings.parsing import parse
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.one_label import OneLabel
from capsjax.training.plan import Plan
from capsjax.training.step import Trainer
from capsjax.training.watchdog import Watchdog
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.scorer import Network, Scorer
from capsjax.views.whole import Whole

from helpers import (
    VECTOR_RULES,
    all_finite,
    as_flags,
    assert_close,
    contents,
    easy_images,
    newest_variables,
    numbered,
    plan_of,
    python,
    read_rows,
    stop_after,
    tiny_config,
    write_npz,
)

ONE_LABEL = OneLabel(numbered(2))


def test_a_run_learns_and_leaves_its_records(finished_run):
    result, rows = json.loads((finished_run / "result.json").read_text()), read_rows(finished_run)
    assert (result["test_accuracy"], result["test_count"], result["steps"]) == (1, 13, 60)
    assert min(result["parameters"], result["images_per_second"]) > 0
    assert [row["step"] for row in rows] == list(range(1, 61))
    assert rows[-1]["loss"] < rows[0]["loss"] / 4
    assert b"validation_accuracy" in next(finished_run.glob("events.out.*")).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 10, 26])
@pytest.mark.usefixtures("plain_convolutions")
def test_any_class_count_is_fitted(tmp_path, classes):
    x, y = easy_images(32, classes)
    data = write_npz(tmp_path / "data.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    config = tiny_config(data, steps=80, batch_size=32, data__validation_fraction=0)
    assert capsjax.train_and_evaluate(config, tmp_path / "run")["test_accuracy_with_copies"] == 1


def test_predictions_keep_their_number_and_order(finished_run):
    model, images = capsjax.load(finished_run), easy_images(13, seed=1)[0]
    scores = model.predict(images)
    assert scores.argmax(-1).tolist() == [n % 3 for n in range(13)]
    for count in (1, 7):
        assert_close(model.predict(images[:count]), scores[:count])
    assert model.predict(images[:0]).shape == (0, 3)
    with pytest.raises(capsjax.InputError, match=r"must be \[count, 8, 8, 1\]"):
        model.predict(images[:, :5])


@pytest.mark.slow
def test_every_rule_loads_in_a_new_process_from_the_path_alone(tmp_path):
    names = np.array(["cat", "chèvre", "dog"])
    labels = {"y_train": names[np.arange(60) % 3], "y_test": names[np.arange(13) % 3]}
    data, expected = write_npz(tmp_path / "data.npz", **labels), {}
    for rule, class_rule in itertools.zip_longest(*[iter(VECTOR_RULES)] * 2, fillvalue="dynamic"):
        config = tiny_config(data, model__rule=rule, model__class_rule=class_rule)
        capsjax.train_and_evaluate(config, tmp_path / rule)
        expected[rule] = capsjax.load(tmp_path / rule).predict(easy_images(8)[0])
    data.unlink()
    script = """
import capsjax, json, helpers, os
models = {rule: capsjax.load(rule) for rule in os.listdir()}
images = helpers.easy_images(8)[0]
print(json.dumps({k: [m.class_names, m.predict(images).tolist()] for k, m in models.items()}))
"""
    loaded = json.loads(python("-c", script, cwd=tmp_path).stdout)
    for rule, scores in expected.items():
        assert loaded[rule][0] == names.tolist()
        assert_close(np.array(loaded[rule][1]), scores)


@pytest.mark.slow
def test_test_labels_do_not_pick_the_checkpoint(finished_run, tmp_path):
    data = write_npz(tmp_path / "wrong.npz", y_test=(np.arange(13) + 1) % 3)
    result = capsjax.train_and_evaluate(tiny_config(data, steps=60), tmp_path / "run")
    assert result["test_accuracy"] == 0
    chex.assert_trees_all_equal(
        *(capsjax.load(r).variables for r in (finished_run, tmp_path / "run"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("first", [0.5, np.nextafter(0.9, 1)], ids=["worse", "tied"])
def test_the_checkpoint_that_validated_best_is_kept_scored_and_loaded(
    first, npz, tmp_path, monkeypatch
):
    merits, weights, answers = iter([first, 0.9, 0.7, 0.6, 0.8]), [], Plan.answers

    def noting(self, variables, split):
        weights.append(jax.tree.map(np.array, variables))
        return answers(self, variables, split)

    monkeypatch.setattr(Plan, "answers", noting)
    scripted = functools.cached_property(lambda _: next(merits, 0))
    scripted.__set_name__(ClassEvaluation, "merit")
    monkeypatch.setattr(ClassEvaluation, "merit", scripted)
    config = tiny_config(npz, "resnet", steps=270, checkpoint_every_steps=54, log_every_steps=54)
    result = capsjax.train_and_evaluate(config, tmp_path)
    assert (result["best_step"], result["validation_balanced_accuracy"]) == (108, 0.9)
    assert Checkpoints(tmp_path / "checkpoints").steps == [108, 216, 270]
    _, best, _, _, last, _, tested = weights
    chex.assert_trees_all_equal(best, tested, capsjax.load(tmp_path).variables)
    assert (best["params"]["classes"]["kernel"] != last["params"]["classes"]["kernel"]).all()


def test_the_newest_two_checkpoints_are_kept_and_the_best_of_each(tmp_path):
    checkpoints, kept = Checkpoints(tmp_path), []
    for step, best in [(1, 1), (2, 1), (3, 1), (4, 4), (5, 4)]:
        checkpoints.save(State(np.int32(step), {"a": np.ones(2)}, {"b": np.ones(2)}), Best(best))
        kept.append("".join(sorted(path.name for path in tmp_path.iterdir())))
    assert kept == ["1", "12", "123", "134", "45"]


@pytest.mark.parametrize("whole", range(3))
@pytest.mark.parametrize("own", range(3))
def test_devices_get_their_arguments_in_the_right_shape_however_many_there_are(whole, own):
    shapes = devices.OnAll(lambda *arrays: np.array([x.ndim for x in arrays]))
    array = np.ones(devices.count(), np.float32)
    assert shapes(*[array] * whole, own=(array,) * own).tolist() == [1] * (whole + own)


def test_masks_stay_aligned_with_their_images_under_augmentation():
    masks = np.random.default_rng(0).random((20, 4, 4)).repeat(3, 1).repeat(3, 2) > 0.5
    images = masks[..., None].astype(np.float32)
    changes = {"augment__shift": 0.3, "augment__zoom": 0.3, "augment__flip": True}
    plan = plan_of(tiny_config("", "segcaps", batch_size=20, **changes), (images, masks))
    moved, moved_masks = devices.OnAll(plan.trainer.augmented)(0, images, masks)
    np.testing.assert_array_equal(moved_masks, moved[..., 0] > 0.5)
    assert (moved_masks != masks).any((1, 2)).all()


def test_messages_go_through_the_logger(finished_run, capsys, caplog):
    log, config = logging.getLogger("capsjax"), capsjax.load(finished_run).config
    handler = logging.StreamHandler(logged := io.StringIO())
    with mock.patch.object(log, "handlers", [*log.handlers, handler]):
        capsjax.train_and_evaluate(config, finished_run)
    assert capsys.readouterr().out == logged.getvalue() != ""
    with caplog.at_level(logging.WARNING, "capsjax"):
        capsjax.train_and_evaluate(config, finished_run)
    assert capsys.readouterr().out == ""


def test_the_last_batch_counts_once():
    class ReadsTheAnswer(capsjax.Model):
        def __call__(self, images):
            return Output(images[:, 0, 0], None, None)

    images = np.eye(2, dtype=np.float32)[[0] * 8 + [1] * 2].reshape(10, 1, 1, 2)
    view, split = (
        Whole(Preprocessing.fit(Rows.of(images), False)),
        Split(Rows.of(images), np.zeros(10, int)),
    )
    scorer = Scorer([(Network(ReadsTheAnswer(), ONE_LABEL, view.preprocessing, 4, "auto"), {})])
    found = ONE_LABEL.evaluate(view.answers(scorer, split), split.truth, Calibration())
    assert (found.count, found.accuracy) == (10, 0.8)


def test_draws_differ_by_step_and_epoch_and_repeat_with_the_seed():
    images = np.repeat(easy_images(1)[0], 10, axis=0)

    def draws(seed):
        config = tiny_config("", seed=seed, batch_size=4, augment__zoom=0.3, augment__flip=False)
        trainer = Trainer(
            parse(config), ONE_LABEL, Whole(Preprocessing.fit(Rows.of(images), True)), 10
        )
        augmented = devices.OnAll(lambda n: trainer.augmented(n, images[:4] / 255, None)[0])
        order = np.ravel([trainer.shuffle(epoch) for epoch in range(2)])
        return [np.concatenate([augmented(step) for step in range(6)]), order]

    drawn, order = draws(0)
    assert len({image.tobytes() for image in drawn}) == 24
    assert set(order[:12]) == set(order[12:]) == set(range(10))
    assert (order[:12] != order[12:]).any()
    chex.assert_trees_all_equal(draws(0), [drawn, order])
    assert (draws(1)[1] != order).any()


@pytest.mark.slow
def test_a_stopped_run_resumes_bit_for_bit(npz, tmp_path):
    changes = {"optimizer__name": "muon", "loss__hard_phase": True}
    changes |= {"augment__shift": 0.2, "augment__flip": True, "model__rule": "random"}
    config = tiny_config(npz, steps=10, checkpoint_every_steps=4, loss__name="margin", **changes)
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    capsjax.train_and_evaluate(config, whole)
    stop_after(4, config, stopped)
    output = python("-m", "capsjax", "train", *as_flags(config), f"--workdir={stopped}").stdout
    assert "Resuming from step 4" in output
    chex.assert_trees_all_equal(newest_variables(stopped), newest_variables(whole))
    losses = [[(row["step"], row["loss"]) for row in read_rows(run)] for run in (whole, stopped)]
    assert losses[0] == losses[1]


@pytest.mark.slow
def test_every_row_averages_as_many_steps_also_after_resuming(npz, finished_run, tmp_path):
    config = tiny_config(npz, steps=60, log_every_steps=10, checkpoint_every_steps=22)
    stop_after(22, config, tmp_path)
    capsjax.train_and_evaluate(config, tmp_path)
    rows, each_step = read_rows(tmp_path), read_rows(finished_run)
    assert [row["step"] for row in rows] == [10, 20, 22, 30, 40, 44, 50, 54, 60]
    for row, name in itertools.product(rows, ("loss", "accuracy")):
        assert_close(row[name], np.mean([x[name] for x in each_step[: row["step"]][-10:]]))


def test_a_folder_with_another_run_is_refused_and_left_alone(npz, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    before, other = contents(run), write_npz(tmp_path / "other.npz", y_test=np.zeros(13))
    for config, message in [
        (tiny_config(npz, steps=60, seed=1), "its seed is 0, not 1"),
        (tiny_config(other, steps=60), "it has other data"),
    ]:
        with pytest.raises(capsjax.InputError, match=message):
            capsjax.train_and_evaluate(config, run)
    assert contents(run) == before


@pytest.mark.slow
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(npz, tmp_path, monkeypatch):
    update = Trainer.update

    def spoil(self, state, images, labels):
        return update(self, state, jax.numpy.where(state.step == 5, np.nan, images), labels)

    monkeypatch.setattr(Trainer, "update", spoil)
    with pytest.raises(capsjax.TrainingError, match="(?s)nan at step 6.*of step 4, is kept"):
        capsjax.train_and_evaluate(tiny_config(npz, steps=9, checkpoint_every_steps=2), tmp_path)
    assert Checkpoints(tmp_path / "checkpoints").steps[-1] == 4
    assert all_finite(newest_variables(tmp_path))


@pytest.mark.slow
def test_a_collapsed_model_stops_early_with_advice(npz, tmp_path):
    config = tiny_config(npz, steps=500, optimizer__learning_rate=1e4, optimizer__weight_decay=0)
    with pytest.raises(capsjax.TrainingError, match="collapsed.*learning_rate=0.001"):
        capsjax.train_and_evaluate(config, tmp_path)
    assert len(read_rows(tmp_path)) < 60


@pytest.mark.parametrize("loss", [0.81, 0.52364, 0.21333, 3.645])
def test_collapse_is_judged_by_the_scores_and_not_the_loss(loss):
    watchdog = Watchdog(parse({}))
    for step in range(100):
        watchdog.check_step(step, loss, spread=0.1)
    with pytest.raises(capsjax.TrainingError, match="same for every image"):
        for step in range(100):
            watchdog.check_step(step, loss, spread=0)
