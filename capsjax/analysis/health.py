"""Whether capsules are alive, and whether their routing does anything."""

import collections
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike
from scipy import special

from capsjax.analysis.probe import Call, iterates, trace
from capsjax.inference.trained import TrainedModel
from capsjax.routing.capsules import Capsules

_DEAD_BELOW = 0.01
_IMAGES_AT_ONCE, _VOLUMES_AT_ONCE = 16, 2


class LayerHealth:
    """Gathers one layer's statistics, batch by batch."""

    def __init__(self) -> None:
        self._count = 0
        self._peaks: Any = 0
        self._sums: dict[str, Any] = collections.defaultdict(float)

    def add(self, capsules: Capsules) -> None:
        activations = np.asarray(capsules.activations, float)
        self._count += len(activations)
        self._peaks = np.maximum(self._peaks, activations.reshape(-1, activations.shape[-1]).max(0))
        self._sums["length"] += activations.mean() * len(activations)
        if capsules.couplings is not None and capsules.couplings.shape[-1] > 1:
            shares = np.maximum(np.asarray(capsules.couplings, float), 1e-30)
            shares /= shares.sum(-1, keepdims=True)
            entropy = special.entr(shares).sum(-1).mean() / np.log(shares.shape[-1])
            self._sums["entropy"] += entropy * len(shares)
            self._sums["shares"] += shares.sum(0)
            self._sums["squares"] += np.square(shares).sum(0)

    def summary(self) -> dict[str, float | None]:
        means = {name: total / self._count for name, total in self._sums.items()}
        variation = None
        if "shares" in means:
            deviation = np.sqrt(np.maximum(means["squares"] - np.square(means["shares"]), 0))
            variation = float(deviation.mean() / means["shares"].mean())
        return {
            "mean_length": float(means["length"]),
            "dead": float(np.mean(self._peaks < _DEAD_BELOW)),
            "entropy": float(means["entropy"]) if "entropy" in means else None,
            "variation": variation,
        }


def capsule_health(model: TrainedModel, images: ArrayLike) -> dict[str, dict[str, float | None]]:
    """Measures whether the capsules are alive, and whether their routing does anything.

    Args:
        model: from `load`.
        images: an array, as for `predict`.

    Returns:
        For each capsule layer, in order, these figures. One that does not apply is None.

        mean_length: the mean activation.
        dead: the share of capsule types that stay below 0.01 on every image.
        entropy: of a child's couplings, from 0 (one parent) to 1 (all alike).
        variation: a coupling's standard deviation between images, over the mean coupling.
        changed: the share of predictions that differ when this layer alone makes one pass.

    Example:
        >>> analysis.capsule_health(model, images)["classes"]["entropy"]  # doctest: +SKIP
    """
    return health_on(model, model.view.model_inputs(images))


def health_on(model: TrainedModel, images: np.ndarray) -> dict[str, dict[str, float | None]]:
    """For images that have the model's shape already."""
    names: list[str] = []
    routed: list[str] = []
    task = model.description.task

    @jax.jit
    def run(variables: PyTree, images: Array, off: Array) -> tuple[Array, list[Capsules]]:
        """`off` is the number of the layer to cut to one pass, so that one program serves all."""
        routed.clear()

        def change(call: Call) -> Any:
            if not iterates(call.layer):
                return call.result
            routed.append(call.name)
            cut = off == len(routed) - 1
            return jax.lax.cond(cut, lambda: call.again(iterations=1), lambda: call.result)

        output, calls = trace(model, variables, images, change)
        with_capsules = [name for name, call in calls.items() if isinstance(call.result, Capsules)]
        blocks = {name.partition("/")[0] for name in with_capsules if "/" in name}
        names[:] = [name for name in with_capsules if name not in blocks]
        return task.completed(output, images).scores, [calls[x].result for x in names]

    layers: dict[str, LayerHealth] = collections.defaultdict(LayerHealth)
    changed: dict[str, float] = collections.defaultdict(float)
    at_once = _IMAGES_AT_ONCE if images.ndim <= 4 else _VOLUMES_AT_ONCE
    for start in range(0, len(images), at_once):
        batch = images[start : start + at_once]
        scores, results = run(model.variables, batch, -1)
        for name, capsules in zip(names, results, strict=True):
            layers[name].add(capsules)
        for number, name in enumerate(routed):
            differs = task.disagree(run(model.variables, batch, number)[0], scores)
            changed[name] += float(differs.mean()) * len(batch) / len(images)
    return {name: x.summary() | {"changed": changed.get(name)} for name, x in layers.items()}
