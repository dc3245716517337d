"""What the first layer sees of a signal: its samples, a frame at a time, or their spectra."""

import math

import jax.numpy as jnp
import numpy as np
from einops import rearrange, reduce
from jaxtyping import Array, Bool, Float

from capsjax.ops.conv import convolve
from capsjax.ops.windows import Window

Signals = Float[Array, "batch length channels"]
Map = Float[Array, "batch frames _features"]
Places = Bool[Array, "batch frames 1"]  # Those that are no padding.

_MOST_FRAMES = 256
_PARTS = 8  # Of a long frame, whose means keep its slow shape.
_WINDOW, _MOST_BANDS, _FEWEST_BANDS = 256, 128, 8
_FAINTEST = 1e-4  # A power, where white noise of deviation 1 has 1.


def frame_for(length: int) -> int:
    """Long signals get long frames, and so cost little more than short ones."""
    return 1 << max(math.ceil(math.log2(length / _MOST_FRAMES)), 0)


def in_frames(signals: Signals, frame: int) -> tuple[Map, Places]:
    """With zeros for the padding, which is NaN. A frame exists if its first sample does.

    Filters for the samples of a long frame would have to learn each tone in every phase. So a
    frame of 16 samples, or of a multiple, is given as its spectrum.
    """
    exists = signals == signals  # ONNX has no other test for NaN.
    x, places = jnp.where(exists, signals, jnp.zeros_like(signals)), exists[:, ::frame, :1]
    x = jnp.pad(x, [(0, 0), (0, -signals.shape[1] % frame), (0, 0)])
    if frame % (2 * _PARTS):
        return rearrange(x, "b (n frame) c -> b n (frame c)", frame=frame), places
    slow = reduce(x, "b (n parts m) c -> b n (parts c)", "mean", parts=_PARTS, m=frame // _PARTS)
    return jnp.concatenate([slow, _spectra(x, frame)], -1) * places, places


def _spectra(x: Signals, frame: int) -> Map:
    """The logarithm of each band's power. Many channels get wider bands."""
    hop, channels = math.gcd(frame, _WINDOW // 2), x.shape[-1]
    hops = rearrange(x, "b (n hop) c -> (b c) n hop", hop=hop)
    waves = jnp.asarray(_waves().reshape(-1, hop, _WINDOW), x.dtype)
    terms = convolve(hops, waves, Window(len(waves), axes=1))
    bands = max(_MOST_BANDS >> (channels - 1).bit_length(), _FEWEST_BANDS)
    sizes = {"c": channels, "hops": frame // hop, "bands": bands}
    powers = reduce(terms * terms, "(b c) (n hops) (bands k) -> b n (bands c)", "mean", **sizes)
    return jnp.log(powers + _FAINTEST) / 4


def _waves() -> Float[np.ndarray, "window window"]:
    """A cosine and a sine for each frequency in turn, under Hann's window."""
    steps, hann = np.arange(_WINDOW), np.hanning(_WINDOW)
    angles = 2 * np.pi * np.outer(steps, steps[: _WINDOW // 2] + 0.5) / _WINDOW
    pairs = np.stack([np.cos(angles), np.sin(angles)], -1).reshape(_WINDOW, _WINDOW)
    return np.asarray(pairs * hann[:, None] * (2 / np.square(hann).sum()) ** 0.5, np.float32)
