"""Random changes to one training image or volume, on the device."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from jax.scipy import ndimage
from jaxtyping import Array, Float, PRNGKeyArray

from capsjax.settings.keys import Augment

Image = Float[Array, "*sides channels"]
PerAxis = Float[Array, " axes"]
Sources = Float[Array, " side"]  # Along one axis, where each new pixel lies in the old image.

_MOST_STRETCH = 4 / 3  # How much more a crop may enlarge one axis than the other.


class _Draws(NamedTuple):
    """Each is uniform from 0 to 1. A new one goes last, so that old runs keep their draws."""

    shift: PerAxis
    zoom: PerAxis
    flip: PerAxis
    crop_size: PerAxis
    crop_place: PerAxis
    rotation: PerAxis
    light: PerAxis
    cutout: PerAxis

    @classmethod
    def of(cls, key: PRNGKeyArray, axes: int) -> "_Draws":
        first = jax.random.uniform(key, (axes, 3)).T
        return cls(*first, *jax.random.uniform(jax.random.fold_in(key, 1), (5, axes)))


def augment(key: PRNGKeyArray, image: Image, settings: Augment) -> Image:
    """Takes pixels from 0 to 1. With the same key, `move` does to a mask what this does."""
    *sides, _ = image.shape
    draws = _Draws.of(key, len(sides))
    image = move(key, image, settings)
    if settings.brightness or settings.contrast:
        brightness, contrast = 1 + jnp.array([settings.brightness, settings.contrast]) * (
            2 * draws.light[:2] - 1
        )
        image = jnp.clip(brightness * (image.mean() + contrast * (image - image.mean())), 0, 1)
    if settings.cutout:
        along_each = (
            abs(jnp.arange(side) + 0.5 - draw * side) < settings.cutout * side / 2
            for side, draw in zip(sides, draws.cutout, strict=True)
        )
        box = jnp.stack(jnp.meshgrid(*along_each, indexing="ij")).all(0)
        image = jnp.where(box[..., None], image.mean(tuple(range(len(sides)))), image)
    if settings.noise:
        noise = jax.random.normal(jax.random.fold_in(key, 2), image.shape)
        image = jnp.clip(image + settings.noise * noise, 0, 1)
    return image


def move(key: PRNGKeyArray, image: Image, settings: Augment) -> Image:
    """Resamples an image once. A shift is by whole pixels, and those at the border repeat."""
    if not (settings.shift or settings.zoom or settings.flip or settings.crop or settings.rotation):
        return image
    *sides, _ = image.shape
    draws = _Draws.of(key, len(sides))
    scales, moves = _scales_and_moves(draws, sides, settings)
    centres = [(side - 1) / 2 for side in sides]
    offsets = [(jnp.arange(side) - centres[n]) * scales[n] for n, side in enumerate(sides)]
    if settings.rotation:
        angle = jnp.radians(settings.rotation) * (2 * draws.rotation[0] - 1)
        cos, sin, down, across = jnp.cos(angle), jnp.sin(angle), offsets[-2][:, None], offsets[-1]
        offsets[-2:] = cos * down - sin * across, sin * down + cos * across
    sources = [centres[n] + offset + moves[n] for n, offset in enumerate(offsets)]
    if settings.rotation:
        return _turned(image, sources)
    # A gather fuses with all that surrounds it, but a TPU does it slowly.
    gathered = _interpolated if settings.zoom or settings.crop else _picked
    return jax.lax.platform_dependent(image, sources, tpu=_by_matrices, default=gathered)


def _by_matrices(image: Image, sources: Sequence[Sources]) -> Image:
    along_each = "yh,xw,hwc->yxc" if len(sources) == 2 else "zd,yh,xw,dhwc->zyxc"
    return jnp.einsum(along_each, *map(_interpolation, sources), image, precision="highest")


def _picked(image: Image, sources: Sequence[Sources]) -> Image:
    """For sources that are whole numbers."""
    return functools.reduce(lambda x, pair: _take(x, *pair), enumerate(sources), image)


def _interpolated(image: Image, sources: Sequence[Sources]) -> Image:
    for axis, places in enumerate(sources):
        before = jnp.floor(places)
        share = jnp.expand_dims(places - before, range(1, image.ndim - axis))
        image = (1 - share) * _take(image, axis, before) + share * _take(image, axis, before + 1)
    return image


def _take(image: Image, axis: int, places: Sources) -> Image:
    return jnp.take(image, places.astype(jnp.int32), axis, mode="clip")


def _turned(image: Image, sources: Sequence[Array]) -> Image:
    """The last two sources are a row and a column for each pixel. A volume's planes turn alike."""
    *depths, rows, columns = sources
    if depths:
        planes = jnp.einsum("zd,dhwc->hwzc", _interpolation(*depths), image, precision="highest")
        turned = _turned(jax.lax.collapse(planes, 2), [rows, columns])
        return rearrange(turned, "h w (z c) -> z h w c", z=len(image))

    def sample(plane: Array) -> Array:
        return ndimage.map_coordinates(plane, [rows, columns], order=1, mode="nearest")

    return jax.vmap(sample, -1, -1)(image)


def _scales_and_moves(
    draws: _Draws, sides: Sequence[int], settings: Augment
) -> tuple[PerAxis, PerAxis]:
    """For each axis, the step between the pixels that are read, and where their centre lies."""
    reach = jnp.array([round(settings.shift * side) for side in sides])
    moves = jnp.floor(draws.shift * (2 * reach + 1)) - reach
    scales = 1 + settings.zoom * (2 * draws.zoom - 1)
    if settings.crop:
        area = 1 - settings.crop * draws.crop_size[0]
        # A larger stretch than 1 / area would reach beyond the image.
        stretch = jnp.minimum(_MOST_STRETCH, 1 / area) ** (2 * draws.crop_size[1] - 1)
        kept = jnp.sqrt(area * jnp.array([1, stretch, 1 / stretch][-len(sides) :]))
        moves += (draws.crop_place - 0.5) * (1 - kept) * (jnp.array(sides) - 1)
        scales *= kept
    may_mirror = jnp.array([False, False, settings.flip][-len(sides) :])
    return jnp.where(may_mirror & (draws.flip < 0.5), -scales, scales), moves


def _interpolation(sources: Float[Array, " side"]) -> Float[Array, "side side"]:
    side = len(sources)
    return jax.nn.relu(1 - jnp.abs(jnp.clip(sources, 0, side - 1)[:, None] - jnp.arange(side)))
