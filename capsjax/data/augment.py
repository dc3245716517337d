"""Random shifts, zooms and flips, on the device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from capsjax.settings.keys import Augment


def augment(
    key: PRNGKeyArray, image: Float[Array, "height width channels"], settings: Augment
) -> Float[Array, "height width channels"]:
    """Resamples one image. It moves by whole pixels, and repeats those at its border."""
    shift, zoom, flip = settings.shift, settings.zoom, settings.flip
    if not (shift or zoom or flip):
        return image

    def resampling(side: int, draws: Float[Array, "3"], mirror: bool) -> Float[Array, "side side"]:
        reach, pixels, centre = round(shift * side), jnp.arange(side), (side - 1) / 2
        move = jnp.floor(draws[0] * (2 * reach + 1)) - reach
        scale = (1 + zoom * (2 * draws[1] - 1)) * jnp.where(mirror & (draws[2] < 0.5), -1, 1)
        sources = jnp.clip(centre + (pixels - centre) * scale + move, 0, side - 1)
        return jax.nn.relu(1 - jnp.abs(sources[:, None] - pixels))

    # Matrices that interpolate each axis need no gather, which a TPU does slowly.
    down, across = jax.random.uniform(key, (2, 3))
    rows = resampling(image.shape[0], down, mirror=False)
    columns = resampling(image.shape[1], across, mirror=flip)
    return jnp.einsum("yh,xw,hwc->yxc", rows, columns, image, precision="highest")
