"""What a report has found, in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from capsjax.analysis.tables import Cell, heading_of
from capsjax.messages import abridged
from capsjax.tasks.measures import FEWEST_TO_JUDGE_BY, Measures, Reliability
from capsjax.tasks.outcomes import Outcomes
from capsjax.tasks.tally import Tally

_WIDE_GAP, _TRUSTWORTHY = 0.1, 0.05


def of_the_scores(
    outcomes: Outcomes, measures: Measures, class_names: Sequence[str]
) -> Iterator[str]:
    tally = outcomes.tally
    name, accuracy = outcomes.task.merit_name, measures.overall["accuracy"]
    merit, auc = (Cell.of_measure(x, measures.overall[x]).text for x in (name, "auc"))
    yield (
        f"The accuracy is {accuracy.text()}, the {heading_of(name)} {merit}, and the mean AUC "
        f"{auc}. In brackets are 95% intervals."
    )
    if outcomes.task.is_exclusive and accuracy.low <= (share := tally.actual.max() / tally.count):
        yield f"That may be no better than the {share:.1%} of always naming the commonest class."
    if len(outcomes) < FEWEST_TO_JUDGE_BY and not outcomes.folds.any():
        yield f"{len(outcomes):,} images are few to judge by. Training with --folds=5 tests on all."
    present = np.flatnonzero(tally.actual).tolist()
    if unsaid := [class_names[n] for n in present if not tally.predicted[n]]:
        yield f"The model never predicts {abridged(unsaid)}."
    elif present and tally.recall[weakest := min(present, key=tally.recall.__getitem__)] < 1:
        found = measures.classes[weakest]["sensitivity"].text()
        mistakes = np.where(np.arange(len(class_names)) == weakest, 0, tally.confusion[weakest])
        finding = f"The weakest class is {class_names[weakest]}, of which {found} are found."
        if mistakes.any():
            finding += f" It is most often taken for {class_names[int(mistakes.argmax())]}."
        yield finding


def of_the_probabilities(reliability: Reliability, fitted_on: int) -> Iterator[str]:
    if not fitted_on:
        yield "This model has no stored calibration, so its probabilities are only rough."
    verdict = "can be trusted" if reliability.error < _TRUSTWORTHY else "should be read with care"
    yield (
        f"The probabilities {verdict}: on average they are {100 * reliability.error:.1f} points "
        "from how often they hold."
    )


def of_the_training(
    result: Mapping[str, Any], history: Sequence[Any], tally: Tally
) -> Iterator[str]:
    if (validation := result.get("validation_accuracy")) is None:
        return
    if abs(gap := validation - tally.accuracy) > _WIDE_GAP:
        yield (
            f"Validation and test differ by {100 * abs(gap):.0f} points of accuracy. Either one of "
            "them is very small, or their images come from different sources."
        )
    if history and (gap := history[-1]["accuracy"] - validation) > _WIDE_GAP:
        yield (
            f"Training accuracy is {100 * gap:.0f} points above validation, so the model has "
            "partly learned its images by heart."
        )


def of_the_capsules(
    health: Mapping[str, Mapping[str, Any]], count: int, is_per_pixel: bool = False
) -> Iterator[str]:
    predictions = f"the pixels of {count:,} images" if is_per_pixel else f"{count:,} predictions"
    changed = {name: x["changed"] for name, x in health.items() if x["changed"] is not None}
    if changed and not any(changed.values()):
        yield f"Routing changed no prediction: one pass gives the same on {count:,} images."
    elif changed:
        layer = max(changed, key=changed.__getitem__)
        yield (
            f"Routing in the layer {layer} changed {changed[layer]:.1%} of {predictions}. "
            "capsjax compare shows whether that helps."
        )
    if dead := [name for name, layer in health.items() if layer["dead"] > 0.5]:
        yield f"Most capsules are dead in {abridged(dead)}."
