"""One run for each fold of the data, and their pooled result."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from capsjax import devices
from capsjax.errors import InputError
from capsjax.inference.trained import load
from capsjax.runs.folder import RunFolder
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed
from capsjax.tasks.evaluation import Evaluation, Result, pooled
from capsjax.training.plan import Plan
from capsjax.training.preparation import Preparer

Train = Callable[[Settings, Preparer, RunFolder], Result]


def cross_validate(plan: Plan, preparer: Preparer, folder: RunFolder, train: Train) -> Result:
    """All folds share the decisions of the `plan`, which was made for the first."""
    if devices.hosts() > 1:
        raise InputError("Cross-validation runs on one host. Leave out --folds, or the others.")
    count, results = plan.settings.data.folds, []
    with folder.claim(plan.description):
        records = {number: folder.fold(number).record() for number in range(1, count + 1)}
        preparer = preparer.beside({number: x["test"] for number, x in records.items() if x})
        for number in range(1, count + 1):
            devices.say(f"Fold {number} of {count}")
            fold = folder.fold(number)
            results.append(train(changed(plan.settings, {"data.fold": number}), preparer, fold))
            fold.share_body_with(folder.fold(1))
        result = folder.result()
        if not result or result["test_count"] != sum(x["test_count"] for x in results):
            evaluation = evaluation_of(plan, preparer, folder)
            folder.write_evaluation(plan.description, evaluation.with_copies or evaluation)
            result = evaluation.result() | _of_the_runs(results)
            folder.write_result(result)
    devices.say(f"Over all {count} folds, in {folder.path}:")
    return result


def evaluation_of(plan: Plan, preparer: Preparer, folder: RunFolder) -> Evaluation:
    """That of a finished run. One that has not stored it scores its test cases again."""
    stored = [member.evaluation(plan.dataset.task) for member in folder.members(plan.settings)]
    if all(stored):
        return pooled([evaluation for evaluation in stored if evaluation]).without_copies
    return load(folder.path).evaluate(plan.data.given)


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
