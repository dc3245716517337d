"""A contest between forms: their values are compared, and then their times."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.export
import numpy as np
from jaxtyping import ArrayLike, PyTree

from capsjax import devices
from capsjax.ops.cuda import launches
from capsjax.ops.cuda.kernel import Kernel
from capsjax.ops.native.calls import only_shapes
from capsjax.ops.timing import in_turns

TOLERANCE = 1e-3
_SECONDS_OF_TIMING = 0.5
_CALLS_IN_A_ROW = 4  # So that the device's time counts, and not the wait for one result.


class Verdict(NamedTuple):
    """How a contest ended.

    Attributes:
        seconds: of each form that has run and is right.
        trouble: why the kernels are not among those, if they were tried.
        lasts: whether another try would end alike. A lack of memory may pass.
    """

    seconds: Mapping[str, float] = {}
    trouble: str = ""
    lasts: bool = True

    @classmethod
    def of_an_error(cls, error: Exception, lasts: bool) -> "Verdict":
        cause = str(error).strip().partition("\n")[0][:200]
        return cls(trouble=f"their trial failed ({cause})", lasts=lasts)

    @property
    def ranking(self) -> list[str]:
        """The fastest first."""
        return sorted(self.seconds, key=self.seconds.__getitem__)


class Program(NamedTuple):
    """A function as StableHLO, which another process can run without the Python behind it."""

    code: bytes
    kernels: Sequence[Kernel]

    @classmethod
    def of(cls, function: Callable[..., Sequence[ArrayLike]], arguments: PyTree) -> "Program":
        """It takes the leaves of the arguments."""
        leaves, tree = jax.tree.flatten(arguments)
        flat = jax.jit(lambda *leaves: list(function(*jax.tree.unflatten(tree, leaves))))
        allowed = [jax.export.DisabledSafetyCheck.custom_call(launches.TARGET)]
        with only_shapes(True):
            exported = jax.export.export(flat, disabled_checks=allowed)(*leaves)
        return cls(bytes(exported.serialize()), launches.kernels_in(exported.mlir_module()))

    def loaded(self) -> Callable[..., list[jax.Array]]:
        for kernel in self.kernels:
            launches.load(kernel)
        return jax.jit(jax.export.deserialize(bytearray(self.code)).call)


class Contest(NamedTuple):
    """All that it takes to try some forms.

    Attributes:
        timed: a program for each form.
        checked: two that must agree, if there are kernels: theirs, and a plain one.
    """

    arguments: Sequence[np.ndarray]
    timed: Mapping[str, Program]
    checked: tuple[Program, Program] | None = None

    def hold(self) -> Verdict:
        arguments = jax.device_put(list(self.arguments))
        if self.checked:
            error = relative_error(*(x.loaded()(*arguments) for x in self.checked))
            if not error <= TOLERANCE:
                return Verdict(trouble=f"they differ from the array form by {error:.1e}")
        runs = {
            form: functools.partial(_in_a_row, program.loaded(), arguments)
            for form, program in self.timed.items()
        }
        fitting = {form: run for form, run in runs.items() if _fits(run)}
        times = in_turns(fitting, _SECONDS_OF_TIMING) if fitting else {}
        seconds = {form: taken / _CALLS_IN_A_ROW for form, taken in times.items()}
        return Verdict(seconds, lasts=len(fitting) == len(runs))


def relative_error(actual: Sequence[ArrayLike], expected: Sequence[ArrayLike]) -> float:
    """The largest error of any array, as a share of its norm. NaN if any is."""
    pairs = (np.array(pair, np.float64) for pair in zip(actual, expected, strict=True))
    return float(np.max([np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in pairs]))


def _in_a_row(function: Callable[..., Any], arguments: Sequence[jax.Array]) -> None:
    for _ in range(_CALLS_IN_A_ROW):
        results = function(*arguments)
    jax.block_until_ready(results)


def _fits(run: Callable[[], None]) -> bool:
    try:
        run()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not devices.is_out_of_memory(error):
            raise
        return False
    return True
