"""A whole run: from a config to a trained model and its test score."""

import contextlib
import statistics
from collections.abc import Iterator
from typing import Any

import jax
from jaxtyping import PyTree
from ml_collections import ConfigDict

from capsjax import devices
from capsjax.data.dataset import Split
from capsjax.data.find.walk import require_apart_from_the_data
from capsjax.data.sources import Source
from capsjax.data.split import leaks, membership
from capsjax.data.split.seen import Seen
from capsjax.errors import InputError
from capsjax.files import PathLike, local_path
from capsjax.messages import log, waiting
from capsjax.ops.trials import verdicts
from capsjax.runs.checkpoints import CannotRead
from capsjax.runs.folder import RunFolder
from capsjax.runs.knowledge import knowledge_of
from capsjax.runs.model_file import Member
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import parse
from capsjax.tasks.calibration import Calibration
from capsjax.training import memory
from capsjax.training.agreed_forms import AgreedForms, agree_on_forms
from capsjax.training.cross_validation import cross_validate
from capsjax.training.logs import MetricsLog
from capsjax.training.loop import Loop
from capsjax.training.plan import Plan, make_plan
from capsjax.training.preparation import Preparer
from capsjax.training.summary import conclusion, summary


def train_and_evaluate(
    config: ConfigDict, workdir: PathLike, data: Source | None = None
) -> dict[str, Any]:
    """Trains a model, picks a checkpoint on the validation split, and scores it on the test set.

    Called again with the same arguments, it resumes a stopped run or returns a finished one.

    Args:
        config: from `get_config`. Keys that it lacks get their defaults.
        workdir: the run's folder. One that holds a different run is refused.
        data: in place of `config.data.source`: a path, `(images, labels)`, or arrays by the names
            that an `.npz` would have.

    Returns:
        The contents of `result.json`.

    Raises:
        InputError: for a mistake in the config, the data or the folder.
        TrainingError: when the model diverges or collapses.

    Example:
        >>> import capsjax
        >>> config = capsjax.get_config("demo")
        >>> result = capsjax.train_and_evaluate(config, "runs/demo")  # doctest: +SKIP
        >>> print(result["test_accuracy"])  # doctest: +SKIP
    """
    settings = parse(config)
    preparer = Preparer(settings.data.source if data is None else data)
    return train(settings, preparer, RunFolder(local_path(workdir)))


def train(settings: Settings, preparer: Preparer, folder: RunFolder) -> dict[str, Any]:
    plan = make_plan(settings, preparer, folder.started())
    if devices.is_leader():
        folder.refuse_another(plan.description)
        require_apart_from_the_data(folder.path, plan.dataset.source)
    may_accumulate = "accumulation" in settings.undecided
    if settings.data.fold_numbers:
        plan = plan if folder.description() else _fitted(plan, may_accumulate, folder)[0]
        result = cross_validate(plan, preparer, folder, train)
    elif devices.hosts() == 1 and (finished := folder.result()) and _is_fair(finished, plan):
        devices.say(f"{folder.path} holds this run, finished.")
        _store_body(plan, folder)
        result = finished
    else:
        if not folder.checkpoints.steps:
            plan.first_weights()
        plan, needed, agreed = _fitted(plan, may_accumulate, folder)
        with verdicts.chooser(agreed):
            if devices.is_leader():
                result = _lead(plan, needed, agreed, folder)
            else:
                result = _finish(plan, needed, None, plan.dataset.splits["test"])
    for line in conclusion(plan, result):
        devices.say(line)
    return result


def _is_fair(result: dict[str, Any], plan: Plan) -> bool:
    """Before format 7 a headline could count seen cases. Such a run is scored again."""
    test = plan.dataset.splits["test"]
    has_seen_cases = "test_copies" in result or len(test.without_copies()) < len(test)
    return "test_count_with_copies" in result or not has_seen_cases


def _lead(plan: Plan, needed: float, agreed: AgreedForms, folder: RunFolder) -> dict[str, Any]:
    """What host 0 does besides training: it keeps the folder, and says what is going on."""
    is_new = not folder.checkpoints.steps
    # A fault in those weights shows before anything is written.
    inherited = plan.inherited if is_new else {}
    parent = plan.origins.parent if is_new else None
    with folder.claim(plan.description):
        with contextlib.suppress(BrokenPipeError):  # The loop meets it again, and saves.
            likely = memory.in_all(needed, memory.require_room_to_score(plan.trainer, plan.dataset))
            lines = summary(plan, likely, folder.path, inherited if parent else None)
            for line in [*lines, *agreed.summary()]:
                devices.say(line)
        if agreed.by_layer:
            folder.write_forms(dict(agreed.by_layer))
        test = _record_images(plan, folder, parent)
        _store_body(plan, folder)
        result = _finish(plan, needed, folder, test)
        folder.write_result(result)
    return result


def _store_body(plan: Plan, folder: RunFolder) -> None:
    if plan.view.digest:
        plan.origins.store_body(folder.body)


def _record_images(plan: Plan, folder: RunFolder, parent: Member | None) -> Split:
    """Stores what the run sees, and gives its test split, with those marked that it has seen."""
    dataset, known = plan.dataset, parent and knowledge_of(parent, plan.data.given)
    if not (record := folder.record()):
        record = dict(plan.data.record) | (
            {"inherited": membership.seen(known.record)} if known else {}
        )
        folder.write_record(record)
    inherited = Seen.inherited_in(record)
    if not (seen := folder.seen()):
        of_the_parent = known.seen.for_a_child() if known else inherited
        seen = Seen.joined([Seen.in_splits(dataset, "train", "validation"), of_the_parent])
        folder.write_seen(seen)
    test = dataset.splits["test"]
    if "inherited" in record:
        test = (inherited if dataset.is_standard else seen).marked(test)
    if warning := leaks.warning_of(test, "inherited" in record):
        log.warning(warning)
    return test


def _fitted(plan: Plan, may_accumulate: bool, folder: RunFolder) -> tuple[Plan, float, AgreedForms]:
    memory.require_room_to_score(plan.trainer, plan.dataset)
    earlier = folder.forms() if devices.is_leader() else {}
    while True:
        agreed = agree_on_forms(plan.trainer, earlier)
        try:
            with waiting("Compiling the training step"), verdicts.chooser(agreed):
                return plan, memory.require_room(plan.trainer, plan.feed), agreed
        except memory.DoesNotFit as error:
            if not (may_accumulate and error.accumulation):
                raise
            plan = plan.accumulating(error.accumulation)


def _finish(plan: Plan, needed: float, folder: RunFolder | None, test: Split) -> dict[str, Any]:
    """Trains to the last step, and scores the chosen checkpoint."""
    loop = Loop(plan, folder)
    if loop.step:
        devices.say(f"Resuming from step {loop.step}.")
    metrics = MetricsLog(folder.metrics, loop.step) if folder else None
    with _with_advice(), contextlib.closing(metrics) if metrics else contextlib.nullcontext():
        loop.run(metrics)
    if stopped_early := loop.step < plan.trainer.timetable.steps:
        devices.say(
            f"Stopped at step {loop.step}: {plan.settings.patience} validations were no better."
        )
    saved, variables = loop.chosen()
    with waiting("Scoring the test images"):
        tested = _test(plan, variables, folder, test)
    speeds = [row["images_per_second"] for row in metrics.rows] if metrics else []
    return {
        **tested,
        **{f"validation_{plan.dataset.task.step_measure}": None} | saved.best.measures,
        "validation_groups": len(set(plan.data.validation.clusters)) if plan.data.validation else 0,
        "best_step": saved.step,
        "steps": loop.step,
        "stopped_early": stopped_early,
        "training_counts": plan.data.class_counts.tolist(),
        "parameters": plan.parameters,
        "images_per_second": statistics.median(speeds) if speeds else None,
        "memory_gib": needed / 2**30,
        "devices": devices.describe(),
    }


def _test(plan: Plan, variables: PyTree, folder: RunFolder | None, test: Split) -> dict[str, Any]:
    """The scores are first calibrated, on the validation cases."""
    task, calibration = plan.dataset.task, Calibration()
    if validation := plan.data.validation:
        calibration = task.calibrate(plan.answers(variables, validation), validation.labels)
    evaluation = task.evaluate(plan.answers(variables, test), test.truth, calibration)
    if folder:
        folder.write_evaluation(plan.description, evaluation)
    stored = calibration._asdict() | {"class_offsets": list(calibration.class_offsets)}
    return evaluation.result() | {"calibration": stored}


@contextlib.contextmanager
def _with_advice() -> Iterator[None]:
    """Adds the cure to a lack of memory or of disk space."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if not devices.is_out_of_memory(error):
            raise
        raise InputError(
            "A device ran out of memory, although the step should fit. If another program holds "
            "some of it, stop that. Or else set a lower --config.memory_gib."
        ) from error
    except (BrokenPipeError, CannotRead):
        raise
    except OSError as error:
        raise OSError(
            f"{error}\nEarlier checkpoints are kept. Make room, or make the run's folder writable, "
            "and the same command carries on."
        ) from None
