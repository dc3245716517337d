"""Which class each value of a mask stands for. One rule holds for images, volumes and arrays."""

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsjax import names
from capsjax.data.formats import masks
from capsjax.data.formats.masks import WHITE, Marks, listed, text_of
from capsjax.data.index import Declared, Entry, Index
from capsjax.data.read import mask_guesses, structure_files
from capsjax.data.read.mask_survey import Sharpening, Survey, Tallies
from capsjax.data.reading import Reading, flags
from capsjax.errors import InputError
from capsjax.messages import abridged, counted
from capsjax.ops.counting import divide_up
from capsjax.tasks.overlap import OUTSIDE, VOID, Mask
from capsjax.tasks.structures import BACKGROUND, FOREGROUND, Structures

Named = Mapping[int, str]  # The values that mark a structure. Those of one name are one.


class MaskClasses(NamedTuple):
    """What turns the masks of a data set into class numbers.

    Attributes:
        numbers: the class of every value that the masks hold, or `VOID`.
        by_file: the class of each file's name, if each structure has its own files.
    """

    task: Structures
    numbers: Mapping[int, int]
    sharpening: Sharpening
    notes: Sequence[str]
    by_file: Mapping[str, int] = {}

    def mask_of(self, entry: Entry, read: Callable[[Path], Marks]) -> Mask:
        """Where files overlap, the later class holds. One file is in memory at a time."""
        if self.by_file:
            mask = self._of_structure_files(entry, read)
        else:
            mask = functools.reduce(np.maximum, (self.classes_of(read(x)) for x in entry.masks))
        if entry.within:
            outside = ~np.any([Sharpening()(read(path)) > 0 for path in entry.within], 0)
            mask[outside] = np.where(mask[outside] == 0, OUTSIDE, VOID)
        return mask

    def classes_of(self, marks: Marks) -> Mask:
        known, numbers = map(np.array, zip(*sorted(self.numbers.items()), strict=True))
        table, values = numbers.astype(np.uint8), self.sharpening(marks)
        slabs = np.array_split(values, divide_up(values.size, 2**20))  # An index has 64 bits.
        return np.concatenate([table[known.searchsorted(slab)] for slab in slabs])

    def _of_structure_files(self, entry: Entry, read: Callable[[Path], Marks]) -> Mask:
        """Where they overlap, the smaller structure holds, as a tumour does in its organ."""
        mask: Any = None
        sizes = np.full(VOID + 1, np.inf)
        sizes[VOID] = 0
        for path, name in zip(entry.masks, structure_files.names_in(entry), strict=True):
            own = self.classes_of(read(path))
            mask = np.zeros_like(own) if mask is None else mask
            if number := self.by_file.get(names.plain(name)):
                sizes[number] = np.count_nonzero(inside := own == 1)
                mask[inside] = np.where(sizes[mask[inside]] > sizes[number], number, mask[inside])
                mask[own == VOID] = VOID
        return mask


def choose_classes(
    all_marks: Callable[[], Iterable[Marks]], reading: Reading, index: Index | None = None
) -> MaskClasses:
    """Values stay apart unless they evidently mark one thing. What is ambiguous is refused."""
    if reading.classes and reading.foreground:
        raise InputError("--foreground merges values, and --classes keeps them apart. Give one.")
    entries, declared = (index.entries, index.declared) if index else ([], Declared())
    asked = _asked_for(reading)
    survey = Survey.of(all_marks, asked)
    if survey.has_several_hues and not reading.foreground:
        raise InputError(
            "The masks are JPEGs in several colours, which JPEG has blurred. Save them as PNG to "
            "keep the colours apart, or merge them with --foreground=all."
        )
    void, void_notes = _void(survey, reading, declared, asked)
    pixels = collections.Counter({x: n for x, n in survey.pixels.items() if x not in void})
    marked = sorted(pixels.keys() - {0})
    are_binary = set(marked) <= {1, WHITE}
    files = [] if reading.foreground else structure_files.structures_in(entries, are_binary)
    notes: list[str] = []
    if asked and not files:
        _require_some(asked, pixels, reading)
        named = asked
    elif reading.foreground or files:
        named = dict.fromkeys(marked, FOREGROUND)
    elif reading.classes or declared.names or declared.regions:
        mask_guesses.require_a_zero(pixels)
        named = {x: declared.names.get(x) or text_of(x) for x in marked}
    else:
        is_one, notes = mask_guesses.are_one_structure(
            survey, pixels, doubts_white=not reading.void
        )
        named = {x: FOREGROUND if is_one else text_of(x) for x in marked}

    class_names = list(dict.fromkeys([BACKGROUND, *(named.values() or [FOREGROUND])]))
    _require_few_enough(len(class_names) - 1)
    numbers = {x: class_names.index(named.get(x, BACKGROUND)) for x in sorted({*pixels, *named})}
    members = [[x for x in numbers if numbers[x] == n] for n in range(len(class_names))]
    values = [max(x, key=lambda x: (x == 0, pixels[x]), default=0) for x in members]
    regions = {} if reading.foreground or asked else _regions(declared, numbers)
    task = Structures(tuple(class_names), tuple(values), tuple(regions.items()))
    numbers |= dict.fromkeys(void, VOID)
    others = [*void_notes, *survey.notes()]
    if files:
        task, note = structure_files.task_of(files, asked, reading)
        _require_few_enough(task.classes - 1)
        by_file = {names.plain(name): number for number, name in enumerate(task.class_names)}
        return MaskClasses(task, numbers, survey.sharpening, [note, *others], by_file)
    notes = [*_describe(task, members, survey.pixels), *notes, *others]
    if several := [entry.path.name for entry in entries if len(entry.masks) > 1]:
        notes.append(
            f"Several masks are joined for {counted(len(several), 'image')}, such as {several[0]}."
        )
    return MaskClasses(task, numbers, survey.sharpening, notes)


def _asked_for(reading: Reading) -> Named:
    """Empty for "all"."""
    if names.plain(reading.classes or reading.foreground) in ("", "all"):
        return {}
    if reading.classes:
        return _named(reading.classes)
    values = _values(reading.foreground.split(","), flags(foreground=reading.foreground))
    return dict.fromkeys(values, FOREGROUND)


def _require_some(named: Named, pixels: Collection[int], reading: Reading) -> None:
    if named.keys().isdisjoint(pixels):
        flag = "--classes" if reading.classes else "--foreground"
        raise InputError(
            f"{flag} names none of the masks' values, which are {listed(sorted(pixels))}."
        )


def _require_few_enough(structures: int) -> None:
    if structures >= OUTSIDE:
        raise InputError(
            f"The masks have {structures:,} structures, and the limit is {OUTSIDE - 1}. If they "
            "number objects of one kind, merge them with --foreground=all."
        )


def _void(
    survey: Survey, reading: Reading, declared: Declared, named: Named
) -> tuple[list[int], list[str]]:
    """The void values that the masks hold, and a note on them."""
    if names.plain(reading.void) == "none":
        return [], []
    wanted, cure = list(declared.void), ""
    if reading.void:
        wanted = _values(reading.void.split(","), flags(void=reading.void))
    elif not declared.names and WHITE not in named and mask_guesses.white_is_void(survey):
        wanted, cure = [WHITE], " --void=none makes it a class."
    if not (void := [x for x in wanted if x in survey.pixels]):
        return [], [f"No mask has the void value {reading.void}."] if reading.void else []
    share = sum(survey.pixels[x] for x in void) / survey.pixels.total()
    return void, [
        f"{listed(void)} is void ({share:.1%} of the pixels), and is neither learned nor "
        f"measured.{cure}"
    ]


def _regions(declared: Declared, numbers: Mapping[int, int]) -> dict[str, tuple[int, ...]]:
    """Those of which the masks hold any part."""
    each = {
        name: tuple(sorted({numbers[x] for x in values if numbers.get(x)}))
        for name, values in declared.regions.items()
    }
    return {name: classes for name, classes in each.items() if classes}


def _describe(task: Structures, members: Sequence[list[int]], pixels: Tallies) -> Iterator[str]:
    if task.class_names == (BACKGROUND, FOREGROUND):
        share = sum(pixels[value] for value in members[1]) / max(pixels.total(), 1)
        yield (
            f"In the masks, the foreground is {listed(members[1])} ({share:.1%} of the pixels), "
            f"and the background is {listed(members[0])}."
        )
        return
    each = list(zip(task.class_names, members, strict=True))
    unnamed = [values[0] for name, values in each if [name] == list(map(text_of, values))]
    meanings = [f"{listed(x)} is {name}" for name, x in each if not set(x) & set(unnamed)]
    if unnamed:
        example = flags(classes=f"{text_of(unnamed[0])}=NAME,…")
        meanings.append(f"{listed(unnamed)} are kept apart")
        meanings.append(f"{example} names them, and --foreground=all merges them")
    yield f"In the masks, {'; '.join(meanings)}."
    if task.regions:
        yield f"What is measured are the regions of dataset.json: {abridged(list(task.measured))}."


def _named(text: str) -> dict[int, str]:
    """From "1=liver,2=tumour", or from "1,2"."""
    parts = [part.partition("=") for part in text.split(",") if part.strip()]
    values = _values([value for value, _, _ in parts], flags(classes=text))
    if len(set(values)) < len(values):
        raise InputError(f"{flags(classes=text)} names a value twice.")
    given = [name.strip() or text_of(x) for x, (*_, name) in zip(values, parts, strict=True)]
    usual = names.spellings(given)
    is_background = [names.plain(name) == BACKGROUND for name in given]
    each = zip(values, given, is_background, strict=True)
    return {x: BACKGROUND if is_it else usual[name] for x, name, is_it in each}


def _values(texts: Sequence[str], typed: str) -> list[int]:
    try:
        return [masks.value_of(text.strip()) for text in texts]
    except ValueError:
        raise InputError(
            f"{typed} needs whole numbers, or colours such as #ff0000, between commas."
        ) from None
