"""Optimisers and their schedules."""

from typing import Any

import jax
import optax
from jaxtyping import Array

from capsjax.models.on_backbone import BODY
from capsjax.ops.counting import divide_up
from capsjax.settings.keys import Optimizer
from capsjax.training.muon import scale_by_muon

_HALVINGS = 10


def make_schedule(settings: Optimizer, steps: int) -> optax.Schedule:
    """The learning rate by step. The whole curve stretches with the length of the run."""
    rate, warmup = settings.learning_rate, int(settings.warmup * steps)
    rest = steps - warmup
    decays = {
        "linear": optax.linear_schedule(rate, 0, rest),
        "halving": optax.exponential_decay(rate, divide_up(rest, _HALVINGS), 0.5, staircase=True),
    }
    rise = optax.linear_schedule(rate / (warmup + 1), rate, max(warmup, 1))
    return optax.join_schedules([rise, decays[settings.schedule]], [warmup])


def make_optimizer(
    settings: Optimizer, steps: int, body_rate_factor: float | None = None, axes: int = 2
) -> optax.GradientTransformation:
    """Adam; or, for "muon", Adam with orthogonalised momentum on the convolution kernels.

    Weight decay is decoupled, and spares scales, biases and the like. A pretrained body, which a
    model has if there is a `body_rate_factor`, is trained by Adam without decay.
    """
    use_muon = settings.name == "muon"
    schedule = make_schedule(settings, steps)

    def group(path: Any, parameter: Array) -> str:
        if body_rate_factor is not None and path[0].key == BODY:
            return "body"
        if path[-1].key not in ("kernel", "transforms", "router"):
            return "biases"
        is_a_convolution = path[-1].key == "kernel" and parameter.ndim == axes + 2
        return "muon" if use_muon and is_a_convolution else "weights"

    def descend(
        direction: optax.GradientTransformation, rate_factor: float, decay: float
    ) -> optax.GradientTransformation:
        rate = optax.scale_by_learning_rate(lambda step: rate_factor * schedule(step))
        return optax.chain(direction, optax.add_decayed_weights(decay), rate)

    muon = scale_by_muon(settings.muon_steps, settings.muon_momentum)
    groups = {
        "weights": descend(optax.scale_by_adam(), 1, settings.weight_decay),
        "biases": descend(optax.scale_by_adam(), settings.bias_rate_factor, 0),
        "muon": descend(muon, settings.muon_rate_factor, settings.weight_decay),
    }
    if body_rate_factor is not None:
        adam = descend(optax.scale_by_adam(), body_rate_factor, 0)
        groups["body"] = adam if body_rate_factor else optax.set_to_zero()
    optimizer = optax.partition(groups, lambda params: jax.tree.map_with_path(group, params))
    if settings.clip_norm:
        return optax.chain(optax.clip_by_global_norm(settings.clip_norm), optimizer)
    return optimizer
