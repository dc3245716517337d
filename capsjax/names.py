"""Names as people type them."""

import collections
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
IMAGE_WORDS = frozenset(("image", "images", "img", "imgs"))
MASK_WORDS = frozenset(
    ("mask", "masks", "label", "labels", "annotation", "annotations", "seg", "segmentation")
    + ("segmentations", "gt", "groundtruth", "truth", "manual", "trimap", "trimaps")
    + ("msk", "anno", "annot", "groundtruths")
)
LABEL_WORDS = frozenset(
    ("label", "labels", "class", "classes", "classname", "classid", "category", "target", "tags")
    + ("diagnosis", "dx", "species", "breed", "emotion")
)
PART_WORDS = IMAGE_WORDS | {"part", "batch", "shard", "chunk", "fold", "split", "subset"}
SITE_WORDS = frozenset(("site", "centre", "center", "hospital", "scanner", "camera"))
# These say nothing about what a folder's images show.
EMPTY_WORDS = IMAGE_WORDS | {"set", "data", "dataset", "all", "unknown", "unlabeled", "unlabelled"}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NO_NUMBER = re.compile(r"nan|-?inf(inity)?|n/?a|null|#.+[!?A]", re.IGNORECASE)
_UNKNOWN = {
    "",
    "na",
    "nan",
    "none",
    "null",
    "unknown",
    "anon",
    "anonymous",
    "anonymized",
    "anonymised",
}


def tidy(name: str) -> str:
    """Without stray spaces, and with accents stored one way, whichever system wrote them."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def plain(name: str) -> str:
    return tidy(name).casefold()


@functools.lru_cache(2**14)
def words(name: str) -> tuple[str, ...]:
    """Those of "leftMask_2nd" are left, mask and nd."""
    return tuple(re.findall(r"[^\W\d_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def letters(name: str) -> str:
    """Without case, spaces or punctuation, so that "Patient ID" is "patient_id"."""
    return re.sub(r"[\W_]", "", plain(name))


def without_zeros(name: str) -> str:
    """Those before a number, which spreadsheets drop and programs add."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name)


def is_unknown(identity: str) -> bool:
    """Whether this stands where an id is missing, so that its cases need not belong together."""
    return letters(identity) in _UNKNOWN


def mentions_labels(heading: str) -> bool:
    return not LABEL_WORDS.isdisjoint(words(heading))


def gaps_among(labels: Collection[str]) -> list[str]:
    """What a program has put for a missing value, among labels that are numbers."""
    gaps = sorted(filter(_NO_NUMBER.fullmatch, labels))
    return gaps if sum(map(str.isdecimal, labels)) == len(labels) - len(gaps) > 0 else []


def split_in(*names: str) -> str | None:
    """The split that the first of these names to mention one does, as "test_images" does."""
    return next((SPLITS[x] for name in names for x in words(name) if x in SPLITS), None)


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to its commonest spelling. Single letters keep their case, as in EMNIST."""

    def key(name: str) -> str:
        core = tidy(name.translate(_FULL_WIDTH)).rstrip(".\0") or name
        return core.casefold() if len(core) > 1 else core

    counts = collections.Counter(names)
    usual = {
        key(name): tidy(name)
        for name in sorted(counts, key=lambda x: (counts[x], x.isascii(), -len(tidy(x)), x))
    }
    return {name: usual[key(name)] for name in counts}


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value, and then words by the alphabet."""

    def key(name: str) -> tuple[int, Decimal | str, str]:
        return (0, Decimal(name), name) if name.isdecimal() else (1, plain(name), name)

    return tuple(sorted(set(names), key=key))
