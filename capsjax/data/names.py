"""Names as people type them."""

import collections
import unicodedata
from collections.abc import Iterable

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def tidy(name: str) -> str:
    """Without stray spaces, and with accents stored one way, whichever system wrote them."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def plain(name: str) -> str:
    return tidy(name).casefold()


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to its commonest spelling. Single letters keep their case, as in EMNIST."""

    def key(name: str) -> str:
        return plain(name) if len(tidy(name)) > 1 else tidy(name)

    counts = collections.Counter(names)
    usual = {key(name): tidy(name) for name in sorted(counts, key=lambda x: (counts[x], x))}
    return {name: usual[key(name)] for name in counts}


def look_alikes(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in the width of their letters, or in punctuation at their ends."""
    firsts: dict[str, str] = {}
    pairs = []
    for name in names:
        core = unicodedata.normalize("NFKC", name).strip(".,;:!*_\0 ")
        if (first := firsts.setdefault(core, name)) != name:
            pairs.append((first, name))
    return pairs


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value, and then words by the alphabet."""
    return tuple(
        sorted(set(names), key=lambda x: (0, int(x), x) if x.isdecimal() else (1, plain(x), x))
    )
