"""Cases that have a file for each channel, as "case1_t1.nii.gz" and "case1_flair.nii.gz" are."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find.tree import File
from capsjax.data.formats import suffixes

_USUAL = re.compile(
    r"t[12](w|n|f|c|w?ce|gd|post|pre|star)?|flair|pdw?|adc|dwi|hbv|swi|ct|pet|pt|suv"
)


def ending_of(path: Path) -> tuple[Path, str]:
    """A case's path without its contrast, and the contrast, which is its name's last word."""
    *_, ending = re.split(r"[\W_]", stem := suffixes.stem_of(path.name))
    case = stem.removesuffix(ending)[:-1]
    return path.parent / case, names.plain(ending)


def is_usual(name: str) -> bool:
    return bool(_USUAL.fullmatch(names.plain(name)))


def among(images: Sequence[File], masks: Iterable[Path]) -> tuple[str, ...]:
    """The usual contrasts that most cases have several of, unless masks are named by them too."""
    endings = [x for x in (ending_of(file.path) for file in images) if is_usual(x[1])]
    found = {ending for _, ending in endings}
    cases = {case for case, _ in endings}
    of_masks = {x for path in masks for x in re.split(r"[\W_]", names.plain(path.name))}
    are_channels = len(endings) > max(1.5 * len(cases), len(images) / 2)
    return tuple(sorted(found)) if are_channels and len(found & of_masks) < 2 else ()


def with_fields(files: Iterable[File], contrasts: Sequence[str]) -> list[File]:
    """Those that end in one of these, as a template would find them."""
    return [
        file._replace(fields=(("case", case.name), ("place", str(case)), ("channel", ending)))
        for file in files
        for case, ending in [ending_of(file.path)]
        if ending in contrasts
    ]
