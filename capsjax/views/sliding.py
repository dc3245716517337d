"""Scoring cases of any size through overlapping windows, on the devices.

A window is a box of the case's own pixels, which is resampled to the model's patch. Its scores are
resampled back and added up. Only the rows of one layer of windows are held, so that the scores of a
whole case never are. The devices share the patches of a batch, and each does all the rest.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from capsjax import devices
from capsjax.ragged import Ragged
from capsjax.resampling import Sides
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.stops import Resampling, Stop, axes_of

Patch = Float[Array, "*patch channels"]
PatchScores = Float[Array, "*patch classes"]
Window = tuple[Stop, ...]
Sums = Float[Array, "classes *room"]
Score = Callable[[Iterator[Patch]], Iterator[PatchScores]]


class Slab(NamedTuple):
    """Some rows of a case, along its first axis, and where they lie in arrays of sides `room`."""

    case: int
    rows: range
    plane: Sequence[int]
    room: tuple[int, ...]
    scores: Any = None  # The sums, which hold its scores until the next slab is asked for.

    def read(self, cases: Ragged, elsewhere: int = 0) -> Shaped[np.ndarray, "*room"]:
        part = cases.read(self.case, [slice(self.rows.start, self.rows.stop)])
        held = np.full((*self.room, *part.shape[len(self.room) :]), elsewhere, part.dtype)
        held[self._places] = part
        return held

    def taken_from(self, held: Shaped[np.ndarray, "*room"]) -> Shaped[np.ndarray, "*sides"]:
        return held[self._places]

    @property
    def _places(self) -> tuple[np.ndarray | slice, ...]:
        return (np.array(self.rows) % self.room[0], *map(slice, self.plane))


def slabs_of(
    score: Score, preprocessing: Preprocessing, images: Ragged, sides: Sequence[Sides]
) -> Iterator[Slab]:
    """Each slab whose scores are finished. `sides` are those of each case's windows."""
    patch, shapes = preprocessing.shape[:-1], images.shapes[:, :-1].tolist()

    def layers() -> Iterator[tuple[Slab, Slab, Iterator[Window]]]:
        """The slab that each layer covers, the one that it finishes, and its windows."""
        for case, whole in enumerate(shapes):
            first, *others = axes_of(whole, sides[case], patch)
            room = tuple(axis.room for axis in (first, *others))
            for stop, *rows in zip(first.stops, first.covered, first.finished, strict=True):
                covered, finished = (Slab(case, x, whole[1:], room) for x in rows)
                yield covered, finished, itertools.product([stop], *(x.stops for x in others))

    def patches() -> Iterator[Patch]:
        for slab, _, windows in layers():
            read = slab.read(images)
            scale = preprocessing.as_floats(np.ones(1, read.dtype))
            pixels = devices.on_all(_on_the_devices)(
                read
            )  # Once, for all the windows of the layer.
            yield from (devices.on_all(_cut)(pixels, scale, window) for window in windows)

    each, sums = score(patches()), None
    for _, slab, windows in layers():
        for window, scores in zip(windows, each, strict=False):
            if sums is None or sums.shape[1:] != slab.room:
                sums = _zeros((scores.shape[-1], *slab.room))()
            sums = devices.on_all(_blend, donate_first=True)(sums, scores, window)
        yield slab._replace(scores=sums)


def _on_the_devices(pixels: Shaped[Array, "*room channels"]) -> Shaped[Array, "*room channels"]:
    return pixels


@functools.cache
def _zeros(shape: tuple[int, ...]) -> devices.OnAll[Sums]:
    return devices.OnAll(lambda: jnp.zeros(shape, jnp.float32))


def _cut(
    pixels: Shaped[Array, "*room channels"], scale: Float[Array, " 1"], window: Window
) -> Patch:
    starts, resamplings, _, weights, _ = zip(*window, strict=True)
    spans = (*map(len, weights), pixels.shape[-1])
    box = jax.lax.dynamic_slice(pixels, (*starts, np.int32(0)), spans)
    box = jnp.moveaxis(box, -1, 0).astype(jnp.float32) * scale
    return jnp.moveaxis(_resampled(box, resamplings), 0, -1)


def _blend(sums: Sums, scores: PatchScores, window: Window) -> Sums:
    """The first window to reach a pixel overwrites its place, so the sums are never cleared."""
    starts, _, resamplings, weights, are_first = zip(*window, strict=True)
    corner = (np.int32(0), *starts)
    scores = _resampled(jnp.moveaxis(scores, -1, 0).astype(jnp.float32), resamplings)
    earlier = jnp.where(_outer(are_first), 0, jax.lax.dynamic_slice(sums, corner, scores.shape))
    return jax.lax.dynamic_update_slice(sums, earlier + scores * _outer(weights), corner)


def _outer(vectors: Sequence[Shaped[Array, " _side"]]) -> Shaped[Array, "*sides"]:
    return functools.reduce(lambda outer, inner: outer[..., None] * inner, vectors)


def _resampled(
    x: Float[Array, "channels ..."], resamplings: Sequence[Resampling]
) -> Float[Array, "channels ..."]:
    for axis, how in enumerate(resamplings, 1):
        if how.ndim == 1:
            x = jnp.take(x, how, axis, mode="clip")
        elif axis == x.ndim - 1:
            x = jnp.matmul(x, how.T, precision="highest")
        else:  # In a batch of products, which needs no transposing.
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            lines = x.reshape(math.prod(before), x.shape[axis], -1)
            each = jnp.broadcast_to(how, (len(lines), *how.shape))
            x = jnp.matmul(each, lines, precision="highest").reshape(*before, -1, *after)
    return x
