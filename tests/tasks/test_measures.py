"""Measures, their intervals, calibration, and the verdicts of a comparison."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from capsjax.analysis import verdicts
from capsjax.tasks import calibration, class_measures
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.evaluation import Roster
from capsjax.tasks.multi_label import MultiLabel
from capsjax.tasks.one_label import OneLabel

from helpers import assert_close, numbered


def evaluation_of(scores, labels, groups=None):
    alone, zeros = np.arange(len(scores)), np.zeros(len(scores), int)
    groups = alone if groups is None else groups
    roster = Roster(alone.astype(str), groups, zeros, zeros > 0)
    return ClassEvaluation(OneLabel(numbered(scores.shape[1])), roster, scores, scores, labels)


def honest(count, classes=3, seed=0):
    """Probabilities, and labels that are drawn from them."""
    random = np.random.default_rng(seed)
    chances = special.softmax(2 * random.normal(size=(count, classes)), 1)
    return chances, random.multinomial(1, chances).argmax(1)


def right_or_wrong(right):
    labels = np.arange(len(right)) % 2
    return np.eye(2)[np.where(right, labels, 1 - labels)], labels


def test_measures_by_hand():
    positive = np.array([0.1, 0.2, 0.6, 0.4, 0.9])
    found = class_measures.measure(
        evaluation_of(np.c_[1 - positive, positive], np.array([0, 0, 0, 1, 1]))
    )
    values = {name: x.value for name, x in found.classes[1].items()}
    expected = {"auc": 5 / 6, "average_precision": 5 / 6, "sensitivity": 1 / 2}
    assert_close(values, expected | {"specificity": 2 / 3, "precision": 1 / 2, "f1": 1 / 2})
    assert_close(found.overall["balanced_accuracy"].value, 7 / 12)


def test_a_rare_class_shows_in_the_balanced_accuracy():
    found = evaluation_of(np.eye(3)[[0, 1, 2, 0]], np.array([0, 1, 2, 2]))
    assert_close([found.accuracy, found.merit], [0.75, 0.833333])
    assert_close([found.precision, found.recall], [[0.5, 1, 1], [1, 1, 0.5]])
    assert found.confusion.tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "score"),
    [("auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)],
)
def test_an_area_and_each_images_pull_on_it_are_those_of_scikit_learn(name, score, seed):
    chances, labels = honest(60, seed=seed)
    truth, tied = labels == 0, chances[:, 0].round(1)
    mean = class_measures.RATES[name](class_measures.OneClass(truth, truth, tied, np.arange(60)))
    assert mean.value == pytest.approx(score(truth, tied))
    nudged = np.array([score(truth, tied, sample_weight=1 + 1e-6 * x) for x in np.eye(60)])
    np.testing.assert_allclose(mean.pulls, (nudged - mean.value) / 1e-6, atol=1e-6)


def test_a_class_without_test_images_has_no_measures_and_is_named():
    evaluation = evaluation_of(np.eye(3)[[0, 1, 1, 2]], np.array([0, 0, 1, 1]))
    result, absent = evaluation.result(), evaluation.details()["classes"][2]
    assert (result["test_balanced_accuracy"], result["test_classes_absent"]) == (0.5, ["2"])
    assert absent["sensitivity"]["value"] is absent["auc"]["value"] is None
    assert evaluation.summary().endswith("No image is of 2.")


def test_with_no_label_to_find_the_macro_f1_has_no_value():
    roster, nothing = evaluation_of(np.eye(2), np.arange(2)).roster, np.zeros((2, 2))
    found = ClassEvaluation(MultiLabel(("a", "b")), roster, nothing, nothing, nothing > 0)
    assert found.result()["test_macro_f1"] is None


def test_an_interval_follows_the_groups_and_not_the_images():
    scores, labels = right_or_wrong(np.arange(200) < 160)

    def half_width(evaluation):
        _, low, high = evaluation.mean_accuracy().estimate()
        return (high - low) / 2

    binomial, tenfold = 1.96 * (0.8 * 0.2 / 200) ** 0.5, np.arange(200).repeat(10)
    assert half_width(evaluation_of(scores, labels)) == pytest.approx(binomial, rel=0.1)
    repeated = scores[tenfold], labels[tenfold]
    assert half_width(evaluation_of(*repeated, tenfold)) == pytest.approx(binomial, rel=0.1)
    assert half_width(evaluation_of(*repeated)) == pytest.approx(binomial / 10**0.5, rel=0.1)


def test_a_perfect_score_on_few_images_is_not_certain():
    found = class_measures.measure(evaluation_of(*right_or_wrong(np.ones(20, bool))))
    assert_close(list(found.overall["accuracy"]), [1, 0.8316, 1], 1e-4)
    assert_close(list(found.classes[0]["sensitivity"]), [1, 0.6915, 1], 1e-4)


def test_of_a_thousand_classes_a_reader_gets_the_weakest_and_the_json_has_all():
    labels = np.arange(1000).repeat(2) % 999
    scores = np.eye(1000, dtype=np.float32)[np.where(labels == 7, 8, labels)]
    evaluation = evaluation_of(scores, labels)
    rows = evaluation.sections()[1].content.texts()
    assert len(rows) == 10 and [row[0] for row in rows[:2]] == ["7", "8"]
    classes = evaluation.details()["classes"]
    assert (classes[0]["auc"]["value"], classes[999]["auc"]["value"]) == (1, None)


@pytest.mark.parametrize(
    "distort", [lambda x: special.softmax(3 * np.log(x), 1), lambda x: 0.9 + np.log(x) / 40]
)
def test_calibration_undoes_an_overconfident_softmax_and_capsule_lengths(distort):
    chances, labels = honest(6000)
    scores = distort(chances)
    fitted = calibration.fit(scores[:3000], np.eye(3)[labels[:3000]], True)
    found = fitted.probabilities(scores[3000:], True)
    assert abs(found - chances[3000:]).mean() < 0.01
    np.testing.assert_array_equal(found.argmax(1), scores[3000:].argmax(1))
    before, after = (evaluation_of(x, labels[3000:]) for x in (scores[3000:], found))
    assert class_measures.reliability(after).error < 0.03 < class_measures.reliability(before).error


def test_calibration_of_several_labels_corrects_their_base_rate():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(3000, 3)) - 2
    labels, scores = random.random(logits.shape) < special.expit(logits), special.expit(logits + 2)
    found = calibration.fit(scores, labels, False).probabilities(scores, False)
    assert abs(found - special.expit(logits)).mean() < 0.01


@pytest.mark.parametrize("is_exclusive", [True, False])
@pytest.mark.parametrize("weights", [(1, 9), (1, 1), (5, 1)])
def test_probabilities_know_the_prior_whatever_the_class_weights_were(weights, is_exclusive):
    random = np.random.default_rng(0)
    is_rare = np.arange(22_000) % 10 == 0
    chance = special.expit(random.normal(is_rare) - 0.5 + np.log(1 / 9))
    scores, truth = np.c_[1 - chance, chance] * weights, np.c_[~is_rare, is_rare]
    scores /= scores.sum(1, keepdims=True)
    fitted = calibration.fit(scores[:2000], truth[:2000], is_exclusive)
    found = fitted.probabilities(scores[2000:], is_exclusive)[:, 1]
    assert found.mean() == pytest.approx(0.1, abs=0.01)
    assert is_rare[2000:][abs(found - 0.45) < 0.1].mean() == pytest.approx(0.45, abs=0.08)


def test_ten_right_answers_give_no_certainty():
    scores, labels = right_or_wrong(np.ones(10, bool))
    scores = 0.1 + 0.8 * scores
    found = calibration.fit(scores, np.eye(2)[labels], True).probabilities(scores, True)
    assert_close(found.max(1), np.full(10, 11 / 12), 1e-3)


def compared(**right_by_seed):
    def run(right):
        rest = {"test_count": len(right), "seconds": 1, "memory_gib": 1, "weights": 1}
        return rest | verdicts.of_a_run(evaluation_of(*right_or_wrong(right)))

    return verdicts.summarise({name: list(map(run, x)) for name, x in right_by_seed.items()})


def first(*counts, of=200):
    return [np.arange(of) < count for count in counts]


@pytest.mark.parametrize(
    ("rule", "uniform", "verdict"),
    [
        (first(130, 151, 172), first(100, 120, 140), "better"),
        (first(150, 180), first(100, 105), "too few seeds"),
        (first(102, 102, 102), first(100, 100, 100), "within noise"),
        ([x[::-1] for x in first(110, 110, 110)], first(100, 100, 100), "within noise"),
    ],
)
def test_a_verdict_counts_the_seeds_and_the_test_images(rule, uniform, verdict):
    ours, _, cnn = compared(rule=rule, uniform=uniform, cnn=first(*[200] * len(rule)))
    assert ours["verdict"] == verdict
    assert ours["lead"] == pytest.approx(np.mean(rule) - 1)
    assert cnn["gain"] > 0 and cnn["lead_verdict"] is None


def test_the_interval_of_a_difference_by_hand():
    """With two variants there is one difference, which has all the risk."""
    row = compared(rule=first(130, 151, 172), uniform=first(100, 120, 140))[0]
    gains = np.mean(first(130, 151, 172), 0) - np.mean(first(100, 120, 140), 0)
    variance = (gains.var(ddof=1) + 0.155**2) / 200 + 2 / 200**2
    expected = np.hypot(4.303 * 0.005 / 3**0.5, 1.972 * variance**0.5)
    assert (row["gain"], row["gain_interval"]) == pytest.approx((0.155, expected), rel=1e-3)


def test_a_table_shows_no_score_beyond_its_range_and_no_verdict_on_one_case():
    rows = compared(rule=first(10, 9, of=10), uniform=first(10, 10, of=10))
    assert [(0 <= x["score_low"] < x["score"], x["score_high"]) for x in rows] == [(True, 1)] * 2
    [row, _] = compared(rule=first(1, 1, of=1), uniform=first(0, 0, of=1))
    assert (row["verdict"], row["gain_interval"], row["score_low"]) == ("too few cases", None, None)


def test_unbalanced_classes_are_compared_on_a_balanced_measure():
    labels = np.arange(100) // 90
    run = verdicts.of_a_run(evaluation_of(np.eye(2)[0 * labels], labels))
    assert (run["deciding"].name, run["deciding"].mean.value) == ("balanced_accuracy", 0.5)
    assert run["test_accuracy"] == 0.9
