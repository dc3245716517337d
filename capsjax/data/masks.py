"""Which values of a mask are foreground. One rule holds for all files or arrays of a data set."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int
from scipy import ndimage

from capsjax.data import pictures
from capsjax.data.readers.reading import choices, flags
from capsjax.errors import InputError, Unreadable
from capsjax.messages import abridged

Values = Int[np.ndarray, "*sides"]

_COLOUR = 2**32  # A colour that is no grey has this value, plus 0xRRGGBB.
_VOID, _LARGEST_CLASS_NUMBER = 255, 63
_MOST_HARD_LEVELS = 8


class Marks(NamedTuple):
    """A whole number for each pixel. A soft mask has been cut at half of its peak."""

    values: Values
    is_soft: bool = False
    is_alpha: bool = False


class Rule(NamedTuple):
    """The foreground is the `chosen` values, or else all over zero, except any `void` one."""

    notes: list[str]
    chosen: tuple[int, ...] = ()
    void: int | None = None

    def __call__(self, values: Values) -> Bool[np.ndarray, "*sides"]:
        return np.isin(values, self.chosen) if self.chosen else (values > 0) & (values != self.void)


def of_file(path: Path) -> Marks:
    stored, is_lossy = pictures.read_stored(path)
    try:
        return of_array(stored, is_lossy)
    except InputError as error:
        raise Unreadable(f"{path}: {error}") from None


def of_array(stored: np.ndarray, is_lossy: bool = False) -> Marks:
    """From `[height, width]`, or with grey or colour and perhaps alpha on a last axis."""
    if not np.isfinite(stored).all():
        raise InputError("A mask holds NaN or infinite values. Replace or remove them.")
    colours, is_alpha = _painted(
        np.atleast_3d(stored.view(np.uint8) if stored.dtype == bool else stored)
    )
    levels = colours.max(-1) if colours.shape[2] > 1 else colours[..., 0]
    peak = levels.max()
    if is_lossy or (colours.dtype.kind == "f" and (colours % 1).any()) or _has_slopes(levels):
        full, half = (1, 0.5) if peak <= 1 else (255, peak / 2)
        return Marks((levels > half) * np.uint8(full), True, is_alpha)
    if (colours == colours[..., :1]).all():
        return Marks(
            levels.astype(np.int64) if levels.dtype.kind == "f" else levels, False, is_alpha
        )
    packed = _COLOUR + colours.astype(np.int64) @ (2**16, 2**8, 1)
    return Marks(np.where((colours == colours[..., :1]).all(-1), levels, packed).astype(np.int64))


def look_like_masks(paths: Sequence[Path]) -> bool:
    """Whether, in a few of these files, most pixels lie in flat areas."""

    def looks_so(path: Path) -> bool:
        try:
            stored, is_lossy = pictures.read_stored(path)
        except Unreadable:
            return True
        levels = np.atleast_3d(stored)[..., :3].max(-1).astype(float)
        if is_lossy:
            return bool((np.minimum(levels, levels.max() - levels) < 16).mean() > 0.95)
        return bool((levels == np.roll(levels, 1, 1)).mean() > 0.7 and not _has_slopes(levels))

    return all(map(looks_so, paths[:: max(len(paths) // 5, 1)][:5]))


def choose_rule(survey: "Survey", foreground: str) -> Rule:
    """`foreground` is what the user has said, if anything."""
    pixels, notes = survey.pixels, list[str]()
    if foreground:
        rule = Rule(notes, _parsed(foreground, pixels))
    else:
        _require_a_zero(pixels)
        rule = Rule(notes, void=survey.likely_void)
    values = np.array(sorted(pixels), np.int64)
    inside = values[rule(values)].tolist()
    share = sum(pixels[value] for value in inside) / max(pixels.total(), 1)
    notes.append(
        f"In the masks, the foreground is {listed(inside)} ({share:.1%} of the pixels), and the "
        f"background is {listed(values[~rule(values)].tolist())}."
    )
    if rule.void:
        notes.append(f"{_VOID} is taken to mean unlabelled. --foreground sets the values outright.")
    if len(inside) > 1 and not foreground:
        notes.append(f"The values {listed(inside)} are merged. --classes=all keeps them apart.")
    if share > 0.5 and not foreground:
        notes.append("Most pixels are foreground. If the masks are inverted, pass --foreground=0.")
    notes += survey.notes()
    return rule


@dataclasses.dataclass
class Survey:
    """The values that the masks of a data set hold."""

    pixels: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    soft: int = 0
    alpha: int = 0
    has_both: bool = False  # Some masks may mark the foreground with 1, and others with 255.

    @classmethod
    def of(cls, masks: Iterable[Marks]) -> Self:
        survey = cls()
        for marks in masks:
            survey._add(marks)
        return survey

    @property
    def likely_void(self) -> int | None:
        """Beside small class numbers, 255 is the usual mark of what is unlabelled."""
        numbered = sum(count for value, count in self.pixels.items() if 0 < value != _VOID)
        is_numbered = all(x <= _LARGEST_CLASS_NUMBER for x in self.pixels if x != _VOID)
        has_void = self.has_both and is_numbered and 2 * numbered > self.pixels[_VOID]
        return _VOID if has_void else None

    def notes(self) -> Iterator[str]:
        if self.soft:
            yield f"{self.soft:,} masks have soft edges, and are cut at half of their peak."
        if self.alpha:
            yield f"{self.alpha:,} masks are drawn on a clear layer, and are read by alpha."

    def _add(self, marks: Marks) -> None:
        values, counts = np.unique(marks.values, return_counts=True)
        self.pixels.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        self.soft += marks.is_soft
        self.alpha += marks.is_alpha
        self.has_both |= _VOID in values and (values > 0).sum() > 1


def _painted(stored: np.ndarray) -> tuple[np.ndarray, bool]:
    """The colours; or the alpha, if the mask is a stroke on a clear layer."""
    if stored.shape[2] not in (2, 4):
        return stored, False
    colours, alpha = stored[..., :-1], stored[..., -1:]
    if alpha.min() == alpha.max() and (alpha.any() or colours.min() < colours.max()):
        return colours, False
    is_black = ~colours[alpha[..., 0] > 0].any(-1)
    if is_black.size and 0.05 < is_black.mean() < 1:  # It has a background of its own.
        return colours * (alpha > 0), False
    return alpha, True


def _has_slopes(levels: np.ndarray) -> bool:
    """On a soft edge nearly every pixel has a brighter neighbour. Numbered objects are flat."""
    peak = levels.max()
    between = (levels > 0) & (levels < peak)
    if peak <= _LARGEST_CLASS_NUMBER or len(np.unique(levels[between])) < _MOST_HARD_LEVELS:
        return False
    return bool((ndimage.maximum_filter(levels, 3) > levels)[between].mean() > 2 / 3)


def _require_a_zero(pixels: collections.Counter[int]) -> None:
    if len(pixels) > 1 and min(pixels) > 0:
        readings = {
            flags(foreground=text_of(value)): f"{count / pixels.total():.1%} of the pixels"
            for value, count in sorted(pixels.most_common(12))
        }
        raise choices(
            f"No mask has a zero for its background. Their values are {listed(sorted(pixels))}. "
            "One of them, or several between commas, may be the foreground.",
            readings,
        )


def _parsed(foreground: str, pixels: collections.Counter[int]) -> tuple[int, ...]:
    try:
        chosen = tuple(value_of(text.strip()) for text in foreground.split(","))
    except ValueError:
        chosen = ()
    if not pixels.keys() & set(chosen):
        raise InputError(
            f"--foreground={foreground} names none of the masks' values, which are "
            f"{listed(sorted(pixels))}. Give some of them, between commas."
        )
    return tuple(value for value in chosen if value in pixels)


def value_of(text: str) -> int:
    """A whole number, or a colour such as #ff0000. Anything else raises a `ValueError`."""
    if not text.startswith("#"):
        return int(text)
    red, green, blue = bytes.fromhex(text[1:])
    return red if red == green == blue else _COLOUR + int(text[1:], 16)


def palette(values: Sequence[int]) -> np.ndarray:
    """The pixel of each value: a number in the smallest type that holds all, or else a colour."""
    if max(values) < _COLOUR:
        return np.array(values, np.result_type(*map(np.min_scalar_type, values)))
    colours = [[*(x - _COLOUR).to_bytes(3)] if x >= _COLOUR else [x] * 3 for x in values]
    return np.array(colours, np.uint8)


def text_of(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def listed(values: Sequence[int]) -> str:
    if len(values) > 10:
        return f"{len(values):,} values from {text_of(values[0])} to {text_of(values[-1])}"
    return abridged([text_of(value) for value in values]) or "no value"
