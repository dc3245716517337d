"""What a run says before its first step: all that it has decided."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capsjax import devices
from capsjax.data import leaks
from capsjax.messages import abridged
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.ops.native import compiler
from capsjax.tasks.measures import FEWEST_TO_JUDGE_BY
from capsjax.tasks.tally import describe_copies, describe_measures
from capsjax.training import backbone
from capsjax.training.feed import Streamed
from capsjax.training.plan import Plan

_FEWEST_TO_CHOOSE_BY = 50


def summary(plan: Plan, needed_bytes: float, path: Path, fine_tunes: bool) -> list[str]:
    topics = {
        "Data": _of_the_data(plan),
        "Model": _of_the_model(plan, fine_tunes),
        "Run": [
            f"{_of_the_steps(plan)}, {needed_bytes / 2**30:.2f} GiB; in {path}",
            *_of_missing_kernels(),
        ],
    }
    return [
        f"{'' if number else topic:8}{line}"
        for topic, lines in topics.items()
        for number, line in enumerate(lines)
    ]


def conclusion(plan: Plan, result: Mapping[str, Any]) -> list[str]:
    """What a run says when it has finished."""
    task, count = plan.dataset.task, result["test_count"]
    chosen = "" if "folds" in result else f", with the checkpoint of step {result['best_step']}"
    line = f"Test {describe_measures(task, result, 'test')}, on {count:,} images{chosen}."
    if not plan.settings.data.fold and (interval := result.get("test_accuracy_interval")):
        auc = f", and the AUC is {result['test_auc']:.3f}" if result["test_auc"] else ""
        line += f" The accuracy's 95% interval is {interval[0]:.1%} to {interval[1]:.1%}{auc}."
    return [line, *filter(None, [describe_copies(task, result)])]


def _of_small_splits(plan: Plan) -> list[str]:
    splits, settings = plan.dataset.splits, plan.settings
    lines = []
    if not settings.data.folds and len(splits["test"]) < FEWEST_TO_JUDGE_BY:
        lines.append(
            f"{len(splits['test']):,} test images are few to judge by. --folds=5 tests on all "
            f"{sum(map(len, splits.values())):,}."
        )
    if not settings.data.folds and 0 < len(splits["validation"]) < _FEWEST_TO_CHOOSE_BY:
        lines.append(
            f"{len(splits['validation']):,} validation images choose the checkpoint partly by "
            "luck, which --folds averages out."
        )
    if settings.patience and not splits["validation"]:
        lines.append("Without validation images, the run cannot stop early.")
    return lines


def _of_the_data(plan: Plan) -> list[str]:
    dataset, scaling, weights = plan.dataset, plan.preprocessing, plan.trainer.class_weights
    counts = ", ".join(f"{len(dataset.splits[x]):,} {x}" for x in ("train", "validation", "test"))
    shape = f"{'×'.join(map(str, scaling.shape))} {dataset.splits['train'].images.dtype}"
    streamed = ", streamed" if isinstance(plan.feed, Streamed) else ""
    sizes = zip(dataset.class_names, plan.data.class_counts, strict=True)
    classes = [f"{name} ({size:,})" for name, size in sizes]
    lines = [
        f"{dataset.source}: {counts}; {shape}{streamed}",
        *dataset.account,
        f"{len(classes)} classes: {abridged(classes)}",
    ]
    if plan.settings.data.standardize and not backbone.has_one(plan.settings):
        lines.append(f"Mean {_numbers(scaling.mean)}; deviation {_numbers(scaling.std)}.")
    if len(set(weights)) > 1:
        lines.append(f"Class weights: {_numbers(weights)}.")
    return [*lines, *plan.notes, *leaks.describe(dataset), *_of_small_splits(plan)]


def _of_the_model(plan: Plan, fine_tunes: bool) -> list[str]:
    settings = plan.settings
    changes = ", ".join(name for name, amount in settings.augment if amount) or "none"
    lines = [f"{settings.model.name}, {plan.parameters:,} weights; augmentation: {changes}"]
    if isinstance(model := plan.trainer.model, OnBackbone):
        lines += backbone.describe(settings, model, plan.preprocessing)
    if fine_tunes:
        kept = sum(x.size for path, x in plan.inherited.items() if path[0] == "params")
        kept += plan.parameters - plan.trainer.parameters
        rest = ", and the rest anew" if kept < plan.parameters else ", the class layer too"
        lines.append(f"{kept:,} of them start from {settings.init_from}{rest}.")
    return lines + backbone.advice(settings, plan.dataset)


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


def _numbers(values: tuple[float, ...]) -> str:
    return abridged([f"{value:.3g}" for value in values])
