"""Signals from files and from arrays. Each keeps its length, and all have the same channels."""

import statistics
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from capsjax.data import digests
from capsjax.data.dataset import Scanning
from capsjax.data.formats import signal_files
from capsjax.data.formats.signal_files import Signal, as_signal, is_thin
from capsjax.data.index import Entry, Index
from capsjax.data.read.case import CaseFiles, CaseFormat
from capsjax.data.read.rounds import Rounds
from capsjax.data.reading import Reading, choices
from capsjax.errors import InputError, Unreadable
from capsjax.ragged import Ragged


class SignalFiles(CaseFiles):
    """A file of one signal, or a line of a table. The `spacing` of sound is in seconds."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        if entry.masks or entry.other_channels:
            raise InputError(f"{entry.path} is a signal, which has no mask, and is one file.")
        samples, rate = self._stored()
        self.shape, self.spacing = samples.shape, (1 / rate,) if rate else ()
        self.sides, self.channels = self.shape[:1], self.shape[-1] if samples.ndim > 1 else 1
        self.is_in_order = bool(rate) or entry.row is not None  # Its channels are surely last.

    def require_fit(self, form: CaseFormat) -> None:
        if self.spacing and form.scanning.spacing not in ((), self.spacing):
            ours, theirs = (f"{1 / x:,.0f} Hz" for [x] in (self.spacing, form.scanning.spacing))
            raise Unreadable(
                f"{self.entry.path}: its sample rate is {ours}, and the others have {theirs}. "
                "Resample it"
            )

    def pixels(self, form: CaseFormat) -> Signal:
        samples, rate = self._stored()
        if rate and samples.ndim > 1 and form.channels == 1:
            samples = samples.mean(1)
        return as_signal(samples, self.entry.name, form.channels)

    def digest(self) -> np.uint64:
        if self.entry.row:
            return digests.of_pixels(self.entry.row.samples)
        return digests.of_files([self.entry.path])

    def _stored(self) -> tuple[np.ndarray, int]:
        path, row = self.entry.path, self.entry.row
        if row and row.fault:
            raise Unreadable(f"{self.entry.name}: {row.fault}")
        if row:
            return row.samples, 0
        if not signal_files.is_named_as_a_signal(path.name):
            raise Unreadable(f"{path}: a signal's file is .wav or .npy")
        is_sound = signal_files.is_sound(path)
        return signal_files.read_sound(path) if is_sound else (signal_files.read_array(path), 0)


class Signals:
    """They must have the sample rate that most have. If any sound is mono, all is mixed to that."""

    dtype = np.dtype(np.float32)

    def __init__(self, index: Index, reading: Reading, keeps_sizes: bool) -> None:
        self.rounds = Rounds(index, SignalFiles, reading.skip_unreadable, "signals")
        files, self.notes = self.rounds.files, list[str]()
        if arrays := [x for x in files if not x.is_in_order]:
            shapes, name = [x.shape for x in arrays], str(arrays[0].entry.path)
            if not (reading.axes or is_thin(statistics.mode(shapes))):
                raise InputError(
                    f"{name} has the shape {list(shapes[0])}. If such files are signals, pass "
                    "--axes=1. Save images with numpy.savez(path, x_train=images, y_train=labels)."
                )
            channels, self.notes = channels_of(shapes, reading.channels, name)
        else:
            usual = min if files[0].spacing else statistics.mode
            channels = reading.channels or usual([x.channels for x in files])
        rates = [x.spacing for x in files if x.spacing]
        spacing = (reading.model.scanning or Scanning()).spacing or statistics.mode(rates or [()])
        self.form = CaseFormat(channels, (), Scanning(spacing=spacing))
        if rates:
            self.notes.append(f"Sound is read at {1 / spacing[0]:,.0f} Hz, from −1 to 1.")
        if mixed := sum(x.channels > channels == 1 for x in files if x.spacing):
            self.notes.append(f"{mixed:,} files are mixed down to one channel.")

    def in_one_type(self, files: CaseFiles, pixels: np.ndarray) -> np.ndarray:
        return pixels


def channels_of(
    shapes: Collection[tuple[int, ...]], asked: int | None, name: str
) -> tuple[int, list[str]]:
    """Their number, with a note if they are first. An axis whose side varies is the length."""
    tables = [x for x in shapes if len(x) == 2]
    if asked or 2 * len(tables) <= len(shapes):
        return asked or 1, []
    firsts, lasts = zip(*tables, strict=True)
    first, last = statistics.mode(firsts), statistics.mode(lasts)
    lead = firsts.count(first) - lasts.count(last)
    is_even = 4 * abs(lead) < len(tables)  # One odd file must not decide it.
    if last <= first if is_even else lead < 0:
        return last, []
    if is_even and not is_thin((first, last)):
        readings = {
            f"--config.data.channels={x}": f"{x} channels of {y} samples"
            for x, y in ((first, last), (last, first))
        }
        raise choices(f"The channels of {name} may be first or last.", readings)
    return first, [f"The {first} channels of {name} are read as first. See data.channels."]


def each_signal(given: Any) -> np.ndarray | list[np.ndarray]:
    try:
        return np.asarray(given) if hasattr(given, "shape") else list(map(np.asarray, given))
    except (TypeError, ValueError):
        raise InputError("Give signals as an array, or as a list of arrays.") from None


def read_signals(
    arrays: Mapping[str, Any], source: str, reading: Reading
) -> tuple[dict[str, Ragged], list[str]]:
    """By the names of the arrays, with notes."""
    each = {name: each_signal(x) for name, x in arrays.items()}
    shapes = [np.shape(x) for signals in each.values() for x in signals]
    channels, notes = channels_of(shapes, reading.channels, next(iter(arrays)))
    read = {
        name: [as_signal(x, f"{name}[{n}] in {source}", channels) for n, x in enumerate(signals)]
        for name, signals in each.items()
    }
    sizes = sum(x.size for signals in read.values() for x in signals)
    if sizes < sum(map(np.prod, shapes)):
        notes.append("NaN at the end of a signal is read as padding.")
    return {name: Ragged.listed(signals) for name, signals in read.items()}, notes
