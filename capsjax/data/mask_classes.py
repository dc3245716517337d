"""Which class each value of a mask stands for, in a data set of structures."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from capsjax.data import masks, names
from capsjax.data.readers.reading import Declared, Reading, flags
from capsjax.errors import InputError
from capsjax.tasks.kinds.masks import CLASS_NAMES
from capsjax.tasks.kinds.structures import OUTSIDE, VOID

_BACKGROUND = CLASS_NAMES[0]


class Classes(NamedTuple):
    """The background comes first.

    Attributes:
        values: the one that marks each class in a predicted mask.
        numbers: the class of every value that the masks hold, or `VOID`.
    """

    names: Sequence[str]
    values: Sequence[int]
    numbers: Mapping[int, int]
    notes: Sequence[str]

    def __call__(self, values: masks.Values) -> UInt8[np.ndarray, "*sides"]:
        known, numbers = zip(*sorted(self.numbers.items()), strict=True)
        table = np.array(numbers, np.uint8)
        return np.stack([table[np.searchsorted(known, plane)] for plane in values])


def choose_classes(
    survey: masks.Survey, reading: Reading, axes: int, declared: Declared = Declared()
) -> Classes:
    """Unless told otherwise, a volume's values are kept apart, and an image's are merged."""
    if reading.classes and reading.foreground:
        raise InputError("--foreground merges values, and --classes keeps them apart. Give one.")
    named = _named(reading.classes) if names.plain(reading.classes) not in ("", "all") else {}
    void, notes = _void(survey, reading, declared, named)
    pixels = collections.Counter({x: n for x, n in survey.pixels.items() if x not in void})
    counted = dataclasses.replace(survey, pixels=pixels, has_both=False)
    if reading.foreground or not (reading.classes or axes == 3 or declared.names):
        classes = _merged(counted, reading.foreground, 1 if axes == 3 else 255)
    else:
        classes = _apart(counted, named or _all_of(pixels, declared.names))
    numbers = dict(classes.numbers) | dict.fromkeys(void, VOID)
    return classes._replace(numbers=numbers, notes=[*classes.notes, *notes])


def _merged(survey: masks.Survey, foreground: str, mark: int) -> Classes:
    rule = masks.choose_rule(survey, foreground)
    numbers = {x: int(rule(np.array(x))) for x in survey.pixels}
    return Classes(CLASS_NAMES, (0, mark), numbers, rule.notes)


def _apart(survey: masks.Survey, named: Mapping[int, str]) -> Classes:
    """Values of one name are one class, and those without a name are the background."""
    pixels = survey.pixels
    class_names = list(dict.fromkeys([_BACKGROUND, *named.values()]))
    if len(class_names) > OUTSIDE:
        raise InputError(
            f"The masks have {len(class_names) - 1:,} structures, and the limit is {OUTSIDE - 1}. "
            "If they number objects of one kind, merge them with --foreground."
        )
    if named and not named.keys() & pixels.keys():
        raise InputError(
            f"--classes names none of the masks' values, which are {masks.listed(sorted(pixels))}."
        )
    numbers = {x: class_names.index(named.get(x, _BACKGROUND)) for x in sorted({*pixels, *named})}
    members = [[x for x in numbers if numbers[x] == n] for n in range(len(class_names))]
    meanings = [
        f"{masks.listed(values)} is {name}"
        for name, values in zip(class_names, members, strict=True)
        if [name] != list(map(masks.text_of, values))
    ]
    if unnamed := [x for x, name in named.items() if name == masks.text_of(x)]:
        example = flags(classes=f"{masks.text_of(unnamed[0])}=NAME,…")
        meanings.append(f"{masks.listed(unnamed)} are kept apart, and {example} names them")
    notes = [f"In the masks, {'; '.join(meanings)}.", *survey.notes()]
    return Classes(class_names, [min(x, default=0) for x in members], numbers, notes)


def _all_of(pixels: collections.Counter[int], declared: Mapping[int, str]) -> dict[int, str]:
    if 0 not in pixels and len(pixels) > 1:
        raise InputError(
            "No mask has a zero for its background. Their values are "
            f"{masks.listed(sorted(pixels))}. List those of the structures, as in --classes=1,3."
        )
    return {x: declared.get(x) or masks.text_of(x) for x in sorted(pixels) if x}


def _named(text: str) -> dict[int, str]:
    """From "1=liver,2=tumour", or from "1,2"."""
    parts = [part.partition("=") for part in text.split(",") if part.strip()]
    values = _values([value for value, _, _ in parts], flags(classes=text))
    if len(set(values)) < len(values):
        raise InputError(f"{flags(classes=text)} names a value twice.")
    given = [name.strip() or masks.text_of(x) for x, (*_, name) in zip(values, parts, strict=True)]
    usual = names.spellings(given)
    is_background = [names.plain(name) == _BACKGROUND for name in given]
    each = zip(values, given, is_background, strict=True)
    return {x: _BACKGROUND if is_it else usual[name] for x, name, is_it in each}


def _void(
    survey: masks.Survey, reading: Reading, declared: Declared, named: Mapping[int, str]
) -> tuple[list[int], list[str]]:
    """The void values that the masks hold, and a note on them."""
    if names.plain(reading.void) == "none":
        return [], []
    cure = ""
    if reading.void:
        wanted = _values(reading.void.split(","), flags(void=reading.void))
    elif declared.names:
        wanted = list(declared.void)
    else:
        guess, is_said = survey.likely_void, reading.foreground or survey.likely_void in named
        wanted, cure = [guess] if guess and not is_said else [], " --void=none makes it a class."
    if not (void := [x for x in wanted if x in survey.pixels]):
        return [], [f"No mask has the void value {reading.void}."] if reading.void else []
    share = sum(survey.pixels[x] for x in void) / survey.pixels.total()
    return void, [
        f"{masks.listed(void)} is void ({share:.1%} of the pixels), and is neither learned nor "
        f"measured.{cure}"
    ]


def _values(texts: Sequence[str], typed: str) -> list[int]:
    try:
        return [masks.value_of(text.strip()) for text in texts]
    except ValueError:
        raise InputError(
            f"{typed} needs whole numbers, or colours such as #ff0000, between commas."
        ) from None
