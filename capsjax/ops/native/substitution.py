"""Kernels in place of array operations, wherever JAX can use them.

A kernel has a forward and a backward pass on one kind of device, and nothing else. So it is wrapped
in a primitive that also holds the plain function. Under `jvp`, `vmap`, a second derivative or an
export, on any other device, and if a kernel fails its trial, that primitive turns into the plain
function's operations.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval
from jaxtyping import Array, PyTree

from capsjax.ops import forms
from capsjax.ops.native.calls import Shape, kernels_in, only_shapes
from capsjax.ops.trials import proofs
from capsjax.ops.trials.comparison import Comparison

Function = Callable[..., Sequence[Array]]
PRIMITIVE_NAME = "capsjax_kernel"


class _Trust(NamedTuple):
    """Where some kernels run, and how those of a CPU are tried."""

    platform: str
    comparison: Callable[[], Comparison]

    def of(self, jaxpr: Any, start: bool) -> Callable[[str | None], bool]:
        """Tells whether a traced function can run on a platform. It may `start` to compile."""
        if self.platform != "cpu":  # A GPU's kernels are tried before a layer chooses them.
            return lambda platform: platform == self.platform
        claim, prover = proofs.Claim(frozenset(kernels_in(jaxpr)), self.comparison), proofs.prover()
        if not only_shapes.value:
            prover.expect(claim)
            for kernel in claim.kernels if start else ():
                kernel.start()
        return lambda platform: platform == "cpu" and prover.trusts(claim)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Ways:
    """Two ways to the same results. A linear function has no fast way, but a fast transpose."""

    plain: Function
    types: Sequence[Any]
    fast: Function | None = None
    runs_on: Callable[[str | None], bool] = lambda _: False
    transposed: Callable[..., Sequence[Array | None]] | None = None

    def plainly(self, *arguments: Array) -> list[Array]:
        results = zip(self.plain(*arguments), self.types, strict=True)
        return [x.astype(kind.dtype) for x, kind in results]

    def on(self, platform: str | None) -> Function:
        return self.fast if self.fast and self.runs_on(platform) else self.plainly


def substitute(
    fast: Callable[..., Any],
    plain: Callable[..., Any],
    operands: Sequence[PyTree],
    comparison: Callable[[bool], Comparison],
    by_products: Collection[int] = (),
    platform: str = "cpu",
) -> Sequence[Array]:
    """`plain(*operands)`, a sequence of float arrays, computed by `fast` where that is possible.

    Neither may close over a traced value, since both are traced later, if at all. `fast` has a
    reverse derivative, except for the results that `by_products` numbers. The `comparison`
    runs the same kernels on small inputs, and is told whether to include the gradients.
    """
    leaves, tree = jax.tree.flatten(operands)
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)]
    constants = [None if n in places else leaf for n, leaf in enumerate(leaves)]

    def of_the_arrays(function: Callable[..., Any]) -> Function:
        def run(*arrays: Array) -> list[Array]:
            given = dict(zip(places, arrays, strict=True))
            merged = [given.get(n, constant) for n, constant in enumerate(constants)]
            return list(function(*jax.tree.unflatten(tree, merged)))

        return forms.as_now(run)

    fast, plain = of_the_arrays(fast), of_the_arrays(plain)

    @forms.as_now
    def small(with_gradients: bool) -> Comparison:
        fast, plain, arguments = comparison(with_gradients)
        return Comparison(forms.as_now(fast), forms.as_now(plain), arguments)

    of_values, of_gradients = (_Trust(platform, functools.partial(small, x)) for x in (False, True))

    @jax.custom_jvp
    def function(*arguments: Array) -> Sequence[Array]:
        return _either(fast, plain, of_values, arguments)

    function.defjvp(functools.partial(_derivative, fast, plain, of_gradients, by_products))
    return function(*(leaves[n] for n in places))


def substitute_one(
    fast: Callable[..., Array],
    plain: Callable[..., Array],
    arrays: Sequence[Array],
    small: Sequence[Shape],
) -> Array:
    """`substitute` for one result on a CPU, which is tried on noise of the `small` shapes."""
    ways = (lambda *x: [fast(*x)]), (lambda *x: [plain(*x)])
    return substitute(*ways, arrays, functools.partial(Comparison.on_noise, *ways, small))[0]


def _either(
    fast: Function, plain: Function, trust: _Trust, arguments: Sequence[Array], start: bool = False
) -> Sequence[Array]:
    """Unless they `start` at once, kernels are compiled only if the program comes to be."""
    with only_shapes(True):
        traced = jax.make_jaxpr(fast)(*arguments)
    ways = _Ways(plain, traced.out_avals, fast, trust.of(traced, start))
    return _either_p.bind(*arguments, ways=ways)


class _Operands(NamedTuple):
    """What the linear part of a derivative takes. The primitive has them in one row."""

    arguments: Sequence[Array]
    saved: Sequence[Array]  # By the forward kernels: the leaves of their pull-back.
    changes: Sequence[Any]  # The arguments' tangents or, going backward, the results' cotangents.

    def in_a_row(self) -> list[Any]:
        return [*self.arguments, *self.saved, *self.changes]


@dataclasses.dataclass(frozen=True, eq=False)
class _Linear:
    """The linear part of a derivative. Its methods take `_Operands` in a row."""

    plainly: Function
    pull_back_tree: Any
    trust: _Trust
    by_products: Collection[int]
    matters: Sequence[bool]  # For each argument, whether any result depends on it.

    def push_forward(self, *row: Array) -> Sequence[Array]:
        arguments, _, tangents = self._grouped(row)
        return jax.jvp(self.plainly, arguments, tangents)[1]

    def transposed(self, cotangents: Sequence[Any], *row: Any) -> list[Array | None]:
        arguments, saved, tangents = self._grouped(row)
        back = _Operands(arguments, saved, list(map(ad.instantiate_zeros, cotangents))).in_a_row()
        if all(isinstance(cotangents[n], ad.Zero) for n in self.by_products):
            gradients = _either(
                self._fast_backward, self._plain_backward, self.trust, back, start=True
            )
        else:
            gradients = self._plain_backward(*back)
        # An argument that does not matter gets no gradient, since XLA would compute with zeros.
        wanted = map(operator.and_, self.matters, map(ad.is_undefined_primal, tangents))
        given = [x if y else None for x, y in zip(gradients, wanted, strict=True)]
        return [None] * (len(arguments) + len(saved)) + given

    def _plain_backward(self, *row: Array) -> Sequence[Array]:
        arguments, _, cotangents = self._grouped(row)
        return jax.vjp(self.plainly, *arguments)[1](list(cotangents))

    def _fast_backward(self, *row: Array) -> Sequence[Array]:
        _, saved, cotangents = self._grouped(row)
        pull_back = jax.tree.unflatten(self.pull_back_tree, saved)
        return pull_back([x for n, x in enumerate(cotangents) if n not in self.by_products])

    def _grouped(self, row: Sequence[Any]) -> _Operands:
        first, end = len(self.matters), len(self.matters) + self.pull_back_tree.num_leaves
        return _Operands(row[:first], row[first:end], row[end:])


def _derivative(
    fast: Function,
    plain: Function,
    trust: _Trust,
    by_products: Collection[int],
    arguments: Sequence[Array],
    tangents: Sequence[Array],
) -> tuple[Sequence[Array], Sequence[Array]]:
    """The results, and a linear function of the tangents whose transpose runs the kernels."""

    def forward(*arguments: Array) -> tuple[Sequence[Array], Any]:
        def main_results(*arguments: Array) -> tuple[list[Array], Sequence[Array]]:
            results = fast(*arguments)
            return [x for n, x in enumerate(results) if n not in by_products], results

        _, pull_back, results = jax.vjp(main_results, *arguments, has_aux=True)
        return results, pull_back

    traced, (shapes, pull_back_shapes) = jax.make_jaxpr(forward, return_shape=True)(*arguments)
    saved_shapes, pull_back_tree = jax.tree.flatten(pull_back_shapes)
    plainly, outputs = _Ways(plain, shapes).plainly, len(shapes)
    _, matters = partial_eval.dce_jaxpr(
        traced.jaxpr, [n < outputs for n in range(len(traced.out_avals))]
    )

    def plain_forward(*arguments: Array) -> list[Array]:
        """Saves nothing. Whatever makes this pass plain makes the backward pass plain too."""
        return [*plainly(*arguments), *(jnp.zeros(x.shape, x.dtype) for x in saved_shapes)]

    both = _Ways(
        plain_forward, traced.out_avals, core.jaxpr_as_fun(traced), trust.of(traced, start=True)
    )
    results_and_saved = _either_p.bind(*arguments, ways=both)
    results, saved = results_and_saved[:outputs], results_and_saved[outputs:]
    linear = _Linear(plainly, pull_back_tree, trust, by_products, matters)
    ways = _Ways(linear.push_forward, traced.out_avals[:outputs], transposed=linear.transposed)
    return results, _either_p.bind(*_Operands(arguments, saved, tangents).in_a_row(), ways=ways)


def _run(*arguments: Array, ways: _Ways) -> Sequence[Array]:
    device, *others = set().union(*(jnp.asarray(x).devices() for x in arguments))
    return ways.on(None if others else device.platform.replace("gpu", "cuda"))(*arguments)


def _lower(platform: str | None, context: Any, *operands: Any, ways: _Ways) -> Any:
    module = context.module_context
    # Where the compiler spreads the work, it would have each device run a kernel on all of it.
    is_spread = getattr(module.axis_context, "num_devices", 1) > 1
    stays_plain = is_spread or module.lowering_parameters.for_export
    return mlir.lower_fun(ways.on(None if stays_plain else platform))(context, *operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, ways: _Ways) -> Any:
    return jax.jvp(ways.plainly, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _vmap(_: Any, arguments: Sequence[Array], axes: Sequence[int | None], *, ways: _Ways) -> Any:
    if all(axis is None for axis in axes):
        return _either_p.bind(*arguments, ways=ways), [None] * len(ways.types)
    return jax.vmap(ways.plainly, tuple(axes))(*arguments), [0] * len(ways.types)


_either_p = core.Primitive(PRIMITIVE_NAME)
_either_p.multiple_results = True
_either_p.def_impl(_run)
_either_p.def_abstract_eval(lambda *_, ways: ways.types)
for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(_either_p, functools.partial(_lower, _platform), platform=_platform)
ad.primitive_jvps[_either_p] = _jvp
ad.primitive_transposes[_either_p] = lambda *values, ways: ways.transposed(*values)
batching.fancy_primitive_batchers[_either_p] = _vmap
