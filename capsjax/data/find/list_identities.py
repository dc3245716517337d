"""The column of a list that says whose each case is."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from capsjax import names
from capsjax.data.find.list_text import ListFile

_ID = "(id|uid|instanceuid|no|nr|num|number|code|key|identifier)"
_OF_PEOPLE = re.compile(
    rf"(anon\w*)?((patient|pat|pt|subject|subj|participant)({_ID}|name)?|mrn|pid|medicalrecord{_ID})"
)
_OF_SOURCES = re.compile(
    r"(person|donor|animal|mouse|case|study|exam|accession|series|scan|slide|specimen|lesion|nodule"
    rf"|video|volume|recording|(source|original|parent)(image|file)){_ID}?"
)
_FEWEST_SOURCES = 4


def is_of_identities(heading: str) -> bool:
    return any(x.fullmatch(names.letters(heading)) for x in (_OF_PEOPLE, _OF_SOURCES))


def identity_column(table: ListFile, taken: Collection[int] = ()) -> int | None:
    """That of the patients or else of the largest other sources, such as lesions or slides.

    A bare heading such as "lesion" may be over kinds, so its values must then have numbers.
    """

    def is_of_sources(column: int) -> bool:
        heading, values = names.letters(table.header[column]), table.contents[column]
        are_ids = re.search(f"{_ID}$", heading) or 2 * sum(
            bool(re.search(r"\d", x)) for x in values
        ) > len(values)
        return bool(_OF_SOURCES.fullmatch(heading) and are_ids) and len(values) >= _FEWEST_SOURCES

    free = [x for x in table.header if x not in taken and len(table.contents[x]) > 1]
    people = [x for x in free if _OF_PEOPLE.fullmatch(names.letters(table.header[x]))]
    sizes = {x: len(table.contents[x]) for x in people or filter(is_of_sources, free)}
    return (max if people else min)(sizes, key=sizes.__getitem__, default=None)


def identities(table: ListFile, column: int, paths: Iterable[Path]) -> dict[str, dict[Path, str]]:
    """For an `Index`, from the image of each line."""
    each = zip(paths, table.values(column), strict=True)
    known = {path: names.plain(x) for path, x in each if not names.is_unknown(x)}
    return {names.plain(table.header[column]): known}
