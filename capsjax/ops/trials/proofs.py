"""A CPU's kernel is trusted once it has matched the array form, in a trial in another process.

Layers announce their kernels as they are traced. The first one that is lowered holds one trial
for them all, so that a model pays for one process, and its kernels compile side by side.
"""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence

import jax

from capsjax.errors import InputError
from capsjax.messages import log
from capsjax.ops.native import cache, compiler
from capsjax.ops.native.library import Library
from capsjax.ops.trials import apart
from capsjax.ops.trials.comparison import Comparison
from capsjax.ops.trials.contest import Contest, Program, outside_the_trace


@dataclasses.dataclass(frozen=True, eq=False)
class Claim:
    """That some kernels are right, and a small `comparison` that runs them all."""

    kernels: frozenset[Library]
    comparison: Callable[[], Comparison]


class Prover:
    """For the kernels of one compiler. After its first `trouble`, it trusts none.

    So a forward pass that does without kernels is never followed by a backward pass with them.
    """

    def __init__(self) -> None:
        self.trouble: str | None = None
        self._expected = weakref.WeakKeyDictionary[Claim, None]()  # A set that keeps its order.
        self._loaded: set[Library] = set()
        self._lock = threading.Lock()

    def expect(self, claim: Claim) -> None:
        self._expected[claim] = None

    def trusts(self, claim: Claim) -> bool:
        """If it does, the kernels are ready to run."""
        with self._lock:
            if not self.trouble and not claim.kernels <= self._loaded:
                try:
                    self._prepare(claim)
                except Exception as error:  # The array forms need no trial, so the work can go on.
                    self.trouble = str(error).strip().partition("\n")[0] or repr(error)
                    log.warning(f"The kernels are off, which is slower, since {self.trouble}.")
            return not self.trouble

    def _prepare(self, claim: Claim) -> None:
        if self._untried(claim.kernels):
            claims = sorted([claim, *self._expected], key=lambda x: -len(x.kernels))
            passed = outside_the_trace(functools.partial(trial, self._enough_of(claims)))
            self._load(passed)
            for kernel in passed:
                with contextlib.suppress(OSError):  # The cache may be read-only.
                    cache.keep(_mark_of(kernel), b"")
        if missed := self._untried(claim.kernels):
            raise InputError(f"their trial did not run the kernel {missed.pop().function}")
        self._load(claim.kernels)

    def _enough_of(self, claims: Sequence[Claim]) -> list[Claim]:
        """Those that add an untried kernel. They start compiling."""
        chosen, covered = [], set[Library]()
        for claim in claims:
            if new := self._untried(claim.kernels - covered):
                chosen.append(claim)
                covered |= new
                for kernel in new:
                    kernel.start()
        return chosen

    def _untried(self, kernels: frozenset[Library]) -> set[Library]:
        return {x for x in kernels - self._loaded if not cache.path_of(_mark_of(x)).exists()}

    def _load(self, kernels: Iterable[Library]) -> None:
        for kernel, building in [(x, x.start()) for x in kernels]:
            building.result().load()
            self._loaded.add(kernel)


def trial(claims: Sequence[Claim]) -> Sequence[Library]:
    """Gives the kernels that have passed, or raises an `InputError` that says what went wrong."""
    whole = Comparison.joined([make() for make in dict.fromkeys(x.comparison for x in claims)])
    fast, plain = (Program.of(way, whole.arguments, on_a_cpu=True) for way in whole[:2])
    built = fast._replace(kernels=[x.start().result() for x in fast.kernels])
    verdict = apart.hold(Contest(jax.tree.leaves(whole.arguments), {}, (built, plain)), "cpu")
    if verdict.trouble:
        raise InputError(verdict.trouble)
    return fast.kernels


def prover() -> Prover:
    return _prover(compiler.compiler())


def why_unusable() -> str | None:
    """Why no kernel can run on this CPU, if none can."""
    return compiler.why_unusable() or prover().trouble


@functools.cache
def _prover(_: compiler.Compiler) -> Prover:
    return Prover()


def _mark_of(kernel: Library) -> str:
    return f"{kernel.name}.passed"
