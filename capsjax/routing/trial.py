"""The forms of one routed layer as a contest, on seeded inputs of the layer's own shapes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from capsjax.ops import forms
from capsjax.ops.native.compiler import compiler
from capsjax.ops.trials.comparison import Comparison, projection
from capsjax.ops.trials.contest import Contest, Program
from capsjax.routing.capsules import Capsules, Children
from capsjax.routing.layer import Operands, Routing

Way = Callable[..., Capsules]

_MOST_NUMBERS = 2**28
_FEW_MAPS, _SHORTEST_SIDE = 3, 5
_SMALL_TILE = 2**22  # The plain form must fit in what memory a run has left.


@dataclasses.dataclass(frozen=True)
class Trial:
    """The `operands` are as `shapes_of` gives them."""

    routing: Routing
    operands: Operands
    has_kernels: bool

    @property
    def name(self) -> str:
        """It differs between any two layers that might get unlike verdicts on one device."""
        routing, (children, kernel, *_) = self.routing, self.operands
        precision = jax.config.jax_default_matmul_precision or "default"  # type: ignore[attr-defined]
        return (
            f"{routing.voting.forms.name}: {kernel.dtype} poses {children.poses.shape} of "
            f"{routing.pose_rows} rows by {kernel.shape}, at {precision} precision, in tiles of "
            f"{forms.tile_size()}; {routing.iterations} passes of {routing.rule}, "
            f"{routing.competition}{'' if children.mask is None else ', masked'}"
        )

    def contest(self) -> Contest:
        """Values are compared in float32, and times in the layer's own type."""
        if self.operands[0].poses.size + self.operands[1].size > _MOST_NUMBERS:
            raise MemoryError("the layer is too large to hold twice")
        arguments, dtype = self._arguments(), self.operands[0].poses.dtype

        def program(way: Way) -> Program:
            return Program.of(functools.partial(self._with_gradients, way, dtype, 2), arguments)

        timed, checked = {}, None
        for form in self.routing.voting.forms.array_forms:
            with forms.with_routing(form):
                timed[form] = program(self.routing.by_arrays)
        if self.has_kernels:
            timed["fused"] = program(self.routing.by_kernels)
            fused, plain = self._compared(with_gradients=True)
            checked = Program.of(fused, arguments), Program.of(plain, arguments)
        return Contest(jax.tree.leaves(arguments), timed, checked)

    def comparison(self, with_gradients: bool) -> Comparison:
        """For a CPU, on the least input that takes the same kernels as the real one."""
        (children, *rest), fan = self.operands, self.routing.voting.fan
        batch, *sides, types = children.activations.shape
        if fan.children == math.prod(sides) * types:  # A dense layer's kernels depend on its batch.
            least = min(batch, compiler().lanes), *sides
        else:
            holds_a_window = max(fan.summed, fan.children // types, _SHORTEST_SIDE)
            least = min(batch, _FEW_MAPS), *(min(side, holds_a_window) for side in sides)
        few = jax.tree.map(lambda x: x.update(shape=(*least, *x.shape[len(least) :])), children)
        small = dataclasses.replace(self, operands=(few, *rest))  # type: ignore[arg-type]
        return Comparison(*small._compared(with_gradients), small._arguments())

    def _compared(self, with_gradients: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """By kernels and by arrays, in float32."""
        run = self._with_gradients if with_gradients else self._results
        with jax.default_matmul_precision("highest"):
            fused = forms.as_now(functools.partial(run, self.routing.by_kernels, jnp.float32, 3))
            with forms.with_routing("stored", _SMALL_TILE):
                plain = forms.as_now(functools.partial(run, self.routing.by_arrays, jnp.float32, 3))
        return fused, plain

    def _arguments(self) -> tuple[PyTree, ...]:
        """Votes come out near length 1, so that couplings are neither equal nor all or nothing."""
        (poses, activations, mask), kernel, bias, options = self.operands
        random, voting = np.random.default_rng(0), self.routing.voting
        entries = kernel.shape[voting.kernel.axes.index("e")] // self.routing.pose_rows

        def normal(like: Any, variance: float) -> Any:
            return np.asarray(random.normal(0, variance**0.5, like.shape), np.float32)

        children = Children(
            normal(poses, 1 / poses.shape[-1]),
            abs(normal(activations, 0.25)),
            None if mask is None else np.ones(mask.shape, np.float32),  # type: ignore[arg-type]
        )
        learned = {
            name: x
            for name, x in {"bias": bias, **options}.items()
            if isinstance(x, jax.ShapeDtypeStruct)
        }
        others = {name: 0.5 + normal(x, 0.01) for name, x in learned.items()}
        return children, normal(kernel, 1 / (voting.fan.summed * entries)), others

    def _results(self, way: Way, dtype: DTypeLike, results: int, *arguments: PyTree) -> list[Any]:
        """The first few."""
        children, kernel, learned = arguments
        options = {"bias": self.operands[2], **self.operands[3], **learned}
        # A mask stays as it is when the other inputs are nudged.
        mask = None if children.mask is None else jnp.ones(children.mask.shape, jnp.float32)
        children = Children(children.poses.astype(dtype), children.activations, mask)
        kernel = self._as_a_layer_has_it(kernel).astype(dtype)
        return list(way(children, kernel, options.pop("bias"), options)[:results])

    def _as_a_layer_has_it(self, kernel: Array) -> Array:
        """The transform of a matrix pose repeats one block, and the kernels read only the first."""
        if (rows := self.routing.pose_rows) == 1:
            return kernel
        axes = [self.routing.voting.kernel.axes.index(axis) for axis in "de"]
        whole = jnp.moveaxis(kernel, axes, (-2, -1))
        block = whole[..., : whole.shape[-2] // rows, : whole.shape[-1] // rows]
        return jnp.moveaxis(jnp.kron(jnp.eye(rows, dtype=block.dtype), block), (-2, -1), axes)

    def _with_gradients(
        self, way: Way, dtype: DTypeLike, results: int, *arguments: PyTree
    ) -> list[Array]:
        """The first few results, and the gradients of a fixed projection of the first two."""

        def projected(*arguments: PyTree) -> tuple[Array, Any]:
            parents = self._results(way, dtype, results, *arguments)
            return sum(map(projection, parents[:2]), jnp.zeros(())), parents

        (children, kernel, learned), parents = jax.grad(projected, (0, 1, 2), True)(*arguments)
        # The gradient of a single number may all but cancel, so these are judged together.
        rest = jnp.concatenate([x.ravel() for x in (children.activations, *learned.values())])
        return [*parents, children.poses, kernel, rest]


def shapes_of(operands: Operands) -> Operands:
    """With the shape in place of each array, so that no traced value outlives its trace."""

    def shape_of(x: Any) -> Any:
        return jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, jax.Array) else x

    return jax.tree.map(shape_of, operands)
