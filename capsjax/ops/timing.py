"""Timing rivals fairly."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key")

_FEWEST_ROUNDS = 3


def seconds_of(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def in_turns(
    runs: Mapping[str, Callable[[], Any]], seconds: float, pause: float = 0
) -> dict[str, float]:
    """Each one's median seconds, over a few rounds."""
    times = rounds_of(runs, seconds, _FEWEST_ROUNDS, pause)
    return {name: statistics.median(x) for name, x in times.items()}


def rounds_of(
    runs: Mapping[Key, Callable[[], Any]], seconds: float, fewest: int, pause: float = 0
) -> dict[Key, list[float]]:
    """Each one's seconds in each round. They take turns, so that all meet the same noise.

    The order varies, since a run feels what the one before has done to the caches and the heap. A
    `pause` before each turn lets the threads of another library stop spinning.
    """
    for run in runs.values():
        run()
    times: dict[Key, list[float]] = {name: [] for name in runs}
    order, deadline = random.Random(0), time.perf_counter() + seconds
    for finished in itertools.count():
        if finished >= fewest and time.perf_counter() >= deadline:
            break
        for name in order.sample(list(runs), len(runs)):
            time.sleep(pause)
            times[name].append(seconds_of(runs[name]))
    return times
