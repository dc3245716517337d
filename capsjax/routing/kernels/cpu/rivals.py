"""The softmax as a kernel of its own, for rules that cannot take it within a pass."""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from capsjax.ops.native.calls import call
from capsjax.routing.competition import Reach
from capsjax.routing.kernels.layout import Packed

_RIVALS = Path(__file__).with_name("rivals.cc")


class Rivals(NamedTuple):
    """Who competes with whom. A row of `groups` is as `rivals.cc` describes."""

    groups: Int[np.ndarray, "count members"]
    strips: int  # The lanes that compete too.
    leaky: bool

    def run(self, kernel: str, *arguments: Packed) -> Packed:
        constants = _sizes_of(arguments[0]) | {"leaky": self.leaky}
        operands = [self.groups, np.int32(self.strips), *arguments]
        return call(_RIVALS, kernel, constants, operands, [arguments[0].shape])[0]


def groups_of(
    sides: tuple[int, ...], positions: int, children: int, reach: Reach | None
) -> Int[np.ndarray, "count members"]:
    """For each child, the numbers of its voters, filled up with −1."""
    numbers = np.arange(positions * children, dtype=np.int32)
    if not reach:
        return numbers[:, None]
    if not reach.window:
        return numbers.reshape(positions, -1).T.copy()
    # The capsule of the padded map that each voter is.
    sizes, strides = reach.window.sizes, reach.window.strides
    types = children // reach.window.offsets
    *indices, kind = (x.ravel() for x in np.indices((*sides, *sizes, types)))
    stops, offsets = np.split(np.array(indices), 2)
    places = *(stops * np.array(strides)[:, None] + offsets), kind
    capsules = np.ravel_multi_index(places, [axis.max() + 1 for axis in places])
    order = np.argsort(capsules, kind="stable")
    _, starts, counts = np.unique(capsules[order], return_index=True, return_counts=True)
    members = np.arange(counts.max())
    listed = order.take(starts[:, None] + members, mode="clip")
    return np.where(members < counts[:, None], listed, -1).astype(np.int32)


def _sizes_of(weights: Packed) -> dict[str, int]:
    return {"children": weights.shape[2], "parents": weights.shape[3], "dim": 1}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def softmax(rivals: Rivals, logits: Packed) -> Packed:
    return rivals.run("compete", logits)


softmax.defvjp(
    lambda rivals, logits: (couplings := softmax(rivals, logits), couplings),
    lambda rivals, couplings, gradient: (rivals.run("compete_backward", couplings, gradient),),
)


@jax.custom_vjp
def weigh(couplings: Packed, activations: Packed) -> Packed:
    return couplings * activations[..., None, :]


def _weigh_backward(saved: tuple[Packed, Packed], d_weights: Packed) -> tuple[Packed, ...]:
    """XLA would take longer for this sum over the parents than the kernels for all the rest."""
    constants, shapes = _sizes_of(d_weights) | {"leaky": 0}, [x.shape for x in saved]
    return tuple(call(_RIVALS, "weigh_backward", constants, [*saved, d_weights], shapes))


weigh.defvjp(lambda *operands: (weigh(*operands), operands), _weigh_backward)
