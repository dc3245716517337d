"""A whole run: from a config to a trained model and its test score."""

import contextlib
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from capsjax import devices
from capsjax.data import digests
from capsjax.data.pictures import is_picture
from capsjax.data.readers.walk import walk
from capsjax.data.sources import Source
from capsjax.errors import InputError
from capsjax.files import PathLike, local_path
from capsjax.runs.checkpoints import CannotRead
from capsjax.runs.folder import RunFolder
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import parse
from capsjax.tasks.tally import describe_measures
from capsjax.training import memory
from capsjax.training.logs import MetricsLog
from capsjax.training.loop import Loop
from capsjax.training.plan import Plan, make_plan
from capsjax.training.preparation import Preparer
from capsjax.training.progress import say
from capsjax.training.summary import summary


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
    plan = make_plan(settings, preparer, folder.leaders_description())
    if devices.is_leader():
        folder.refuse_another(plan.description)
        _refuse_a_folder_of_the_data(folder.path, plan.dataset.source)
    if devices.hosts() == 1 and (result := folder.result()):
        say(f"{folder.path} holds this run, finished.")
    else:
        plan, needed = _fitted(plan, may_accumulate="accumulation" in settings.undecided)
        result = _lead(plan, needed, folder) if devices.is_leader() else _finish(plan, needed, None)
    say(
        f"Test {describe_measures(plan.dataset.task, result, 'test')}, on {result['test_count']:,} "
        f"images, with the checkpoint of step {result['best_step']}."
    )
    return result


def _lead(plan: Plan, needed: float, folder: RunFolder) -> dict[str, Any]:
    """What host 0 does besides training: it keeps the folder, and says what is going on."""
    parent = None if folder.checkpoints.steps else plan.parent  # A fault in it writes nothing.
    with folder.claim(plan.description):
        with contextlib.suppress(BrokenPipeError):  # The loop meets it again, and saves.
            for line in summary(plan, needed, folder.path, fine_tunes=bool(parent)):
                say(line)
        _record_images(plan, folder, parent.record if parent else None)
        result = _finish(plan, needed, folder)
        folder.write_result(result)
    return result


def _refuse_a_folder_of_the_data(workdir: Path, source: str) -> None:
    """Once it held a run, its images would no longer be read."""
    is_inside = workdir.is_dir() and Path(source) in workdir.resolve().parents
    if (
        is_inside
        and not RunFolder(workdir).description()
        and any(map(is_picture, walk(workdir).files))
    ):
        raise InputError(f"{workdir} holds some of the data. Choose another --workdir.")


def _record_images(plan: Plan, folder: RunFolder, parent: digests.Record | None) -> None:
    """Stores which images the run sees, and says if its test images are among them."""
    if not (record := folder.record()):
        record = plan.data.record | ({"inherited": digests.seen(parent)} if parent else {})
        folder.write_record(record)
    digests.warn_of_seen(record["test"], record)


def _fitted(plan: Plan, may_accumulate: bool) -> tuple[Plan, float]:
    while True:
        try:
            return plan, memory.require_room(plan.trainer, plan.feed)
        except memory.DoesNotFit as error:
            if not (may_accumulate and error.accumulation):
                raise
            plan = plan.accumulating(error.accumulation)


def _finish(plan: Plan, needed: float, folder: RunFolder | None) -> dict[str, Any]:
    """Trains to the last step, and scores the chosen checkpoint."""
    loop = Loop(plan, folder)
    if loop.step:
        say(f"Resuming from step {loop.step}.")
    log = MetricsLog(folder.metrics, loop.step) if folder else None
    with _with_advice(), contextlib.closing(log) if log else contextlib.nullcontext():
        loop.run(log)
    saved, variables = loop.chosen()
    test = plan.scorer.tally(variables, plan.dataset.splits["test"])
    speeds = [row["images_per_second"] for row in log.rows] if log else []
    return {
        **test.measures("test"),
        "test_correct": test.correct,
        "test_count": test.count,
        **{"validation_accuracy": None} | saved.best.measures,
        "best_step": saved.step,
        "steps": plan.trainer.timetable.steps,
        "parameters": plan.trainer.parameters,
        "images_per_second": statistics.median(speeds) if speeds else None,
        "memory_gib": needed / 2**30,
        "devices": devices.describe(),
    }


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
