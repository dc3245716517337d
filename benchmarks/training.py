"""The speed of training: bare steps, the whole loop, and the time to the first step."""

import contextlib
import dataclasses
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

import capsjax
from capsjax.bench.timing import Job, compile_job, seconds_of, time_interleaved
from capsjax.data.dataset import Dataset, Split
from capsjax.data.images import Preprocessing
from capsjax.training import devices
from capsjax.training.checkpoints import Checkpoints
from capsjax.training.evaluation import Scorer
from capsjax.training.fit import Fit
from capsjax.training.metrics import MetricsLog, Row
from capsjax.training.run_folder import RunFolder
from capsjax.training.step import State, Trainer

_CLASSES, _CIFAR_IMAGES = 10, 50_000


def noise(count: int) -> Split:
    """Images of CIFAR-10's shape."""
    images = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8)
    return Split(images, np.arange(count, dtype=np.int32) % _CLASSES)


@dataclasses.dataclass(frozen=True)
class Step:
    """The update alone, on one fixed batch."""

    trainer: Trainer
    state: State
    images: Float[np.ndarray, "batch height width channels"]
    labels: Int[np.ndarray, " batch"]

    @classmethod
    def of(cls, config: ConfigDict, examples: int = _CIFAR_IMAGES) -> Self:
        images, labels = noise(config.batch_size)
        preprocessing = Preprocessing.fit(images, config.data.standardize)
        trainer = Trainer(config, preprocessing, _CLASSES, examples)
        return cls(
            trainer, devices.on_all(trainer.initial_state)(), images / np.float32(255), labels
        )

    def job(self) -> Job:
        def update(state: State, images: Array, labels: Array) -> tuple[State, Array]:
            state, metrics = self.trainer.update(
                state, devices.share(images), devices.share(labels)
            )
            return state, metrics.loss

        return compile_job(devices.on_all(update), self.state, self.images, self.labels, carry=True)


def steps(configs: Mapping[str, ConfigDict], routing: str, seconds: float) -> Iterator[Row]:
    with capsjax.use_forms(routing=routing):
        jobs = {name: Step.of(config).job() for name, config in configs.items()}
    for name, taken in time_interleaved(jobs, seconds).items():
        yield {
            "config": name,
            "routing": routing,
            "ms": taken * 1e3,
            "images_per_second": configs[name].batch_size / taken,
            "compile_s": jobs[name].compile_seconds,
        }


def loop(config: ConfigDict, steps_per_epoch: int) -> Iterator[Row]:
    """A second epoch, with augmentation, logs, validation and checkpoint, against bare steps."""
    examples, config.steps = steps_per_epoch * config.batch_size, 2 * steps_per_epoch
    validation = noise(round(config.data.validation_fraction * examples))
    dataset = Dataset({"train": noise(examples), "validation": validation}, (), "noise")
    step = Step.of(config, examples)
    trainer, bare = step.trainer, step.job()
    bare.run()
    bare_seconds: list[float] = []
    started = []

    class Log(MetricsLog):
        def write(self, row: Row) -> None:
            """Takes turns with the loop, so that both meet the same noise."""
            super().write(row)
            if row["step"] > steps_per_epoch:
                bare_seconds.extend(seconds_of(bare.run) for _ in range(config.log_every_steps))

    class TimedCheckpoints(Checkpoints):
        def save(self, *arguments: Any) -> None:
            super().save(*arguments)
            started.append(time.perf_counter())

    config.checkpoint_every_steps = steps_per_epoch
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        folder = RunFolder(Path(name))
        scorer = Scorer(trainer.model, trainer.preprocessing, config.batch_size)
        with contextlib.closing(Log(folder, 0)) as log:
            Fit(trainer, dataset, scorer, TimedCheckpoints(folder.checkpoints)).run(log)
    per_step = (started[1] - started[0] - sum(bare_seconds)) / steps_per_epoch
    per_bare_step = sum(bare_seconds) / len(bare_seconds)
    yield {
        "loop_ms": per_step * 1e3,
        "bare_step_ms": per_bare_step * 1e3,
        "overhead_percent": 100 * (per_step / per_bare_step - 1),
    }


def start(config: str, data: str) -> Iterator[Row]:
    """Seconds from the command to the end of its first step, in two new work folders."""
    command = [sys.executable, "-m", "capsjax", "train", f"--config={config}", f"--data={data}"]
    command += ["--config.log_every_steps=1"]
    for attempt in ("first", "second"):
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            flags = [f"--workdir={folder}"]
            with subprocess.Popen(command + flags, stdout=subprocess.PIPE, text=True) as process:
                stepped = any(line.startswith("step 1/") for line in process.stdout or ())
                seconds = time.perf_counter() - started
                process.kill()
        if not stepped:
            raise capsjax.TrainingError("The command ended before its first step.")
        yield {"config": config, "start": attempt, "seconds": seconds}
