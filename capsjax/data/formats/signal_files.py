"""Signals as arrays, and the files that hold one each: `.wav` and `.npy`."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from capsjax.errors import Unreadable
from capsjax.files import is_file, is_io_failure

Signal = Float[np.ndarray, "length channels"]

MOST_NUMBERS = 2**24  # In one signal. That is three minutes of a compact disc.
_MOST_EVIDENT_CHANNELS, _LEAST_EVIDENT_RATIO = 16, 4


def is_sound(path: Path) -> bool:
    return path.suffix.lower() == ".wav"


def is_named_as_a_signal(name: str) -> bool:
    return name.lower().endswith((".wav", ".npy"))


def is_thin(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is far more likely a signal than an image."""
    if len(shape) != 2:
        return len(shape) == 1
    return min(shape) <= min(_MOST_EVIDENT_CHANNELS, max(shape) / _LEAST_EVIDENT_RATIO)


def looks_like_a_signal(path: Path) -> bool:
    """A file that cannot be opened is named when it is read."""
    with contextlib.suppress(Unreadable):
        return is_sound(path) or is_thin(read_array(path).shape)
    return False


def with_channels_last(array: np.ndarray, channels: int) -> np.ndarray:
    """They are on the first axis if only that has their number."""
    if array.ndim == 2 and array.shape[0] == channels != array.shape[1]:
        return array.T
    return array[:, None] if array.ndim == 1 else array


def as_signal(samples: ArrayLike, name: str, channels: int) -> Signal:
    """In float32, and without any NaN at its end, which is padding."""
    array = np.asarray(samples)
    if array.dtype.kind not in "buif" or array.ndim not in (1, 2):
        raise Unreadable(
            f"{name}: a signal is numbers [length] or [length, channels], and this is "
            f"{array.dtype} of shape {list(array.shape)}"
        )
    if array.size > MOST_NUMBERS:
        raise Unreadable(
            f"{name}: it has {array.size:,} numbers, and the limit is {MOST_NUMBERS:,}. Cut it up"
        )
    if (array := with_channels_last(array, channels)).shape[1] != channels:
        raise Unreadable(f"{name}: it has {array.shape[1]:,} channels, and needs {channels:,}")
    with np.errstate(over="ignore"):
        signal = array.astype(np.float32, copy=False)
    if len(signal) and np.isfinite(signal).all():
        return signal
    if not len(filled := np.flatnonzero(~np.isnan(signal).all(1))):
        raise Unreadable(f"{name}: it has no samples")
    for sample, channel in np.argwhere(~np.isfinite(signal := signal[: filled[-1] + 1]))[:1]:
        place = f"sample {sample + 1:,}" + f" of channel {channel + 1}" * (channels > 1)
        raise Unreadable(
            f"{name}: {place} is {array[sample, channel]}, and must be finite. Only the end of a "
            "signal may be missing"
        )
    return signal


def read_array(path: Path) -> np.ndarray:
    """It is mapped, and never unpickled."""
    with _explained(path, "a whole .npy file of numbers"):
        return np.asarray(np.lib.format.open_memmap(path, "r"))


def read_sound(path: Path) -> tuple[np.ndarray, int]:
    """The samples, from −1 to 1, and their rate."""
    from scipy.io import wavfile

    if is_file(path) and (size := path.stat().st_size) > 9 * MOST_NUMBERS:
        raise Unreadable(f"{path}: its {size:,} bytes are too many for one signal. Cut it up")
    with _explained(path, "a whole WAV file of PCM or floats"), warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)  # Such as of a chunk of tags.
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, samples = wavfile.read(path)
        if rate < 1:
            raise ValueError("it has no sample rate")
    if samples.dtype.kind == "f":
        return samples, rate
    middle = 128 if samples.dtype.kind == "u" else 0
    return (samples.astype(np.float32) - middle) / 2 ** (8 * samples.dtype.itemsize - 1), rate


@contextlib.contextmanager
def _explained(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, ArithmeticError, NameError, struct.error, Warning) as x:
        if is_io_failure(x):
            raise
        cause = "there is no such file" if isinstance(x, FileNotFoundError) else f"it is not {what}"
        raise Unreadable(f"{path}: {cause} ({x})") from None
