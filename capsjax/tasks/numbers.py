"""Whether labels that are numbers name classes, or are amounts to predict."""

import enum
import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np
from jaxtyping import Float

_MOST_FOR_A_FEW = 15
_FULLEST_GAPS = 0.1  # The share of a numbering's numbers that may go unused.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_MISSING = re.compile(r"|-+|\.|\?|–|nan|n/?a|null|none|missing|unknown|#.+[!?A]", re.IGNORECASE)


class Told(enum.Enum):
    """What has been said of the labels."""

    NOTHING = enum.auto()
    LABELS = enum.auto()  # --label has named them.
    NAMES = enum.auto()  # A file or a trained model has them as the names of classes.
    VALUES = enum.auto()


def are_fractions(numbers: Float[np.ndarray, "..."]) -> bool:
    return bool((numbers[np.isfinite(numbers)] % 1).any())


def are_values(numbers: Float[np.ndarray, "..."], told: Told) -> bool:
    """Fractions that mostly occur once can be no classes, whatever flag has named them."""
    if told is Told.NAMES or (told is Told.LABELS and 2 * len(np.unique(numbers)) <= numbers.size):
        return False
    return told is Told.VALUES or are_fractions(numbers)


def may_be_either(numbers: Float[np.ndarray, "..."], may_be_numbered: bool = True) -> bool:
    """Whether these are many whole numbers. Classes are usually numbered from 0 or 1."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) <= _MOST_FOR_A_FEW or are_fractions(distinct):
        return False
    is_full = len(distinct) >= (1 - _FULLEST_GAPS) * distinct[-1]
    is_a_numbering = distinct[0] in (0, 1) and is_full and 2 * len(distinct) <= numbers.size
    return not (may_be_numbered and is_a_numbering)


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text.strip()))


def numbers_in(texts: Iterable[str]) -> dict[str, float]:
    """Those of one column's texts that are finite numbers, with a point or a decimal comma.

    A text such as 1,250 is none, unless the others show what its comma means."""
    tidy = {x: unicodedata.normalize("NFKC", x).strip().replace("−", "-") for x in set(texts)}
    with_commas = [x for x in tidy.values() if "," in x and _NUMBER.fullmatch(_with_a_point(x))]
    if not all(map(_THOUSANDS.fullmatch, with_commas)):
        tidy = {text: _with_a_point(x) for text, x in tidy.items()}
    elif _has_points(tidy.values()):
        tidy = {
            text: x.replace(",", "") if _THOUSANDS.fullmatch(x) else x for text, x in tidy.items()
        }
    found = {text: float(x) for text, x in tidy.items() if _NUMBER.fullmatch(x)}
    return {text: x for text, x in found.items() if np.isfinite(x)}


def _with_a_point(text: str) -> str:
    return text.replace(",", ".")


def _has_points(texts: Collection[str]) -> bool:
    return any("." in x and not is_missing(x) for x in texts)
