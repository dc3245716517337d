"""What a run says before its first step: all that it has decided."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capsjax import devices
from capsjax.data.split import leaks
from capsjax.messages import figures, times
from capsjax.ops import forms
from capsjax.ops.native import compiler
from capsjax.ragged import Ragged
from capsjax.tasks.class_evaluation import FEWEST_TO_JUDGE_BY
from capsjax.tasks.evaluation import Result
from capsjax.tasks.labelling import Labelling
from capsjax.training.backbone import body_of
from capsjax.training.feed import Streamed
from capsjax.training.plan import Plan

_FEWEST_TO_CHOOSE_BY = 50


def summary(
    plan: Plan, needed_bytes: float, path: Path, from_a_parent: Mapping[tuple[str, ...], Any] | None
) -> list[str]:
    topics = {
        "Data": _of_the_data(plan),
        "Model": _of_the_model(plan, from_a_parent),
        "Run": [
            f"{_of_the_steps(plan)}, about {needed_bytes / 2**30:.2f} GiB; in {path}",
            *_of_missing_kernels(),
        ],
    }
    return [
        f"{'' if number else topic:8}{line}"
        for topic, lines in topics.items()
        for number, line in enumerate(lines)
    ]


def conclusion(plan: Plan, result: Result) -> list[str]:
    """What a run says when it has finished."""
    task, count = plan.dataset.task, result["test_count"]
    if not count:
        return [task.describe_copies(result)]
    chosen = "" if "folds" in result else f", with the checkpoint of step {result['best_step']}"
    line = f"Test {task.describe(result, 'test')}, on {count:,} {plan.dataset.kind.cases}{chosen}."
    intervals = "" if plan.settings.data.fold else task.describe_intervals(result)
    return list(filter(None, [f"{line} {intervals}".strip(), task.describe_copies(result)]))


def _of_small_splits(plan: Plan) -> list[str]:
    splits, settings, validation = plan.dataset.splits, plan.settings, plan.data.validation
    lines, cases = [], plan.dataset.kind.cases
    may_be_few = isinstance(plan.dataset.task, Labelling) and not settings.data.folds
    if may_be_few and len(splits["test"]) < FEWEST_TO_JUDGE_BY:
        lines.append(
            f"{len(splits['test']):,} test {cases} are few to judge by. --folds=5 tests on all "
            f"{sum(map(len, splits.values())):,}."
        )
    if may_be_few and 0 < len(validation) < _FEWEST_TO_CHOOSE_BY:
        lines.append(
            f"{len(validation):,} validation {cases} choose the checkpoint partly by "
            "luck, which --folds averages out."
        )
    if settings.patience and not validation:
        lines.append(f"Without validation {cases}, the run cannot stop early.")
    return lines


def _of_the_data(plan: Plan) -> list[str]:
    dataset, scaling, weights = plan.dataset, plan.view.preprocessing, plan.trainer.class_weights
    counts = ", ".join(f"{len(dataset.splits[x]):,} {x}" for x in ("train", "validation", "test"))
    images = dataset.splits["train"].images
    shape = f"{times(images.usual_shape)} {images.dtype}"
    if isinstance(images, Ragged) and np.ptp(images.shapes, 0).any():
        shape = f"each at its own size, in the median {shape}"
    elif isinstance(plan.feed, Streamed):
        shape += ", streamed"
    lines = [
        f"{dataset.source}: {counts}; {shape}",
        *dataset.account,
        dataset.task.overview(dataset.splits["train"].labels, plan.data.class_counts),
    ]
    lines += scaling.describe()
    if len(set(weights)) > 1:
        lines.append(f"Class weights: {figures(weights)}.")
    return [*lines, *plan.notes, *leaks.describe(dataset), *_of_small_splits(plan)]


def _of_the_model(plan: Plan, from_a_parent: Mapping[tuple[str, ...], Any] | None) -> list[str]:
    settings = plan.settings
    changes = ", ".join(name for name, amount in settings.augment if amount) or "none"
    lines = [f"{settings.model.name}, {plan.parameters:,} weights; augmentation: {changes}"]
    lines += plan.view.describe(plan.dataset.splits["train"])
    if from_a_parent is not None:
        kept = sum(x.size for path, x in from_a_parent.items() if path[0] == "params")
        kept += plan.view.parameters
        rest = ", and the rest anew" if kept < plan.parameters else ", the class layer too"
        lines.append(f"{kept:,} of them start from {settings.init_from}{rest}.")
    return lines + body_of(settings).describe(
        plan.trainer.model, plan.view.preprocessing, plan.dataset
    )


def _of_the_steps(plan: Plan) -> str:
    settings = plan.settings
    parts = f" in {settings.accumulation} parts" if settings.accumulation > 1 else ""
    return (
        f"{plan.trainer.timetable.steps:,} steps of {settings.batch_size}{parts} on "
        f"{devices.describe()}, {forms.compute_dtype(settings.dtype)}"
    )


def _of_missing_kernels() -> list[str]:
    if not (forms.on_cpu() and (reason := compiler.why_unusable())):
        return []
    return [f"No kernels: {reason}. With g++ or clang++, routing runs several times as fast."]
