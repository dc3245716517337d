"""The routing benchmark: every rule, kind of votes, pass count and size."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from capsjax.bench.plain import PlainConvCaps, PlainDenseCaps
from capsjax.bench.timing import Job, compile_job
from capsjax.errors import InputError, require_count
from capsjax.layers.routed import ConvCaps, DenseCaps
from capsjax.ops import forms
from capsjax.ops.native.substitution import PRIMITIVE_NAME
from capsjax.ops.timing import rounds_of
from capsjax.routing.registry import get_rule

# The class capsules of DeepCaps and of CapsNet, and the routed layer of the paper's modified model.
USUAL_SIZES = ("640x8-10x32", "1152x8-10x16", "4x4x32x8-8x32")
# Like the layers of matrix capsules and of SegCaps.
OTHER_SIZES = ("windowed:4x4x8x16-8x16", "transposed:4x4x4x16-4x16")
_DIRECTIONS = ("forward", "both")
_FEWEST_ROUNDS = 9
_SWEEP_FACTORS = (3, 10)
_WINDOW_OFFSETS = 9
_MOST_VALUES = 2**29


@dataclasses.dataclass(frozen=True)
class Workload:
    """One routed layer. It is convolutional if it has a `grid` of positions."""

    grid: tuple[int, ...]
    children: int
    child_dim: int
    parents: int
    dim: int
    batch: int = 64
    rule: str = "dynamic"
    passes: int = 3
    votes: str = "3d"

    @classmethod
    def parse(cls, size: str, **options: Any) -> Self:
        pattern = r"(?:(?:(windowed|transposed):)?\d+x\d+x)?\d+x\d+-\d+x\d+"
        if not (found := re.fullmatch(pattern, size.lower().replace("×", "x"))):
            raise InputError(
                f"Cannot read the size {size!r}. Write CHILDRENxDIM-PARENTSxDIM, as in "
                "640x8-10x32, with HEIGHTxWIDTHx in front for a convolutional layer, and "
                "windowed: or transposed: before that for those votes."
            )
        *grid, children, child_dim, parents, dim = map(int, re.findall(r"\d+", size))
        if get_rule(options.get("rule", "dynamic")).needs_rotations:
            child_dim = dim = 2
        votes = (found[1] or "3d") if grid else "dense"
        return cls(tuple(grid), children, child_dim, parents, dim, votes=votes, **options)

    def __post_init__(self) -> None:
        get_rule(self.rule)
        sizes = (*self.grid, self.children, self.child_dim, self.parents, self.dim)
        require_count(size=min(sizes), batch=self.batch, passes=self.passes)
        rows = self.batch * math.prod(self.grid)
        shared = self.votes in ("3d", "transposed")
        transforms = (
            self.parents * (_WINDOW_OFFSETS if self.grid else 1) * (1 if shared else self.children)
        )
        values = rows * (self.children * self.child_dim + self.parents * self.dim)
        if values + transforms * self.child_dim * self.dim > _MOST_VALUES:
            raise InputError(
                f"{self.size} at batch {self.batch} has over {_MOST_VALUES:,} weights, inputs and "
                "outputs, which is the limit. Choose a smaller size, or --no-sweeps."
            )

    @property
    def size(self) -> str:
        children = "x".join(map(str, (*self.grid, self.children, self.child_dim)))
        return f"{children}-{self.parents}x{self.dim}"

    def forms(self, dtype: DTypeLike) -> tuple[str, ...]:
        """Those that can run here. As arrays, windowed and transposed votes are always stored."""
        arrays = forms.ARRAY_FORMS if self.votes in ("dense", "3d") else ("stored",)
        try:
            with forms.use_forms(routing="fused"):
                self._calls_a_kernel(dtype)
        except InputError:
            return arrays
        return ("fused", *arrays)

    def form(self, dtype: DTypeLike) -> str:
        """The one that a layer would take now."""
        if self._calls_a_kernel(dtype):
            return "fused"
        if self.votes == "dense":
            return forms.dense_routing_form(self.child_dim, self.dim)
        return forms.conv_routing_form(self.children) if self.votes == "3d" else "stored"

    def _calls_a_kernel(self, dtype: DTypeLike) -> bool:
        with forms.with_plain_convolutions():
            traced = jax.make_jaxpr(self.layer(dtype).apply)(*self.shapes())
        return PRIMITIVE_NAME in str(traced)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.batch, *self.grid, self.children, self.child_dim)

    def layer(self, dtype: DTypeLike | None = None, plain: bool = False) -> nn.Module:
        options: dict[str, Any] = {"init_scale": 0.3, "dtype": dtype}
        if self.grid:
            options |= {"votes": self.votes, "stride": 2 if self.votes == "transposed" else 1}
        conv, dense = (PlainConvCaps, PlainDenseCaps) if plain else (ConvCaps, DenseCaps)
        kind = conv if self.grid else dense
        return kind(self.parents, self.dim, self.rule, self.passes, **options)

    def arguments(self) -> tuple[PyTree, Float[np.ndarray, "batch *children child_dim"]]:
        """Seeded weights and children."""
        children = np.random.default_rng(0).standard_normal(self._shape, np.float32)
        children *= (2 * self.child_dim) ** -0.5
        return jax.jit(self.layer().init)(jax.random.key(0), children[:1]), children

    def shapes(self) -> tuple[PyTree, jax.ShapeDtypeStruct]:
        """Those of the `arguments`."""
        children = jax.ShapeDtypeStruct(self._shape, np.float32)
        with forms.with_routing("stored"):  # It suits every layer.
            return jax.eval_shape(self.layer().init, jax.random.key(0), children), children

    def work(self, backward: bool, dtype: DTypeLike | None = None) -> Callable[..., Any]:
        """A function of the `arguments`."""

        def total_length(variables: PyTree, children: Array) -> Array:
            return self.layer(dtype).apply(variables, children).activations.sum()  # type: ignore[union-attr]

        return jax.value_and_grad(total_length, (0, 1)) if backward else total_length

    def job(self, backward: bool, dtype: DTypeLike | None = None) -> Job:
        return compile_job(self.work(backward, dtype), *self.arguments())

    def least_operations(self, backward: bool) -> int:
        """The products of dynamic routing at this size, in the exact form that needs the least."""
        further = 2 * (self.passes - 1)
        taps = self.child_dim * (_WINDOW_OFFSETS if self.grid else 1)
        votes = {"windowed": _WINDOW_OFFSETS, "transposed": 4}.get(self.votes, 1)
        per_parent = self.children * self.dim * (taps + votes * further)
        if self.votes == "3d":
            per_parent = min(per_parent, taps * (self.dim + further * (self.children + self.dim)))
        return (
            (6 if backward else 2) * self.batch * math.prod(self.grid) * self.parents * per_parent
        )


def plan(
    rules: Sequence[str], sizes: Sequence[str], passes: Sequence[int], batch: int, sweeps: bool
) -> list[tuple[str, Workload]]:
    """Each workload with its sweep, or "grid". Sweeps grow the first size of each kind of votes."""
    grid = [
        Workload.parse(size, batch=batch, rule=rule, passes=count)
        for size in sizes
        for rule in rules
        for count in (sorted(passes, reverse=True) if get_rule(rule).iterates else [1])
    ]
    grid = [
        x for x in grid if x.votes in ("dense", "windowed") or not get_rule(x.rule).needs_rotations
    ]
    workloads = [("grid", workload) for workload in grid]
    firsts = {workload.votes: workload for workload in reversed(grid)} if sweeps else {}
    for workload in firsts.values():
        for axis in ("children", "parents", "batch"):
            for factor in _SWEEP_FACTORS:
                grown = {axis: factor * getattr(workload, axis)}
                workloads.append((axis, dataclasses.replace(workload, **grown)))
    return workloads


def rivals(cases: Sequence[tuple[str, Workload]]) -> list[tuple[str, list[Workload]]]:
    """The workloads that differ only in their rule or its passes, with their sweep."""
    groups: dict[tuple[str, Workload], list[Workload]] = {}
    for sweep, case in cases:
        layer = dataclasses.replace(case, rule="dynamic", passes=1)
        groups.setdefault((sweep, layer), []).append(case)
    return [(sweep, list(dict.fromkeys(group))) for (sweep, _), group in groups.items()]


def measure(
    sweep: str,
    workloads: Sequence[Workload],
    dtype: DTypeLike,
    matrix_gflops: float,
    seconds: float,
    all_forms: bool = False,
) -> Iterator[dict[str, Any]]:
    """For each, a row for the forward pass and one for both passes. All take turns.

    `all_forms` adds the time of each form. A spread is from the first quartile to the third.
    """
    chosen = {workload: workload.form(dtype) for workload in workloads}
    timed = {x: x.forms(dtype) if all_forms else [chosen[x]] for x in workloads}
    jobs = {}
    for workload, direction in itertools.product(workloads, _DIRECTIONS):
        for form in timed[workload]:
            with forms.use_forms(routing=form):
                jobs[workload, direction, form] = workload.job(direction == "both", dtype)
    runs = {key: job.run for key, job in jobs.items()}
    taken = rounds_of(runs, seconds * len(workloads), _FEWEST_ROUNDS)
    rounds = {key: 1e3 * np.array(x) for key, x in taken.items()}
    ms = {key: float(np.quantile(x, 0.5)) for key, x in rounds.items()}
    if not forms.on_cpu():  # As a trial would choose.
        chosen = {x: min((ms[x, "both", form], form) for form in timed[x])[1] for x in workloads}
    for workload, direction in itertools.product(workloads, _DIRECTIONS):
        key = workload, direction, chosen[workload]
        first = rounds[workloads[0], direction, chosen[workloads[0]]]
        of_forms = {f"{x}_ms": ms.get((workload, direction, x)) for x in forms.ROUTING_FORMS}
        megaflop, job = workload.least_operations(direction == "both") / 1e6, jobs[key]
        yield {
            "sweep": sweep,
            "votes": workload.votes,
            "size": workload.size,
            "batch": workload.batch,
            "rule": workload.rule,
            "passes": workload.passes,
            "direction": direction,
            "form": chosen[workload],
            **_with_its_spread("ms", rounds[key]),
            **_with_its_spread("ratio", np.divide(rounds[key], first)),
            "rounds": len(first),
            **(of_forms if all_forms else {}),
            "compile_s": job.compile_seconds,
            "peak_mib": job.peak_bytes and job.peak_bytes / 2**20,
            "matrix_percent": 100 * megaflop / ms[key] / matrix_gflops,
        }


def _with_its_spread(name: str, values: np.ndarray) -> dict[str, float]:
    quartiles = np.quantile(values, (0.5, 0.25, 0.75)).tolist()
    return dict(zip((name, f"{name}_low", f"{name}_high"), quartiles, strict=True))
