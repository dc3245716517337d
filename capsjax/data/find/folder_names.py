"""What a set of folders is named like, if that is no set of classes."""

import collections
import re
from collections.abc import Collection

from capsjax import names

_OF_CASES = "patient pat pt pid subject subj sub id participant case study exam series scan donor"
_WORDS = {
    "patients or cases": {*_OF_CASES.split(), "mouse", "slide", "video", "p", "s"},
    "sites": {*names.SITE_WORDS, "clinic", "institution", "vendor", "lab", "cohort", "source"},
    "parts of one set": {*names.PART_WORDS, "base", "set", "disk", "dvd", "folder", "session"},
}
FEWEST_CASES = 5  # Fewer folders say nothing by their number.


def kind_of_folders(folders: Collection[str]) -> str:
    """What they are named like, if that is no class. Classes too may be numbered, from 0 or 1."""
    if len(folders) < 2:
        return ""
    firsts = collections.Counter(names.words(x)[:1] for x in folders)
    [(first, count)] = firsts.most_common(1)
    are_numbered = 2 * sum(bool(re.search(r"\d|[a-z_ -][A-Z]$", x)) for x in folders) > len(folders)
    for kind, words in _WORDS.items():
        is_marked = not words.isdisjoint(first) and 4 * count > 3 * len(folders)
        if is_marked and (are_numbered or (len(first[0]) > 3 and kind != "parts of one set")):
            return kind
        ends_so = all(
            x[1:] and x[-1] in words and len(x[-1]) > 1 for x in map(names.words, folders)
        )
        if are_numbered and ends_so:
            return kind
    return "patients or cases" if _are_ids(folders) else ""


def _are_ids(folders: Collection[str]) -> bool:
    """UIDs, digests, or long numbers with gaps. A year, or WordNet's n01440764, is a class."""
    if all(re.fullmatch(r"[\d.]{20,}|[\da-f-]{24,}|(TCGA|LIDC)-.*", x) for x in folders):
        return True
    numbers = [re.fullmatch(r"(?!n\d{8}|(?:19|20)\d\d$)\D*(\d{4,})", x) for x in folders]
    is_long = len(folders) >= FEWEST_CASES and all(numbers)
    return is_long and max(int(x[1][:18]) for x in numbers if x) > 2 * len(folders)
