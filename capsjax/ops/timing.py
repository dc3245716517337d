"""Timing rivals fairly."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

_FEWEST_ROUNDS = 3


def seconds_of(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def in_turns(
    runs: Mapping[str, Callable[[], Any]], seconds: float, pause: float = 0
) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that all meet the same noise.

    A `pause` before each turn lets the threads of another library stop spinning.
    """

    def turn(run: Callable[[], Any]) -> float:
        time.sleep(pause)
        return seconds_of(run)

    for run in runs.values():
        run()
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append(list(map(turn, runs.values())))
    return dict(zip(runs, map(statistics.median, zip(*rounds, strict=True)), strict=True))
