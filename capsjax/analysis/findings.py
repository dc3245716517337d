"""What a report has found, in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capsjax.messages import abridged
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.class_measures import Reliability

_WIDE_GAP, _TRUSTWORTHY = 0.1, 0.05


def of_the_probabilities(reliability: Reliability, fitted_on: int) -> Iterator[str]:
    if not fitted_on:
        yield "This model has no stored calibration, so its probabilities are only rough."
    verdict = "can be trusted" if reliability.error < _TRUSTWORTHY else "should be read with care"
    yield (
        f"The probabilities {verdict}: on average they are {100 * reliability.error:.1f} points "
        "from how often they hold."
    )


def of_the_training(
    result: Mapping[str, Any], history: Sequence[Any], evaluation: ClassEvaluation
) -> Iterator[str]:
    if (validation := result.get("validation_accuracy")) is None:
        return
    if abs(gap := validation - evaluation.accuracy) > _WIDE_GAP:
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
    health: Mapping[str, Mapping[str, Any]], count: int, predictions: str
) -> Iterator[str]:
    changed = {name: x["changed"] for name, x in health.items() if x["changed"] is not None}
    if changed and not any(changed.values()):
        yield f"Routing changed no prediction: one pass gives the same on {count:,} cases."
    elif changed:
        layer = max(changed, key=changed.__getitem__)
        yield (
            f"Routing in the layer {layer} changed {changed[layer]:.1%} of {predictions}. "
            "capsjax compare shows whether that helps."
        )
    if dead := [name for name, layer in health.items() if layer["dead"] > 0.5]:
        yield f"Most capsules are dead in {abridged(dead)}."
