"""Finding out whether a run fits, before anything is allocated."""

import math
from pathlib import Path

import jax
import psutil
from jaxtyping import PyTree

from capsjax import devices
from capsjax.data.dataset import Dataset, Split
from capsjax.errors import InputError
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.settings.keys import Settings
from capsjax.training.feed import Feed, Resident, Streamed
from capsjax.training.step import Trainer

_GIB = 2**30
_FOR_LATER_COMPILING = _GIB / 2
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_STEPS_AT_ONCE = 10  # It divides the usual intervals between rows and between checkpoints.
_MOST_NUMBERS_IN_A_SMALL_STEP, _FEWEST_STEPS_TO_JOIN = 2**21, 2000


class DoesNotFit(InputError):
    """`accumulation` is a value at which the run is likely to fit, if there is one."""

    def __init__(self, message: str, accumulation: int | None = None) -> None:
        super().__init__(message)
        self.accumulation = accumulation


def host_bytes() -> float:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    total = min(psutil.virtual_memory().total, math.inf if limit == "max" else int(limit))
    return 0.75 * total  # The rest is for the system, Python and the compiler.


def device_bytes(settings: Settings) -> float:
    stats = jax.local_devices()[0].memory_stats() or {}
    own = stats.get("bytes_limit", host_bytes() / jax.local_device_count())
    return settings.memory_gib * _GIB or own


def choose_feed(trainer: Trainer, split: Split) -> Feed:
    """Keeps data on the devices if it takes a small part of them, and there is one host."""
    stream, size = trainer.settings.data.stream, trainer.view.held_bytes(split)
    if stream is None or math.isinf(size):
        room = min(device_bytes(trainer.settings), host_bytes()) / (32 if forms.on_cpu() else 4)
        stream = devices.hosts() > 1 or size > room
    return Streamed(trainer, split) if stream else Resident(trainer, split, steps_at_once(trainer))


def steps_at_once(trainer: Trainer) -> int:
    """An accelerator ends a small step before the host can start the next.

    Several steps are a second program to compile, which a short run would not earn back. Large
    steps would gain nothing, and keep Ctrl-C waiting.
    """
    runs_a_body = isinstance(trainer.model, OnBackbone) and not trainer.model.takes_features
    numbers = trainer.settings.batch_size * math.prod(trainer.preprocessing.shape) / devices.count()
    is_small = numbers <= _MOST_NUMBERS_IN_A_SMALL_STEP and not runs_a_body
    pays = is_small and trainer.timetable.steps >= _FEWEST_STEPS_TO_JOIN and not forms.on_cpu()
    return _STEPS_AT_ONCE if pays else 1


def require_room(trainer: Trainer, feed: Feed) -> float:
    """The bytes that a step needs on each device, by the compiler's plan."""
    settings, state, limit = trainer.settings, trainer.state_shapes, device_bytes(trainer.settings)
    # The gradients, and their running sum.
    fixed = _bytes(state) + 2 * _bytes(state.variables["params"])
    if fixed > limit:
        raise DoesNotFit(
            f"The {trainer.parameters:,} weights need {fixed / _GIB:.3g} GiB to train, and a "
            f"device has {limit / _GIB:.3g} GiB. Try {trainer.view.smaller()}, or a narrower model."
        )
    whole, own = feed.shapes()
    each = settings.batch_size // devices.count()
    try:
        plan = feed.step.compiled(state, *whole, own=own).memory_analysis()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not devices.is_out_of_memory(error):  # A TPU's compiler refuses, and makes no plan.
            raise
        fitting = [n for n in _divisors(each) if n > settings.accumulation]
        raise _too_large(trainer, "more than the compiler can find", fitting) from None
    needed = plan.argument_size_in_bytes + plan.temp_size_in_bytes if plan else fixed
    if needed <= limit:
        return needed
    fixed += _bytes(whole)
    per_image = 1.25 * (needed - _bytes(state)) * settings.accumulation / each
    fitting = [n for n in _divisors(each) if fixed + per_image * each / n <= limit]
    raise _too_large(trainer, f"about {needed / _GIB:.3g} GiB", fitting)


def require_room_to_score(trainer: Trainer, dataset: Dataset) -> float:
    """The bytes that each device needs for the answers on one case. Under folds, any is scored."""
    view, limit = trainer.view, device_bytes(trainer.settings)
    needed = max(view.answer_bytes(x, trainer.task.classes) for x in dataset.splits.values())
    if needed > limit:
        raise DoesNotFit(
            f"Scoring the largest case needs {needed / _GIB:.3g} GiB, and a device has "
            f"{limit / _GIB:.3g} GiB. Try {view.smaller()}."
        )
    return needed


def in_all(step_bytes: float, scoring_bytes: float) -> float:
    """What a run is likely to take of each device."""
    if not forms.on_cpu():
        return step_bytes + scoring_bytes
    program = psutil.Process().memory_info().rss + _FOR_LATER_COMPILING
    second_step = min(step_bytes, 2 * _GIB)  # The allocator may keep all but huge buffers.
    return program + step_bytes + second_step + scoring_bytes


def _too_large(trainer: Trainer, needed: str, accumulations: list[int]) -> DoesNotFit:
    cure = f"--config.accumulation={accumulations[0]}" if accumulations else "--config.remat=true"
    return DoesNotFit(
        f"A step of {trainer.parameters:,} weights needs {needed}, and a device has "
        f"{device_bytes(trainer.settings) / _GIB:.3g} GiB. "
        f"Try {cure}, or {trainer.view.smaller()}.",
        accumulations[0] if accumulations else None,
    )


def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def _bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
