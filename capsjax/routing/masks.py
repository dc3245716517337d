"""What a mask means on a map: that the map is smaller than its array, or has fewer types.

An example's map ends, along each axis, with its last capsule. Within it, a missing capsule is an
empty one, like those of a layer's own padding.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from capsjax.ops.windows import Window

Mask = Float[Array, "batch *sides types"]


def positions(mask: Mask, window: Window | None = None) -> Bool[Array, " batch *positions"]:
    """Those at which the window would stop if the map were alone. Without one, its own places."""
    sides = mask.shape[1:-1]
    window, on_the_map = window or Window(1, axes=len(sides)), jnp.array(True)
    for axis, slide in enumerate(window.slides(sides), 1):
        counts = jax.lax.broadcasted_iota(mask.dtype, mask.shape, axis) + 1
        extent = (counts * mask).max(tuple(range(1, mask.ndim)), keepdims=True)[..., 0]
        starts = np.arange(slide.stops).reshape(-1, *[1] * (len(sides) - axis))
        is_same = str(window.padding).upper() == "SAME"  # Its padding follows from the extent.
        needed = 1 if is_same else slide.size - slide.before - slide.after
        on_the_map &= starts * slide.stride + needed <= extent
    return on_the_map


def of_voters(mask: Mask | None, window: Window | None = None) -> Mask | None:
    """At each position, the types that vote: all that the example has, or none."""
    if mask is None:
        return None
    has_the_type = mask.max(tuple(range(1, mask.ndim - 1)), keepdims=True)
    return positions(mask, window)[..., None] * has_the_type
