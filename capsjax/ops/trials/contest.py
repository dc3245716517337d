"""A contest between forms: their values are compared, and then their times."""

import concurrent.futures
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.export
import numpy as np
from jaxtyping import ArrayLike, PyTree

from capsjax import devices
from capsjax.ops.cuda import launches
from capsjax.ops.native.calls import kernels_in, only_shapes
from capsjax.ops.native.library import Built
from capsjax.ops.timing import in_turns

T = TypeVar("T")

TOLERANCE = 1e-3
_NUDGE = 1e-5  # About a hundred times what one operation rounds away.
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
    """A function as StableHLO, which another process can run without the Python behind it.

    Its kernels are a GPU's, or else a CPU's, which must be `Built` before it is handed on.
    """

    code: bytes
    kernels: Sequence[Any]

    @classmethod
    def of(
        cls, function: Callable[..., Sequence[ArrayLike]], arguments: PyTree, on_a_cpu: bool = False
    ) -> "Program":
        """It takes the leaves of the arguments."""
        leaves, tree = jax.tree.flatten(arguments)
        flat = jax.jit(lambda *leaves: list(function(*jax.tree.unflatten(tree, leaves))))
        with only_shapes(True):
            libraries = list(dict.fromkeys(kernels_in(flat.trace(*leaves).jaxpr)))
            targets = [launches.TARGET, *(x.name for x in libraries)]
            allowed = list(map(jax.export.DisabledSafetyCheck.custom_call, targets))
            platforms = ["cpu"] if on_a_cpu else None
            exported = jax.export.export(flat, platforms=platforms, disabled_checks=allowed)(
                *leaves
            )
        kernels = libraries if on_a_cpu else launches.kernels_in(exported.mlir_module())
        return cls(bytes(exported.serialize()), kernels)

    def loaded(self) -> Callable[..., list[jax.Array]]:
        for kernel in self.kernels:
            (Built.load if isinstance(kernel, Built) else launches.load)(kernel)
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
        if self.checked and (error := _fault(self.checked, arguments)):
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


def _fault(checked: tuple[Program, Program], arguments: Sequence[jax.Array]) -> float:
    """The largest error that rounding does not explain, or 0.

    Many passes of a sharp rule magnify rounding. They then magnify a nudge to the inputs too.
    """
    fast, plain = (program.loaded() for program in checked)
    actual, expected = fast(*arguments), plain(*arguments)
    if relative_error(actual, expected) <= TOLERANCE:
        return 0
    random = np.random.default_rng(0)
    nudged = plain(*(x * np.float32(random.normal(1, _NUDGE, x.shape)) for x in arguments))
    for ours, theirs, moved in zip(actual, expected, nudged, strict=True):
        error = relative_error([ours], [theirs])
        # A nudge that gives NaN explains nothing.
        if not error <= TOLERANCE + np.nan_to_num(relative_error([moved], [theirs]), posinf=0):
            return error
    return 0


def outside_the_trace(function: Callable[[], T]) -> T:
    """JAX keeps what it is tracing apart for each thread."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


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
