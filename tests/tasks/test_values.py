"""A regression's loss and measures."""

import jax
import numpy as np
import pytest
from sklearn import metrics

import capsjax
from capsjax.analysis import verdicts
from capsjax.settings.keys import Loss
from capsjax.tasks import numbers
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.evaluation import Roster
from capsjax.tasks.task import Stage, Truth
from capsjax.tasks.values import Values

from helpers import assert_close, normal, numbered


def scored(predicted, truth, trained_on=None, groups=None):
    predicted, truth = (np.reshape(x, (len(x), -1)).astype(float) for x in (predicted, truth))
    task = Values(numbered(truth.shape[1])).fitted(truth if trained_on is None else trained_on)
    places = np.arange(len(truth))
    roster = Roster(places, places if groups is None else groups, 0 * places, places < 0)
    return task.evaluate([predicted], Truth(truth, roster), Calibration())


def test_the_measures_are_those_of_scikit_learn_and_the_baseline_is_the_training_mean():
    truth, training = normal(0, 50, 2) * [1, 100], normal(1, 30, 2) * [1, 100] + 0.5
    predicted = truth + normal(2, 50, 2) * [0.5, 20]
    result = scored(predicted, truth, training).result()
    baseline = np.tile(training.mean(0), (50, 1))
    for prefix, ours in (("test", predicted), ("test_baseline", baseline)):
        assert result[f"{prefix}_mae"] == pytest.approx(metrics.mean_absolute_error(truth, ours))
        assert result[f"{prefix}_rmse"] == pytest.approx(
            metrics.root_mean_squared_error(truth, ours)
        )
        assert result[f"{prefix}_r2"] == pytest.approx(metrics.r2_score(truth, ours))
    assert result["test_targets"]["1"]["mae"]["value"] == pytest.approx(
        abs(truth - predicted)[:, 1].mean()
    )


def test_a_missing_target_counts_in_no_measure_and_has_no_gradient():
    truth = np.array([[1, 10], [2, np.nan], [3, 30]])
    found = scored([[2, 10], [3, 999], [4, 34]], truth)
    assert [x["mae"].value for x in found.estimates] == [1, 2]

    def loss(scores):
        output, labels = capsjax.Output(scores), found.task.scaled(truth)
        return found.task.loss(
            Loss(name="huber"), output, labels, Stage(False, 0), np.ones(2)
        ).sum()

    assert ((jax.grad(loss)(normal(0, 3, 2)) == 0) == np.isnan(truth)).all()
    assert np.isfinite(jax.grad(loss)(normal(0, 3, 2))).all()


@pytest.mark.parametrize("count", [8, 60])
@pytest.mark.parametrize("tails", ["standard_normal", "laplace"])
def test_the_intervals_hold(count, tails):
    random = np.random.default_rng(0)
    mae, variance = {"standard_normal": ((2 / np.pi) ** 0.5, 1), "laplace": (1, 2)}[tails]
    wanted = {"mae": mae, "rmse": variance**0.5, "r2": 1 - variance / 9}
    held = dict.fromkeys(wanted, 0)
    for _ in range(300):
        truth = 3 * random.normal(size=count)
        [found] = scored(truth + getattr(random, tails)(size=count), truth).estimates
        for name, value in wanted.items():
            held[name] += (found[name].low <= value <= found[name].high) / 300
    assert min(held.values()) > 0.9, held


def test_cases_of_one_group_do_not_narrow_an_interval():
    truth, errors = normal(0, 20), normal(1, 20)
    [alone] = scored(truth + errors, truth).estimates
    repeated = (x.repeat(5) for x in (truth + errors, truth))
    [grouped] = scored(*repeated, groups=np.arange(20).repeat(5)).estimates
    assert_close(grouped, alone)


def test_scaling_loses_nothing_of_a_large_offset_and_keeps_an_outlier_within_reach():
    times = 1.7e9 + np.r_[np.linspace(0, 1, 99), 50][:, None]
    task = Values(("time",)).fitted(times)
    assert abs(task.unscaled(task.scaled(times)) - times).max() < 1e-4
    highest = task.completed(capsjax.Output(np.array([[0.95, 0.05]])), None).scores
    assert task.unscaled(np.asarray(highest)) > times.max()


def test_in_a_comparison_a_smaller_error_is_better():
    truth = 1000 * normal(0, 200)

    def runs(error):
        cost = {"seconds": 1, "memory_gib": 1}
        each = (scored(truth + error * normal(seed, 200), truth) for seed in (1, 2, 3))
        return [verdicts.of_a_run(x) | cost for x in each]

    rows = verdicts.summarise({"good": runs(100), "uniform": runs(300), "cnn": runs(900)})
    assert [x["verdict"] for x in rows] == ["better", None, "worse"]
    table = verdicts.table(rows)
    assert table.headings[1] == "MAE" and rows[0]["score_low"] < 80 < rows[0]["score_high"]
    assert float(table.texts()[0][1].split()[0]) == pytest.approx(rows[0]["score"], abs=0.1)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1.5", "-2", "1e3", "−.5"], [1.5, -2, 1000, -0.5]),
        (["1,5", "1,250"], [1.5, 1.25]),
        (["1,250", "987.5", "1,000,000.5"], [1250, 987.5, 1000000.5]),
        (["1,250", "987"], [None, 987]),
        (["inf", "nan", "1e999", "3 cm", "1_0"], [None] * 5),
    ],
)
def test_a_number_is_read_only_where_one_reading_fits(texts, values):
    assert list(map(numbers.numbers_in(texts).get, texts)) == values
