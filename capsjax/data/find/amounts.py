"""Labels that are numbers: the names of classes, or the values of a regression."""

from collections.abc import Sequence

import numpy as np

from capsjax import names
from capsjax.data.find.list_text import SUFFIXES
from capsjax.data.index import Index
from capsjax.data.reading import Reading, choices, flags
from capsjax.errors import InputError
from capsjax.messages import abridged, counted
from capsjax.tasks import numbers
from capsjax.tasks.numbers import Told

_LEAST_SHARE_OF_NUMBERS = 0.8  # The rest are then slips, which are named.
_NAMELESS = ("folder", "first", "last")


def numbers_of(texts: Sequence[str]) -> np.ndarray:
    """Empty unless the texts are mostly numbers. "0,3" is two labels if both also occur alone."""
    known, given = numbers.numbers_in(texts), [x for x in texts if not numbers.is_missing(x)]
    parts = {part.strip() for text in known if "," in text for part in text.split(",")}
    found = [known[text] for text in given if text in known]
    are_joined = parts and parts <= known.keys()
    return np.array(
        [] if are_joined or len(found) < _LEAST_SHARE_OF_NUMBERS * len(given) else found
    )


def require_one_reading(found: np.ndarray, place: str, may_be_numbered: bool = True) -> None:
    """`place` is what a flag would call these labels."""
    if numbers.may_be_either(found, may_be_numbered):
        distinct = np.unique(found[np.isfinite(found)])
        readings = {
            flags(target=place): "they are amounts, such as ages, to predict as numbers",
            flags(label=place): f"they are the names of {len(distinct):,} classes",
        }
        span = f"from {distinct[0]:.0f} to {distinct[-1]:.0f}"
        raise choices(f"The labels are {len(distinct):,} whole numbers, {span}.", readings)


def of_a_guess(place: str) -> str:
    return f"Fractions are read as a regression. For classes, pass {flags(label=place)}."


def of_the_missing(count: int, first: str) -> str:
    return f"Left out, for lack of a target: {counted(count, 'case')}, such as {first}."


def settled(index: Index, reading: Reading) -> Index:
    """With classes in `labels`, or else with plain numbers in `targets`, and "nan" for a gap."""
    told, entries = _told(index, reading), index.entries
    if not entries or entries[0].masks:
        return index
    if not index.target_names:
        found = numbers_of([label for entry in entries for label in entry.labels])
        has_one_each = all(len(entry.labels) == 1 for entry in entries)
        if told is Told.NOTHING and has_one_each:
            place = index.labels_in
            is_unnamed = place in _NAMELESS or place.isdecimal() or names.mentions_labels(place)
            require_one_reading(found, place, is_unnamed)
        if told is not Told.VALUES:
            return index
        if not has_one_each:
            raise InputError("A case has several labels, and no value. Name some with --target.")
    headings = index.target_names or ("value",)
    texts = zip(*(entry.targets or entry.labels or ("",) for entry in entries), strict=True)
    rows = zip(*map(_column, texts, headings, [index] * len(headings)), strict=True)
    entries = [x._replace(labels=(), targets=row) for x, row in zip(entries, rows, strict=True)]
    lacking = [x.name for x in entries if set(x.targets) == {"nan"}]
    notes = [of_a_guess(headings[0])] if told is not Told.VALUES else []
    notes += [of_the_missing(len(lacking), lacking[0])] if lacking else []
    if not (entries := [x for x in entries if set(x.targets) != {"nan"}]):
        raise InputError(f"No case has a value for {abridged(headings)}.")
    headings = (
        tuple("value" if x in _NAMELESS or x.isdecimal() else x for x in headings[:1])
        + headings[1:]
    )
    return index._replace(entries=entries, notes=index.notes + notes, target_names=headings)


def _told(index: Index, reading: Reading) -> Told:
    """The name of a list alone says nothing of what its labels are."""
    names_lists = all(x.lower().endswith(SUFFIXES) for x in reading.label.split(","))
    told = reading._replace(label="").told if names_lists else reading.told
    return index.told if told is Told.NOTHING else told


def _column(texts: Sequence[str], heading: str, index: Index) -> list[str]:
    known = numbers.numbers_in(texts)
    for entry, text in zip(index.entries, texts, strict=True):
        if text not in known and not numbers.is_missing(text):
            where = "".join(f" in {path}" for path in index.sources[:1])
            raise InputError(
                f"The target {heading!r} of {entry.name} is {text!r}{where}, which is not "
                "plainly a finite number. Write it like 1250.5, or leave it empty."
            )
    return [repr(known.get(text, np.nan)) for text in texts]
