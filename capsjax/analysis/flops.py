"""What a prediction costs, counted on the plain form of each layer.

A compiler's own count misses all that a kernel does, and takes the body of a loop once.
"""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import Array, PyTree

from capsjax.errors import InputError
from capsjax.inference.trained import TrainedModel
from capsjax.layers.routed import RoutedCaps
from capsjax.models.contract import Model
from capsjax.models.layout import weights_of
from capsjax.ops.forms import use_forms
from capsjax.ops.native.calls import programs_in

_ONE_FOR_EACH_RESULT = {
    *("add", "add_any", "sub", "mul", "div", "neg", "abs", "max", "min", "clamp", "sign", "square"),
    *("pow", "integer_pow", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log1p", "logistic"),
    *("tanh", "erf", "erfc", "sin", "cos", "atan2", "digamma", "lgamma", "cumsum"),
}
_REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_prod"}
_POSE_ROWS = "pose_rows_"


def cost(model: TrainedModel | Model, shape: Sequence[int] | None = None) -> dict[str, int]:
    """Counts the weights and the arithmetic of one prediction, whichever kernels compute it.

    Args:
        model: from `load`; or a module from `create_model`, which needs no weights.
        shape: the sides and the channels of an image. A loaded model knows its own.

    Returns:
        The `weights` that a prediction uses, the `decoder_weights` that it does not, and its
        `flops`, in which a multiplication and an addition are two. A segmenter's are for one
        patch. Those of a cross-validation are for all its members together.

    Example:
        >>> import capsjax
        >>> module = capsjax.create_model("efficient_capsnet")
        >>> capsjax.analysis.cost(module, (28, 28, 1))["weights"]
        161824
    """
    if isinstance(model, TrainedModel):
        one = cost(model.module, shape or model.preprocessing.model_shape)
        return {name: len(model.members) * x for name, x in one.items()}
    if shape is None:
        raise InputError("For a module, cost needs an image's shape, as in (32, 32, 3).")

    def scores(variables: PyTree, images: Array) -> Array:
        with nn.intercept_methods(_marking_matrices):
            return model.apply(variables, images).scores

    images = jax.ShapeDtypeStruct((1, *shape), np.float32)
    with use_forms(conv="lax", routing="stored"):
        variables = jax.eval_shape(model.init, jax.random.key(0), images)
        traced = jax.make_jaxpr(scores)(variables, images).jaxpr
    needed, _ = partial_eval.dce_jaxpr(traced, [True], instantiate=True)
    params = variables.get("params", {})
    weights = weights_of(params, model.decoder_layers)
    return {
        "weights": weights,
        "decoder_weights": weights_of(params) - weights,
        "flops": _count(needed, needed.invars[-1:]),
    }


def _marking_matrices(
    call: Callable[..., Any], arguments: tuple, options: dict, context: Any
) -> Any:
    """The plain form pads the transform of a matrix pose with zeros, which are no real work."""
    has_matrices = isinstance(layer := context.module, RoutedCaps) and layer.matrices
    scope = jax.named_scope(f"{_POSE_ROWS}{math.isqrt(layer.dim)}") if has_matrices else None
    with scope or contextlib.nullcontext():
        return call(*arguments, **options)


def _count(jaxpr: core.Jaxpr, of_the_image: Sequence[core.Var], outer_scope: str = "") -> int:
    """Work on the weights alone could be done once for all images, and is left out."""
    varying, total = set(of_the_image), 0
    for step in jaxpr.eqns:
        varies = [isinstance(x, core.Var) and x in varying for x in step.invars]
        if not any(varies):
            continue
        varying.update(step.outvars)
        scope, name = f"{outer_scope}/{step.source_info.name_stack}", step.primitive.name
        if name == "while":
            raise InputError("This model has a loop of unknown length, whose cost is not known.")
        # The arguments of a branch follow its index. What a scan carries may come to vary.
        each = [
            _count(inner, _varying_in(inner, [x or name == "scan" for x in varies]), scope)
            for inner in programs_in(step)
        ]
        total += max(each, default=0) * (step.params["length"] if name == "scan" else 1)
        rows = re.search(rf"{_POSE_ROWS}(\d+)", scope) if not all(varies) else None
        total += _products(step) // (int(rows[1]) if rows else 1) + _other_arithmetic(step)
    return total


def _varying_in(inner: core.Jaxpr, varies: Sequence[bool]) -> list[core.Var]:
    return [x for x, y in zip(reversed(inner.invars), reversed(varies), strict=False) if y]


def _products(step: core.JaxprEqn) -> int:
    shapes = [getattr(x.aval, "shape", ()) for x in (*step.invars, *step.outvars)]
    if step.primitive.name == "dot_general":
        (summed, _), _ = step.params["dimension_numbers"]
        return 2 * math.prod(shapes[-1]) * math.prod(shapes[0][axis] for axis in summed)
    if step.primitive.name == "conv_general_dilated":
        outputs = shapes[1][step.params["dimension_numbers"].rhs_spec[0]]
        taps = math.prod(shapes[1]) // outputs
        return 2 * math.prod(shapes[-1]) * taps // math.prod(step.params["lhs_dilation"])
    return 0


def _other_arithmetic(step: core.JaxprEqn) -> int:
    name = step.primitive.name
    given, made = (math.prod(getattr(x[0].aval, "shape", ())) for x in (step.invars, step.outvars))
    if name.startswith("reduce_window"):
        return made * (math.prod(step.params["window_dimensions"]) - 1)
    return made if name in _ONE_FOR_EACH_RESULT else given - made if name in _REDUCTIONS else 0
