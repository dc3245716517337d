"""A few hundred numbers for each case, which outlast saving it again and resizing it.

Runs store them, so a change here changes the stored format.
"""

import functools
from typing import NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Float, Float16

from capsjax.data.digests import of_pixels
from capsjax.resampling import resized
from capsjax.rows import LazyArrays

# The fields of `Spectra` in a row, scaled by a power of two, and then its exponent.
# That of a blank image is all zeros.
Sketches = Float16[np.ndarray, "count 369"]

_COARSE, _GRAIN, _COLOUR = 16, 8, 4  # Frequencies along each side.
_ENDS = np.cumsum([_COARSE**2, _GRAIN**2, 3 * _COLOUR**2])
_THINNEST_PICTURE = 8
_SMALLEST_WITH_GRAIN = 48  # In a smaller picture, JPEG replaces those frequencies by its own noise.
_VALUES_AT_ONCE = 2**21
_REACH_OF_A_SIGNAL = 0.01  # Of its deviation. Copies are within about a fifth of that.

NONE: Sketches = np.zeros((0, _ENDS[-1] + 1), np.float16)


class Spectra(NamedTuple):
    """Terms of the cosine transform, whose squares add up to the mean square of the pixels.

    Attributes:
        coarse: the lowest frequencies of the brightness.
        grain: the next ones along the diagonal, where a picture has little but its noise.
        colour: the lowest ones of the first three channels, less the brightness.
    """

    coarse: Float[np.ndarray, "count 16 16"]
    grain: Float[np.ndarray, "count 64"]
    colour: Float[np.ndarray, "count 3 4 4"]

    @classmethod
    def of(cls, sketches: Sketches) -> "Spectra":
        coarse, grain, colour, exponents = np.split(sketches.astype(float), _ENDS, 1)
        scales = 2**exponents
        return cls(
            (coarse * scales).reshape(-1, _COARSE, _COARSE),
            grain * scales,
            (colour * scales).reshape(-1, 3, _COLOUR, _COLOUR),
        )

    @property
    def contrast(self) -> Float[np.ndarray, " count"]:
        return np.asarray(np.linalg.norm(self.coarse.reshape(-1, _COARSE**2)[:, 1:], axis=1))

    @property
    def details(self) -> Float[np.ndarray, "count 256"]:
        """Weighted so that in a photo each frequency counts about as much."""
        return (self.coarse * np.hypot(*np.indices((_COARSE, _COARSE)))).reshape(-1, _COARSE**2)


def sketches_of(images: LazyArrays) -> Sketches:
    parts = (
        part
        for chunk in images.chunks()
        for part in np.array_split(chunk, min(chunk.size // _VALUES_AT_ONCE + 1, len(chunk)))
    )
    return np.concatenate([NONE, *(_packed(_terms(part)) for part in parts)])


def _terms(images: np.ndarray) -> Float[np.ndarray, "count terms"]:
    if images.ndim == 3:
        return np.array(list(map(_terms_of_a_signal, images)))
    unit, pictures = np.iinfo(images.dtype).max if images.dtype.kind == "u" else 1, images
    if images.ndim > 4:  # A volume becomes a sheet of four slabs.
        slabs = np.array([resized(x, (4, 32, 32)) for x in images])
        pictures = rearrange(slabs, "n (down across) h w c -> n (down h) (across w) c", down=2)
    sides = pictures.shape[1:3]
    spectra = _cosines(sides[0]) @ np.moveaxis(pictures, -1, 1) @ _cosines(sides[1]).T / unit
    grey, colour = spectra.mean(1), np.zeros((len(images), 3, _COLOUR, _COLOUR))
    colour[:, : images.shape[-1]] = (spectra[:, :3] - grey[:, None])[..., :_COLOUR, :_COLOUR]
    grain = grey[:, _COARSE:, _COARSE:] * (min(sides) >= _SMALLEST_WITH_GRAIN)
    fields = grey[:, :_COARSE, :_COARSE], grain, colour
    terms = np.concatenate([x.reshape(len(images), -1) for x in fields], 1)
    # Nobody saves a signal with loss, and unlike ones look alike when coarse. So a picture that is
    # thin, or varies one way only, gets a sketch that only an equal one shares.
    down, across = ((pictures != pictures.take([0], axis)).any((1, 2, 3)) for axis in (1, 2))
    for n in np.flatnonzero(
        (down | across) & (~(down & across) | (min(sides) < _THINNEST_PICTURE))
    ):
        terms[n] = np.random.default_rng(int(of_pixels(images[n]))).normal(size=terms.shape[1])
    return terms * (down | across)[:, None]


def _terms_of_a_signal(signal: Float[np.ndarray, "length channels"]) -> Float[np.ndarray, " terms"]:
    """Unlike signals may look alike, as heartbeats do. So these are random Fourier features (Rahimi
    and Recht, 2007), which agree only between signals that differ by no more than rounding."""
    terms, samples = np.zeros(_ENDS[-1]), signal.astype(float)
    if not np.ptp(samples, 0).any():
        return terms
    level, (signs, phases) = samples.mean(0), _draws_for(samples.size)
    deviation = np.sqrt(np.square(samples - level).mean())
    shape = (samples - level).ravel() * signs / (deviation * samples.size**0.5)
    folded = np.bincount(np.arange(samples.size) % _COARSE**2, shape, _COARSE**2)
    facts = np.r_[folded, np.log(deviation), np.arcsinh(level / deviation).mean()]
    terms[: _COARSE**2] = np.cos(_directions() @ facts / _REACH_OF_A_SIGNAL + phases)
    return terms


@functools.lru_cache(8)
def _draws_for(size: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(size)
    return random.choice(np.array([-1, 1], np.int8), size), random.uniform(0, 2 * np.pi, _COARSE**2)


@functools.cache
def _directions() -> Float[np.ndarray, "256 258"]:
    return np.random.RandomState(0).standard_normal((_COARSE**2, _COARSE**2 + 2))


@functools.lru_cache(64)
def _cosines(side: int) -> Float[np.ndarray, "frequencies side"]:
    frequencies = np.arange(_COARSE + _GRAIN)[:, None]
    waves = np.cos(np.pi * frequencies * (np.arange(side) + 0.5) / side)
    return np.asarray(waves * np.where(frequencies, 2**0.5, 1) * (frequencies < side) / side)


def _packed(terms: Float[np.ndarray, "count terms"]) -> Sketches:
    terms = np.nan_to_num(terms)
    exponents = np.frexp(abs(terms).max(1, keepdims=True))[1]
    rows = np.column_stack([np.ldexp(terms, -exponents), exponents]).astype(np.float16)
    return rows + 0  # This makes −0 into 0, so that equal sketches have equal bytes.
