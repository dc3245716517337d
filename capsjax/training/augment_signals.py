"""Random changes to one training signal, on the device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from capsjax.errors import InputError
from capsjax.models.signal_frames import frame_for
from capsjax.settings.keys import Augment

Signal = Float[Array, "length channels"]


def augment_signal(key: PRNGKeyArray, signal: Signal, settings: Augment) -> Signal:
    """Takes it standardised, with NaN as padding. Its own length stays, and sets the amounts."""
    if settings.rotation:
        raise InputError("augment.rotation is not for signals.")
    key, of_noise = jax.random.split(key)
    shift, zoom, flip, kept, place, level, gain, gap = jax.random.uniform(key, (8,), minval=-1)
    exists = jnp.isfinite(signal[:, :1])
    count, steps, signal = exists.sum(), jnp.arange(len(signal)), jnp.nan_to_num(signal)
    if settings.shift or settings.zoom or settings.crop or settings.flip:
        centre, share = (count - 1) / 2, 1 - settings.crop * abs(kept)
        scale = share * (1 + settings.zoom * zoom) * jnp.where(settings.flip & (flip < 0), -1, 1)
        frame = frame_for(len(signal))  # Samples may take turns, and should keep their turn.
        move = frame * jnp.round(settings.shift * count * shift / frame)
        middle = centre * (1 + place * (1 - share)) + move
        # The nearest sample is taken, since interpolating would dull the high frequencies.
        sources = jnp.floor(middle + (steps - centre) * scale + 0.5).clip(0, count - 1)
        signal = signal[sources.astype(jnp.int32)]
    mean = jnp.where(exists, signal, 0).sum(0) / count
    signal += settings.contrast * gain * (signal - mean) + settings.brightness * level
    if settings.cutout:
        is_hidden = abs(steps + 0.5 - abs(gap) * count) < settings.cutout * count / 2
        signal = jnp.where(is_hidden[:, None], mean, signal)
    if settings.noise:
        signal += settings.noise * jax.random.normal(of_noise, signal.shape)
    return jnp.where(exists, signal, jnp.nan)
