"""What a run says before its first step: all that it has decided."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from capsjax import devices
from capsjax.data import boxes, leaks, patches
from capsjax.data.scans.intensities import CT
from capsjax.messages import abridged, times
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.ops.native import compiler
from capsjax.tasks.measures import FEWEST_TO_JUDGE_BY
from capsjax.tasks.tally import describe_copies, describe_measures
from capsjax.training import backbone
from capsjax.training.feed import Streamed
from capsjax.training.plan import Plan

_FEWEST_TO_CHOOSE_BY = 50
_MOST_PATCHES_TO_A_VOLUME = 30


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
    if interval := result.get("test_dice_interval"):
        line += _of_the_structures(interval, result)
    return [line, *filter(None, [describe_copies(task, result)])]


def _of_the_structures(interval: Sequence[float | None], result: Mapping[str, Any]) -> str:
    if None in interval or result["test_auc"] is None:
        return " Their masks hold no structure."
    dice = {name: x["dice"] for name, x in result["test_structures"].items()}
    each = abridged([f"{x:.3f} for {name}" for name, x in dice.items() if x is not None])
    return (
        f" Dice's 95% interval is {interval[0]:.3f} to {interval[1]:.3f}, and the AUC is "
        f"{result['test_auc']:.4f}." + (f" Dice is {each}." if len(dice) > 1 else "")
    )


def _of_small_splits(plan: Plan) -> list[str]:
    splits, settings = plan.dataset.splits, plan.settings
    lines = []
    may_be_few = not (settings.data.folds or plan.dataset.task.is_patched)  # A mask says more.
    if may_be_few and len(splits["test"]) < FEWEST_TO_JUDGE_BY:
        lines.append(
            f"{len(splits['test']):,} test images are few to judge by. --folds=5 tests on all "
            f"{sum(map(len, splits.values())):,}."
        )
    if may_be_few and 0 < len(splits["validation"]) < _FEWEST_TO_CHOOSE_BY:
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
    images = dataset.splits["train"].images
    shape, streamed = f"{times(scaling.shape)} {images.dtype}", ""
    if dataset.task.is_patched:
        shape = f"each at its own size, in the median {times(images.shape[1:])}"
    elif isinstance(plan.feed, Streamed):
        streamed = ", streamed"
    sizes = zip(dataset.class_names, plan.data.class_counts, strict=True)
    classes = [f"{name} ({size:,})" for name, size in sizes]
    lines = [
        f"{dataset.source}: {counts}; {shape}{streamed}",
        *dataset.account,
        f"{len(classes)} classes: {abridged(classes)}",
    ]
    for modality, low, high in zip(scaling.modalities, scaling.lows, scaling.highs, strict=True):
        if modality == CT:
            lines.append(f"CT is clipped to {low:.0f} to {high:.0f} Hounsfield units.")
    if plan.settings.data.standardize and not backbone.has_one(plan.settings):
        lines.append(f"Mean {_numbers(scaling.mean)}; deviation {_numbers(scaling.std)}.")
    if len(set(weights)) > 1:
        lines.append(f"Class weights: {_numbers(weights)}.")
    return [*lines, *plan.notes, *leaks.describe(dataset), *_of_small_splits(plan)]


def _of_the_model(plan: Plan, fine_tunes: bool) -> list[str]:
    settings = plan.settings
    changes = ", ".join(name for name, amount in settings.augment if amount) or "none"
    lines = [f"{settings.model.name}, {plan.parameters:,} weights; augmentation: {changes}"]
    lines += _of_the_resolution(plan)
    if isinstance(model := plan.trainer.model, OnBackbone):
        lines += backbone.describe(settings, model, plan.preprocessing)
    if fine_tunes:
        kept = sum(x.size for path, x in plan.inherited.items() if path[0] == "params")
        kept += plan.parameters - plan.trainer.parameters
        rest = ", and the rest anew" if kept < plan.parameters else ", the class layer too"
        lines.append(f"{kept:,} of them start from {settings.init_from}{rest}.")
    return lines + backbone.advice(settings, plan.dataset)


def _of_the_resolution(plan: Plan) -> list[str]:
    dataset, scaling = plan.dataset, plan.preprocessing
    if not dataset.task.is_patched:
        advice = "--model=ucaps trains on masks at their full resolution."
        return [advice] if dataset.task.is_per_pixel and not dataset.is_standard else []
    train, sides = dataset.splits["train"], scaling.shape[:-1]
    unit = "mm" if scaling.modalities else "pixels"
    at = "" if train.spacings is None else f", with voxels of {times(scaling.spacing)} mm"
    lines = [f"It sees patches of {times(sides)}{at}, half of them placed on a structure."]
    own = (boxes.covered(sides, scaling.spacing, x) for x in train.pixel_sizes)
    if resampled := sum(tuple(x) != sides for x in own):
        lines.append(
            f"Those of {resampled:,} training cases are resampled to {times(scaling.spacing)} "
            f"{unit}. Masks are measured and written at each case's own spacing."
        )
    usual = patches.usual_sides(train, scaling.spacing).prod()
    if dataset.axes == 3 and usual > _MOST_PATCHES_TO_A_VOLUME * math.prod(sides):
        lines.append(
            "A patch is a small part of a volume. For large organs, set a coarser data.spacing."
        )
    return lines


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
