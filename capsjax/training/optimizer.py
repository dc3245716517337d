"""Optimisers and their schedules."""

from typing import Any

import jax
import optax
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict

_HALVINGS = 10


def make_schedule(config: ConfigDict, steps: int) -> optax.Schedule:
    """The learning rate by step. The whole curve stretches with the length of the run."""
    rate, warmup = config.learning_rate, int(config.warmup * steps)
    rest = steps - warmup
    decays = {
        "linear": optax.linear_schedule(rate, 0, rest),
        "halving": optax.exponential_decay(rate, -(-rest // _HALVINGS), 0.5, staircase=True),
    }
    rise = optax.linear_schedule(rate / (warmup + 1), rate, max(warmup, 1))
    return optax.join_schedules([rise, decays[config.schedule]], [warmup])


def make_optimizer(config: ConfigDict, steps: int) -> optax.GradientTransformation:
    """Adam; or, for "muon", Adam with orthogonalised momentum on the convolution kernels.

    Weight decay is decoupled, and spares scales, biases and the like.
    """
    use_muon = config.name == "muon"
    schedule = make_schedule(config, steps)

    def group(path: Any, parameter: Array) -> str:
        if path[-1].key not in ("kernel", "transforms", "router"):
            return "biases"
        return (
            "muon" if use_muon and path[-1].key == "kernel" and parameter.ndim == 4 else "weights"
        )

    def descend(
        direction: optax.GradientTransformation, rate_factor: float, decay: float
    ) -> optax.GradientTransformation:
        rate = optax.scale_by_learning_rate(lambda step: rate_factor * schedule(step))
        return optax.chain(direction, optax.add_decayed_weights(decay), rate)

    def as_matrices(kernels: PyTree) -> PyTree:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers((0, 1, 2), 3), kernels)

    muon = optax.contrib.scale_by_muon(beta=0.9, weight_dimension_numbers=as_matrices)
    groups = {
        "weights": descend(optax.scale_by_adam(), 1, config.weight_decay),
        "biases": descend(optax.scale_by_adam(), config.bias_rate_factor, 0),
        "muon": descend(muon, config.muon_rate_factor, config.weight_decay),
    }
    optimizer = optax.partition(groups, lambda params: jax.tree.map_with_path(group, params))
    if config.clip_norm:
        return optax.chain(optax.clip_by_global_norm(config.clip_norm), optimizer)
    return optimizer
