"""By seeded simulation, intervals hold at every size, and equal variants are not called unequal."""

import numpy as np
import pytest
from scipy import special, stats

from capsjax.analysis import verdicts
from capsjax.tasks.class_measures import RATES, OneClass
from capsjax.tasks.estimates import Mean
from capsjax.tasks.evaluation import Deciding

SIZES = (2, 3, 5, 10, 26, 100)


def mean_of(values):
    return Mean.of(values, np.ones(len(values)), np.arange(len(values)))


def coverage(estimates, truth):
    _, lows, highs = np.transpose(estimates)
    assert (lows >= 0).all() and (highs <= 1).all()
    return np.mean((lows <= truth) & (truth <= highs))


@pytest.mark.parametrize("count", SIZES)
def test_right_or_wrong_has_the_exact_interval(count):
    for right in {0, 1, count // 2, count}:
        expected = stats.binomtest(right, count).proportion_ci()
        assert mean_of(np.arange(count) < right).estimate()[1:] == pytest.approx(expected)


def test_one_case_or_one_group_has_no_interval():
    for mean in (mean_of([0.8]), Mean.of([1, 0, 1], [1, 1, 1], np.zeros(3, int))):
        assert np.isnan(mean.estimate()[1:]).all() and "(" not in mean.estimate().text()


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("misses", [0, 0.03, 0.12, 0.5])
def test_a_mean_dice_is_covered_also_where_some_cases_are_missed(count, misses):
    random = np.random.default_rng(count)
    samples = random.beta(17, 3, (1000, count)) * (random.random((1000, count)) > misses)
    assert coverage([mean_of(x).estimate() for x in samples], 0.85 * (1 - misses)) >= 0.93


def test_many_cases_have_nearly_students_interval():
    sample = np.random.default_rng(0).beta(17, 3, 5000)
    _, low, high = mean_of(sample).estimate()
    assert (high - low) / 2 == pytest.approx(1.96 * stats.sem(sample), rel=0.1)


@pytest.mark.parametrize("count", SIZES)
def test_patients_of_unlike_sizes_are_covered(count):
    random = np.random.default_rng(count)
    sizes = np.ceil(random.lognormal(1, 1, (1000, count))).astype(int)
    hits = random.binomial(sizes, random.beta(2, 0.5, sizes.shape))
    means = (Mean.of(x, y, np.arange(count)) for x, y in zip(hits, sizes, strict=True))
    assert coverage([mean.estimate() for mean in means], 0.8) >= 0.93


@pytest.mark.parametrize("sizes", [(2, 2), (10, 2), (5, 5, 5), (40, 4), (30, 30, 30)])
@pytest.mark.parametrize("skill", [0.5, 3])
def test_the_measures_of_classes_are_covered(sizes, skill):
    random = np.random.default_rng(0)

    def estimates(times=1):
        truth = np.eye(len(sizes), dtype=bool).repeat(np.multiply(sizes, times), 0)
        scores = special.softmax(random.normal(skill * truth), 1)
        chosen, groups = scores == scores.max(1, keepdims=True), np.arange(len(truth))
        each = [OneClass(*x, groups) for x in zip(truth.T, chosen.T, scores.T, strict=True)]
        means = [Mean.over(map(RATES[name], each)) for name in ("auc", "sensitivity", "f1")]
        means += [each[-1].auc(), each[-1].average_precision()]
        return [*(mean.estimate() for mean in means), each[-1].f1_estimate()]

    samples = np.array([estimates() for _ in range(400)])
    for number, truth in enumerate(estimates(times=3000)):
        assert coverage(samples[:, number], truth.value) >= 0.93, number


def dice(random, count, seeds):
    own = random.normal(0, 0.02, count) + random.normal(0, 0.004, (seeds, count))
    return 0.8 + own


def dice_with_lucky_seeds(random, count, seeds):
    return dice(random, count, seeds) + random.normal(0, 0.03, (seeds, 1))


def right_or_wrong(random, count, seeds):
    return (random.random(count) < 0.7)[None].repeat(seeds, 0) * 1.0


def verdicts_on(variants):
    def run(values):
        span = 1 if np.isin(values, (0, 1)).all() else np.ptp(values)
        row = dict.fromkeys(("seconds", "memory_gib", "test_accuracy", "mean_accuracy"), 0)
        return row | {"deciding": Deciding("dice", mean_of(values), span)}

    rows = verdicts.summarise({name: list(map(run, x)) for name, x in variants.items()})
    return {row[key] for row in rows for key in ("verdict", "lead_verdict")}


@pytest.mark.parametrize("count", [2, 5, 26, 300])
@pytest.mark.parametrize("draw", [dice, dice_with_lucky_seeds, right_or_wrong])
def test_a_whole_table_of_equal_variants_rarely_has_a_winner(draw, count):
    random, names = np.random.default_rng(count), ("rule", "uniform", "cnn")
    tables = [verdicts_on({x: draw(random, count, 3) for x in names}) for _ in range(250)]
    wrong = sum(bool(x & {"better", "worse"}) for x in tables)
    assert stats.binomtest(wrong, len(tables), 0.05, "greater").pvalue > 0.01


def test_three_points_of_dice_show_on_fifty_cases():
    random = np.random.default_rng(0)
    variants = {"rule": dice(random, 50, 3) + 0.03, "uniform": dice(random, 50, 3)}
    assert verdicts_on(variants) == {"better", None}
