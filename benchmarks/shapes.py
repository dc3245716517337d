"""Routed layers drawn at random, so that a published mean is not of shapes that were tuned for."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from capsjax.bench.routing import Workload

# With fewer numbers in its votes a call is mostly overhead, and with more plain JAX takes seconds.
_FEWEST_NUMBERS, _MOST_NUMBERS = 2**19, 2**25


def drawn(seed: int, count: int) -> list[Workload]:
    """Dense and convolutional layers in turn."""
    random = np.random.default_rng(seed)
    kinds = itertools.cycle([_layers(random, dense=True), _layers(random, dense=False)])
    return [next(layers) for layers in itertools.islice(kinds, count)]


def _layers(random: np.random.Generator, dense: bool) -> Iterator[Workload]:
    between = functools.partial(_between, random)
    while True:
        grid = () if dense else (between(4, 32),) * 2
        children = between(64, 2048) if dense else between(4, 32)
        parents, batch = between(2, 100 if dense else 32), between(1, 128)
        child_dim, dim = between(4, 16), between(8, 32)
        if _FEWEST_NUMBERS <= math.prod((batch, *grid, children, parents, dim)) <= _MOST_NUMBERS:
            votes = "dense" if dense else "3d"
            yield Workload(grid, children, child_dim, parents, dim, batch, votes=votes)


def drawn_for_a_gpu(seed: int, count: int) -> Iterator[Workload]:
    """So many dense layers, and as many convolutional ones."""
    random = np.random.default_rng(seed)
    between = functools.partial(_between, random)

    def one_of(*numbers: int) -> int:
        return int(random.choice(numbers))

    for _ in range(count):
        children = between(128, 2048), one_of(4, 6, 8, 12, 16)
        parents = between(4, 100), one_of(8, 12, 16, 24, 32)
        yield Workload((), *children, *parents, one_of(64, 128, 256), votes="dense")
    for _ in range(count):
        children, parents = (between(4, 32), one_of(4, 8, 16)), (between(4, 16), one_of(8, 16, 32))
        yield Workload((between(4, 16),) * 2, *children, *parents, one_of(64, 128, 256))


def _between(random: np.random.Generator, least: int, most: int) -> int:
    """Uniform in its logarithm."""
    return round(math.exp(random.uniform(math.log(least), math.log(most))))
