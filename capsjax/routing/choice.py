"""Which form a routed layer takes: by its sizes on a CPU, and by a trial on an accelerator."""

import math
from collections.abc import Mapping
from typing import Any

import jax
from jaxtyping import Array

from capsjax.errors import InputError
from capsjax.ops import forms
from capsjax.ops.native.calls import only_shapes
from capsjax.ops.native.substitution import substitute
from capsjax.ops.trials import verdicts
from capsjax.routing.capsules import Capsules, Children
from capsjax.routing.layer import Bias, Operands, Routing, device
from capsjax.routing.registry import get_rule
from capsjax.routing.trial import Trial, shapes_of

_MOST_PASSES_ON_A_CARD = 64  # Each adds up to six buffers to a kernel, which may take 512.
_COUPLINGS = Capsules._fields.index("couplings")


def in_the_best_form(
    routing: Routing, children: Children, kernel: Array, bias: Bias, options: Mapping[str, Any]
) -> Capsules:
    operands = children, kernel, bias, dict(options)
    if (form := _form(routing, operands)) != "fused":
        with forms.with_routing(form):
            return routing.by_arrays(*operands)
    ways = routing.by_kernels, routing.by_arrays
    comparison = Trial(routing, shapes_of(operands), has_kernels=True).comparison
    return Capsules(*substitute(*ways, operands, comparison, [_COUPLINGS], device().platform))


def _form(routing: Routing, operands: Operands) -> str:
    """With "auto", the layer takes the array form that is usual for its sizes."""
    asked, (children, kernel, *_) = forms.asked_routing_form(), operands
    if asked in forms.ARRAY_FORMS:
        return asked
    products, insists = _products(routing, children, kernel), asked == "fused"
    is_worth_it = insists or forms.is_worth_choosing_for(products, children.poses.shape[0])
    if not (is_worth_it and routing.voting.forms.fused):
        return "auto"
    obstacle = _obstacle(routing, operands)
    if obstacle and insists:
        raise InputError(f'The routing form "fused" cannot be used: {obstacle}.')
    if forms.on_cpu() or not forms.has_the_device() or forms.unusual_type(operands):
        return "auto" if obstacle else "fused"
    trial = Trial(routing, shapes_of(operands), has_kernels=not obstacle)
    has_rivals = not obstacle or len(routing.voting.forms.array_forms) > 1
    contest = forms.as_now(trial.contest) if has_rivals else None
    return verdicts.chooser.value(verdicts.Question(trial.name, obstacle, insists, contest))


def _products(routing: Routing, children: Children, kernel: Array) -> int:
    """About how many one example needs, beyond what XLA computes well."""
    rule = get_rule(routing.rule)
    if rule.kernels != "moments" and (routing.iterations == 1 or not rule.iterates):
        return 0  # One pass with equal couplings is a single product.
    # Each number of each child meets about this many weights.
    transforms = routing.voting.kernel.sizes.get("i", 1) * routing.voting.kernel.repeats
    weights = kernel.size // (children.poses.shape[-1] * transforms)
    return math.prod(children.poses.shape[1:]) * weights


def _obstacle(routing: Routing, operands: Operands) -> str | None:
    """Why the layer has no kernels, if it has none."""
    if not get_rule(routing.rule).kernels:
        return f'the rule "{routing.rule}" has no kernel'
    if (obstacle := forms.why_no_kernel(operands)) or forms.on_cpu():
        return obstacle
    if routing.iterations > _MOST_PASSES_ON_A_CARD:
        return f"{routing.iterations} passes are too many for its kernels"
    voters = []
    with only_shapes(True):
        jax.eval_shape(lambda *x: voters.append(routing.fused_votes(*x).voters), *operands[:2])
    return voters[0].obstacle
