"""Two ways to the same arrays, and inputs on which to compare them."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

Way = Callable[..., Sequence[Array]]


class Comparison(NamedTuple):
    fast: Way
    plain: Way
    arguments: Sequence[PyTree]

    @classmethod
    def on_noise(
        cls, fast: Way, plain: Way, shapes: Sequence[Sequence[int]], with_gradients: bool
    ) -> "Comparison":
        random = np.random.default_rng(0)
        if with_gradients:
            fast, plain = (functools.partial(_with_gradients, way) for way in (fast, plain))
        return cls(fast, plain, [random.standard_normal(x, np.float32) for x in shapes])

    @classmethod
    def joined(cls, parts: Sequence["Comparison"]) -> "Comparison":
        def all_of(ways: Sequence[Way]) -> Way:
            return lambda *each: [y for way, x in zip(ways, each, strict=True) for y in way(*x)]

        fast, plain, arguments = zip(*parts, strict=True)
        return cls(all_of(fast), all_of(plain), arguments)


def projection(x: Array) -> Array:
    """A fixed weighted sum, whose gradient depends on every entry in another way."""
    scattered = jnp.cos(jnp.square(jnp.arange(x.size) % 1009).astype(jnp.float32))
    return (x.ravel() * scattered).sum()


def _with_gradients(way: Way, *arguments: Array) -> list[Array]:
    def projected(arguments: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        results = way(*arguments)
        return sum(map(projection, results), jnp.zeros(())), results

    gradients, results = jax.grad(projected, has_aux=True)(arguments)
    return [*results, *gradients]
