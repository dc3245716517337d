"""A whole run: from a config to a trained model and its test score."""

import contextlib
import os
import statistics
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from capsjax.data import digests
from capsjax.data.pictures import is_picture
from capsjax.data.sources import Source
from capsjax.data.walk import walk
from capsjax.errors import InputError, printable
from capsjax.files import local_path
from capsjax.ops import forms
from capsjax.training import devices, memory
from capsjax.training.checkpoints import CannotRead
from capsjax.training.config import complete
from capsjax.training.feed import Streamed
from capsjax.training.fit import Fit
from capsjax.training.metrics import MetricsLog
from capsjax.training.plan import Plan, make_plan
from capsjax.training.progress import describe_measures, say
from capsjax.training.run_folder import RunFolder


def train_and_evaluate(
    config: ConfigDict, workdir: str | os.PathLike[str], data: Source | None = None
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
    """
    config, folder = complete(config), RunFolder(local_path(workdir))
    plan = make_plan(config, data, folder.leaders_description())
    if devices.is_leader():
        folder.refuse_another(plan.description)
        _refuse_a_folder_of_the_data(folder.path, plan.dataset.source)
    if devices.hosts() == 1 and (result := folder.result()):
        say(f"{folder.path} holds this run, finished.")
    else:
        plan, needed = _fitted(plan, may_accumulate=config.accumulation is None)
        from_the_start = devices.is_leader() and not folder.checkpoints.steps
        parent = plan.parent if from_the_start else None  # A fault in it leaves the folder alone.
        with folder.claim(plan.description) if devices.is_leader() else contextlib.nullcontext():
            _introduce(plan, needed, folder.path, fine_tunes=bool(parent))
            if devices.is_leader():
                _record_images(plan, folder, parent.record if parent else None)
            result = _train(plan, needed, folder if devices.is_leader() else None)
    say(
        f"Test {describe_measures(result, 'test')}, on {result['test_count']:,} images, with the "
        f"checkpoint of step {result['best_step']}."
    )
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
        record = {name: digests.of_split(split) for name, split in plan.dataset.splits.items()}
        record |= {"inherited": digests.seen(parent)} if parent else {}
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


def _introduce(plan: Plan, needed: float, path: Path, fine_tunes: bool) -> None:
    trainer, dataset, config = plan.trainer, plan.dataset, plan.trainer.config
    counts = ", ".join(f"{len(dataset.splits[s]):,} {s}" for s in ("train", "validation", "test"))
    scaling, names = trainer.preprocessing, dataset.class_names
    shape = f"{'×'.join(map(str, scaling.shape))} {dataset.splits['train'].images.dtype}"
    streamed = ", streamed" if isinstance(plan.feed, Streamed) else ""

    def some(values: Any, form: str = "{}") -> str:
        return ", ".join(map(form.format, values[:10])) + (", …" if len(values) > 10 else "")

    sizes = zip(names, dataset.splits["train"].class_counts(len(names)), strict=True)
    lines = [f"Data    {dataset.source}: {counts}; {shape}{streamed}"]
    lines += [f"        {len(names)} classes: {some(list(sizes), '{0[0]} ({0[1]:,})')}"]
    if config.data.standardize:
        lines += [
            f"        Mean {some(scaling.mean, '{:.3g}')}; deviation {some(scaling.std, '{:.3g}')}."
        ]
    if len(set(trainer.class_weights)) > 1:
        lines += [f"        Class weights: {some(trainer.class_weights, '{:.3g}')}."]
    lines += [f"        {note}" for note in dataset.notes]
    changes = ", ".join(name for name, amount in config.augment.items() if amount) or "none"
    lines += [
        f"Model   {config.model.name}, {trainer.parameters:,} weights; augmentation: {changes}"
    ]
    if fine_tunes:
        kept = sum(x.size for key, x in plan.inherited.items() if key[0] == "params")
        lines += [f"        {kept:,} of them start from {config.init_from}, and the rest anew."]
    parts = f" in {config.accumulation} parts" if config.accumulation > 1 else ""
    lines += [
        f"Run     {trainer.steps:,} steps of {config.batch_size}{parts} on {devices.describe()}, "
        f"{forms.compute_dtype(config.dtype)}, {needed / 2**30:.2f} GiB; in {path}"
    ]
    with contextlib.suppress(BrokenPipeError):  # The loop meets it again, and saves.
        say("\n".join(map(printable, lines)))


def _train(plan: Plan, needed: float, folder: RunFolder | None) -> dict[str, Any]:
    fit = Fit(plan, folder)
    if fit.step:
        say(f"Resuming from step {fit.step}.")
    log = MetricsLog(folder.metrics, fit.step) if folder else None
    try:
        with contextlib.closing(log) if log else contextlib.nullcontext():
            fit.run(log)
    except jax.errors.JaxRuntimeError as error:
        if not devices.is_out_of_memory(error):
            raise
        raise InputError(
            "A device ran out of memory, although the step should fit. If another program holds "
            "some of it, stop that. Or else set a lower --config.memory_gib."
        ) from error
    except OSError as error:
        if isinstance(error, BrokenPipeError | CannotRead):
            raise
        raise OSError(
            f"{error}\nEarlier checkpoints are kept. Make room, or make the run's folder writable, "
            "and the same command carries on."
        ) from None
    saved, variables = fit.chosen()
    test = plan.scorer.tally(variables, plan.dataset.splits["test"])
    speeds = [row["images_per_second"] for row in log.rows] if log else []
    result = {
        **test.measures("test"),
        "test_correct": test.correct,
        "test_count": test.count,
        **{"validation_accuracy": None} | saved.best.measures,
        "best_step": saved.step,
        "steps": plan.trainer.steps,
        "parameters": plan.trainer.parameters,
        "images_per_second": statistics.median(speeds) if speeds else None,
        "memory_gib": needed / 2**30,
        "devices": devices.describe(),
    }
    if folder:
        folder.write_result(result)
    return result
