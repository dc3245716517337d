"""The forms of one routed layer as a contest, on seeded inputs of the layer's own shapes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from capsjax.ops import forms
from capsjax.ops.trials.contest import Contest, Program
from capsjax.routing.capsules import Capsules
from capsjax.routing.layer import Operands, Routing

Way = Callable[..., Capsules]

_MOST_NUMBERS = 2**28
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
            f"{routing.competition}"
        )

    def contest(self) -> Contest:
        """Values are compared in float32, and times in the layer's own type."""
        arguments, dtype = self._arguments(), self.operands[0].poses.dtype

        def program(way: Way, dtype: DTypeLike, results: int) -> Program:
            both = functools.partial(self._with_gradients, way, dtype, results)
            return Program.of(both, arguments)

        timed, checked = {}, None
        for form in self.routing.voting.forms.array_forms:
            with forms.with_routing(form):
                timed[form] = program(self.routing.by_arrays, dtype, results=2)
        if self.has_kernels:
            timed["fused"] = program(self.routing.by_kernels, dtype, results=2)
            with jax.default_matmul_precision("highest"):
                fused = program(self.routing.by_kernels, jnp.float32, results=3)
                with forms.with_routing("stored", _SMALL_TILE):
                    checked = fused, program(self.routing.by_arrays, jnp.float32, results=3)
        return Contest(jax.tree.leaves(arguments), timed, checked)

    def _arguments(self) -> tuple[PyTree, ...]:
        """Votes come out near length 1, so that couplings are neither equal nor all or nothing."""
        (poses, activations, _), kernel, bias, options = self.operands
        if poses.size + kernel.size > _MOST_NUMBERS:
            raise MemoryError("the layer is too large to hold twice")
        random, voting = np.random.default_rng(0), self.routing.voting
        entries = kernel.shape[voting.kernel.axes.index("e")] // self.routing.pose_rows

        def normal(like: Any, variance: float) -> Any:
            return np.asarray(random.normal(0, variance**0.5, like.shape), np.float32)

        children = Capsules(normal(poses, 1 / poses.shape[-1]), abs(normal(activations, 0.25)))
        learned = {
            name: x
            for name, x in {"bias": bias, **options}.items()
            if isinstance(x, jax.ShapeDtypeStruct)
        }
        others = {name: 0.5 + normal(x, 0.01) for name, x in learned.items()}
        return children, normal(kernel, 1 / (voting.fan.summed * entries)), others

    def _with_gradients(
        self, way: Way, dtype: DTypeLike, results: int, *arguments: PyTree
    ) -> list[Array]:
        """The first few results, and the gradients of a fixed projection of the first two."""

        def projected(children: Capsules, kernel: Array, learned: PyTree) -> tuple[Array, Any]:
            options = {"bias": self.operands[2], **self.operands[3], **learned}
            children = children._replace(poses=children.poses.astype(dtype))
            parents = way(children, kernel.astype(dtype), options.pop("bias"), options)
            return sum(map(_projection, parents[:2]), jnp.zeros(())), parents[:results]

        (children, kernel, learned), parents = jax.grad(projected, (0, 1, 2), True)(*arguments)
        # The gradient of a single number may all but cancel, so these are judged together.
        rest = jnp.concatenate([x.ravel() for x in (children.activations, *learned.values())])
        return [*parents, children.poses, kernel, rest]


def shapes_of(operands: Operands) -> Operands:
    """With the shape in place of each array, so that no traced value outlives its trace."""

    def shape_of(x: Any) -> Any:
        return jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, jax.Array) else x

    return jax.tree.map(shape_of, operands)


def _projection(x: Array) -> Array:
    scattered = jnp.cos(jnp.square(jnp.arange(x.size) % 1009).astype(jnp.float32))
    return (x.ravel() * scattered).sum()
