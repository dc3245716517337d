"""Cases that have a file for each channel, as "case1_t1.nii.gz" and "case1_flair.nii.gz" are."""

import collections
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.formats import suffixes

_USUAL = re.compile(r"t[12](w|n|f|c|ce|gd|post|pre|star)?|flair|pdw?|adc|dwi|hbv|swi|ct|pet|pt|suv")


def ending_of(path: Path) -> tuple[Path, str]:
    """A case's path without its contrast, and the contrast, which is its name's last word."""
    *_, ending = re.split(r"[\W_]", stem := suffixes.stem_of(path.name))
    case = stem.removesuffix(ending)[:-1]
    return path.parent / case, names.plain(ending)


def among(images: Sequence[Path], masks: Iterable[Path]) -> tuple[str, ...]:
    """The usual contrasts that most cases have several of, unless masks are named by them too."""
    endings = [x for x in map(ending_of, images) if _USUAL.fullmatch(x[1])]
    found = {ending for _, ending in endings}
    cases = {case for case, _ in endings}
    of_masks = {x for path in masks for x in re.split(r"[\W_]", names.plain(path.name))}
    are_channels = len(endings) > max(1.5 * len(cases), len(images) / 2)
    return tuple(sorted(found)) if are_channels and len(found & of_masks) < 2 else ()


def grouped(
    paths: Iterable[Path], contrasts: Sequence[str]
) -> tuple[dict[Path, tuple[Path, ...]], list[str]]:
    """The files of each whole case in the contrasts' order, and what is wrong with the others."""
    cases = collections.defaultdict[Path, dict[str, list[Path]]](dict)
    for path in paths:
        case, ending = ending_of(path)
        if ending in contrasts:
            cases[case].setdefault(ending, []).append(path)
    whole, faults = {}, []
    for case, files in cases.items():
        if missing := [x for x in contrasts if x not in files]:
            faults.append(f"{case}: it has no file that ends in {' or '.join(missing)}")
        elif twice := [x for x in files.values() if len(x) > 1]:
            faults.append(f"{case}: it has both {twice[0][0].name} and {twice[0][1].name}")
        else:
            whole[case] = tuple(files[x][0] for x in contrasts)
    return whole, faults
