"""Random changes to one training image, on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import ndimage
from jaxtyping import Array, Float, PRNGKeyArray

from capsjax.settings.keys import Augment

Image = Float[Array, "height width channels"]

_MOST_STRETCH = 4 / 3  # How much more a crop may enlarge one axis than the other.


class _Draws(NamedTuple):
    """Each is uniform from 0 to 1. A new one goes last, so that old runs keep their draws."""

    shift: Float[Array, "2"]
    zoom: Float[Array, "2"]
    flip: Float[Array, "2"]
    crop_size: Float[Array, "2"]
    crop_place: Float[Array, "2"]
    rotation: Float[Array, "2"]
    light: Float[Array, "2"]
    cutout: Float[Array, "2"]

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "_Draws":
        first = jax.random.uniform(key, (2, 3)).T
        return cls(*first, *jax.random.uniform(jax.random.fold_in(key, 1), (5, 2)))


def augment(key: PRNGKeyArray, image: Image, settings: Augment) -> Image:
    """Takes pixels from 0 to 1. With the same key, `move` does to a mask what this does."""
    draws = _Draws.of(key)
    image = move(key, image, settings)
    if settings.brightness or settings.contrast:
        brightness, contrast = 1 + jnp.array([settings.brightness, settings.contrast]) * (
            2 * draws.light - 1
        )
        image = jnp.clip(brightness * (image.mean() + contrast * (image - image.mean())), 0, 1)
    if settings.cutout:
        rows, columns = (
            abs(jnp.arange(side) + 0.5 - draw * side) < settings.cutout * side / 2
            for side, draw in zip(image.shape[:2], draws.cutout, strict=True)
        )
        image = jnp.where((rows[:, None] & columns)[..., None], image.mean((0, 1)), image)
    return image


def move(key: PRNGKeyArray, image: Image, settings: Augment) -> Image:
    """Resamples an image once. A shift is by whole pixels, and those at the border repeat."""
    if not (settings.shift or settings.zoom or settings.flip or settings.crop or settings.rotation):
        return image
    draws, sides = _Draws.of(key), image.shape[:2]
    scales, moves = _scales_and_moves(draws, sides, settings)
    centres = [(side - 1) / 2 for side in sides]
    down, across = ((jnp.arange(sides[n]) - centres[n]) * scales[n] for n in (0, 1))
    if settings.rotation:
        angle = jnp.radians(settings.rotation) * (2 * draws.rotation[0] - 1)
        cos, sin, down = jnp.cos(angle), jnp.sin(angle), down[:, None]
        down, across = cos * down - sin * across, sin * down + cos * across
    rows, columns = centres[0] + down + moves[0], centres[1] + across + moves[1]
    if settings.rotation:

        def sample(plane: Array) -> Array:
            return ndimage.map_coordinates(plane, [rows, columns], order=1, mode="nearest")

        return jax.vmap(sample, -1, -1)(image)
    # Matrices that interpolate each axis need no gather, which a TPU does slowly.
    matrices = _interpolation(rows), _interpolation(columns)
    return jnp.einsum("yh,xw,hwc->yxc", *matrices, image, precision="highest")


def _scales_and_moves(
    draws: _Draws, sides: tuple[int, ...], settings: Augment
) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
    """For each axis, the step between the pixels that are read, and where their centre lies."""
    reach = jnp.array([round(settings.shift * side) for side in sides])
    moves = jnp.floor(draws.shift * (2 * reach + 1)) - reach
    scales = 1 + settings.zoom * (2 * draws.zoom - 1)
    if settings.crop:
        area = 1 - settings.crop * draws.crop_size[0]
        # A larger stretch than 1 / area would reach beyond the image.
        stretch = jnp.minimum(_MOST_STRETCH, 1 / area) ** (2 * draws.crop_size[1] - 1)
        kept = jnp.sqrt(area * jnp.array([stretch, 1 / stretch]))
        moves += (draws.crop_place - 0.5) * (1 - kept) * (jnp.array(sides) - 1)
        scales *= kept
    is_mirrored = jnp.array([False, settings.flip]) & (draws.flip < 0.5)
    return jnp.where(is_mirrored, -scales, scales), moves


def _interpolation(sources: Float[Array, " side"]) -> Float[Array, "side side"]:
    side = len(sources)
    return jax.nn.relu(1 - jnp.abs(jnp.clip(sources, 0, side - 1)[:, None] - jnp.arange(side)))
