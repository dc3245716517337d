"""One run for each fold of the data, and their pooled result."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from capsjax import devices
from capsjax.errors import InputError
from capsjax.inference import predictions
from capsjax.inference.classifier import load
from capsjax.runs.folder import RunFolder
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed
from capsjax.tasks import measures
from capsjax.tasks.outcomes import Outcomes
from capsjax.training.plan import Plan
from capsjax.training.preparation import Preparer
from capsjax.training.progress import say

Result = dict[str, Any]
Train = Callable[[Settings, Preparer, RunFolder], Result]


def cross_validate(plan: Plan, preparer: Preparer, folder: RunFolder, train: Train) -> Result:
    """All folds share the decisions of the `plan`, which was made for the first."""
    if devices.hosts() > 1:
        raise InputError("Cross-validation runs on one host. Leave out --folds, or the others.")
    count, results = plan.settings.data.folds, []
    with folder.claim(plan.description):
        for number in range(1, count + 1):
            say(f"Fold {number} of {count}")
            fold = folder.fold(number)
            results.append(train(changed(plan.settings, {"data.fold": number}), preparer, fold))
            fold.share_body_with(folder.fold(1))
        if not (result := folder.result()):
            result = _pooled(plan, preparer, folder) | _of_the_runs(results)
            folder.write_result(result)
    say(f"Over all {count} folds, in {folder.path}:")
    return result


def outcomes_of(plan: Plan, preparer: Preparer, folder: RunFolder) -> Outcomes:
    """Those of a finished run. One that has not stored them scores its test images again."""
    if plan.description.is_ensemble:
        numbers = range(1, plan.settings.data.folds + 1)
        folds = [folder.fold(number).outcomes(plan.dataset.task) for number in numbers]
        if all(folds):
            return Outcomes.joined([x for x in folds if x])
        return load(folder.path).outcomes(preparer.pool_for(plan.settings).splits["test"])
    stored = folder.outcomes(plan.dataset.task)
    return stored or load(folder.path).outcomes(plan.dataset.splits["test"])


def _pooled(plan: Plan, preparer: Preparer, folder: RunFolder) -> Result:
    task, pool = plan.dataset.task, preparer.pool_for(plan.settings)
    if task.is_per_pixel:
        result = load(folder.path).evaluate(pool.splits["test"]).result()
        if task.is_patched:
            predictions.write_cases(folder.cases, result)
        return result
    outcomes = outcomes_of(plan, preparer, folder)
    predictions.write_outcomes(folder.predictions, outcomes, pool.class_names)
    return measures.headline(outcomes)


def _of_the_runs(results: list[Result]) -> Result:
    def column(key: str) -> list[Any]:
        return [x[key] for x in results if x.get(key) is not None]

    validated = {key for x in results for key in x if key.startswith("validation_")}
    speeds = column("images_per_second")
    return {
        **{key: float(np.mean(column(key))) if column(key) else None for key in sorted(validated)},
        "best_step": None,
        "steps": sum(column("steps")),
        **{key: results[0][key] for key in ("parameters", "memory_gib", "devices")},
        "images_per_second": statistics.median(speeds) if speeds else None,
        "folds": results,
    }
