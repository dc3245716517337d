"""The speed of training: bare steps, the whole loop, and the time to the first steps."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

import capsjax
from capsjax import devices
from capsjax.bench.timing import Job, job_of, time_interleaved
from capsjax.messages import only_warnings
from capsjax.ops.timing import seconds_of
from capsjax.runs.folder import RunFolder
from capsjax.runs.history import Row
from capsjax.runs.state import State
from capsjax.settings.parsing import parse
from capsjax.training.logs import MetricsLog
from capsjax.training.loop import Loop
from capsjax.training.plan import Plan, make_plan
from capsjax.training.preparation import Preparer

_CLASSES = 10


def on_noise(config: ConfigDict, examples: int) -> Plan:
    """A run on random images: of MNIST's shape if the config is for that, else of CIFAR-10's."""
    settings = parse(config)
    random, arrays = np.random.default_rng(0), {}
    shape = (28, 28, 1) if config.data.source == "mnist" else (32, 32, 3)
    held_out = max(round(config.data.validation_fraction * examples), 1)
    for split, count in {"train": examples, "val": held_out, "test": 1}.items():
        arrays[f"x_{split}"] = images = random.integers(0, 256, (count, *shape), np.uint8)
        masks = "structures" in settings.model.model_class.tasks
        arrays[f"y_{split}"] = images[..., 0] > 127 if masks else np.arange(count) % _CLASSES
    return make_plan(settings, Preparer(arrays))


@dataclasses.dataclass(frozen=True)
class Step:
    """The update alone, on one fixed batch."""

    plan: Plan
    state: State
    images: Float[np.ndarray, "batch height width channels"]
    labels: np.ndarray

    @classmethod
    def of(cls, config: ConfigDict, examples: int = 1000) -> Self:
        plan = on_noise(config, examples)
        train, first = plan.dataset.splits["train"], slice(plan.settings.batch_size)
        return cls(
            plan, plan.first_state(), train.images[first] / np.float32(255), train.labels[first]
        )

    def job(self) -> Job:
        def update(state: State, images: Array, labels: Array) -> tuple[State, Array]:
            state, metrics = self.plan.trainer.update(
                state, devices.share(images), devices.share(labels)
            )
            return state, metrics.loss

        step, started = devices.OnAll(update, donate_first=True), time.perf_counter()
        arguments = self.state, self.images, self.labels
        compiled = step.compiled(*arguments)
        return job_of(step, compiled, time.perf_counter() - started, *arguments, carry=True)


def steps(configs: Mapping[str, ConfigDict], routing: str, seconds: float) -> Iterator[Row]:
    with capsjax.use_forms(routing=routing):
        made = {name: Step.of(config) for name, config in configs.items()}
        jobs = {name: step.job() for name, step in made.items()}
    for name, taken in time_interleaved(jobs, seconds).items():
        yield {
            "config": name,
            "routing": routing,
            "ms": taken * 1e3,
            "images_per_second": len(made[name].images) / taken,
            "compile_s": jobs[name].compile_seconds,
        }


def loop(config: ConfigDict, steps_per_epoch: int) -> Iterator[Row]:
    """A second epoch, with augmentation, logs, validation and checkpoint, against bare steps."""
    config.update(steps=2 * steps_per_epoch, checkpoint_every_steps=steps_per_epoch)
    step = Step.of(config, steps_per_epoch * config.batch_size)
    bare = step.job()
    bare.run()
    bare_seconds: list[float] = []
    saved_at = []

    class Log(MetricsLog):
        def write(self, row: Row) -> None:
            """Takes turns with the loop, so that both meet the same noise."""
            super().write(row)
            if row["step"] > steps_per_epoch:
                bare_seconds.extend(seconds_of(bare.run) for _ in range(config.log_every_steps))

    class TimedLoop(Loop):
        def _save(self) -> None:
            super()._save()
            saved_at.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as name, only_warnings():
        folder = RunFolder(Path(name))
        with contextlib.closing(Log(folder.metrics, 0)) as log:
            TimedLoop(step.plan, folder).run(log)
    per_step = (saved_at[1] - saved_at[0] - sum(bare_seconds)) / steps_per_epoch
    per_bare_step = sum(bare_seconds) / len(bare_seconds)
    yield {
        "loop_ms": per_step * 1e3,
        "bare_step_ms": per_bare_step * 1e3,
        "overhead_percent": 100 * (per_step / per_bare_step - 1),
    }


def start(config: str, data: str) -> Iterator[Row]:
    """Seconds from the command to the end of its fifth step: with an empty cache, and again."""
    command = [sys.executable, "-m", "capsjax", "train", f"--config={config}", f"--data={data}"]
    command += ["--config.log_every_steps=1"]
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"CAPSJAX_CACHE": str(Path(home, "cache"))}
        for attempt in ("first", "second"):
            folder, started = RunFolder(Path(home, attempt)), time.perf_counter()
            whole = [*command, f"--workdir={folder.path}"]
            with subprocess.Popen(whole, env=environment, stdout=subprocess.DEVNULL) as process:
                while not (folder.metrics.exists() and folder.metrics.read_text().count("\n") >= 5):
                    if process.poll() is not None:
                        raise capsjax.TrainingError("The command ended before its fifth step.")
                    time.sleep(0.05)
                seconds = time.perf_counter() - started
                process.kill()
            yield {"config": config, "start": attempt, "seconds": seconds}
