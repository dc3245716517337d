"""What the path of a case says of the patient, or other source, that it comes from."""

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from capsjax import names


class Place(NamedTuple):
    """A case's folders and the stem of its name, in lower case, with its labels and its split."""

    folders: tuple[str, ...]
    stem: str
    labels: tuple[str, ...]
    split: str

    @property
    def path(self) -> str:
        return "/".join((*self.folders, self.stem))


# A name for each place, or None.
Names = list[str | None]

_START, _GAP = r"(?<![a-z])", r"[ _.-]*"
_NO_DATE = r"(?!\d|[_-]\d\d[_-]\d\d(?!\d))"
_NUMBER = (
    rf"{_GAP}(?:(?:id|no|nr){_GAP})?"
    rf"(?:(?<![a-z])([\da-f]{{8,}})(?![a-z\d])|(?:(?<![a-z])([a-z]{{1,3}}))?0*(\d+){_NO_DATE})"
)
_PERSON = re.compile(rf"{_START}(patient|subject|subj|participant|mrn){_NUMBER}")
_PUBLIC_ID = re.compile(
    r"(?<![a-z\d])(sub-[a-z\d]+|tcga-\w\w-\w{4}|lidc-idri-\d+|\d{3}_s_\d{4}|oas\d_?\d{4})(?![a-z\d])"
)
_OTHER_SOURCE = re.compile(
    rf"{_START}(?:(pat|pt|pid|sub|person|donor|animal|mouse|rat|case|study|exam|series|scan|slide"
    rf"|specimen|lesion|nodule|video|vid|clip|volume|vol|id){_NUMBER}|(?<!\d)(p)[_-]?0*(\d+)(?![a-z\d]))"
)
_PIECE = re.compile(
    rf"(.+?){_GAP}{_START}(?:(?:slice|frame|tile|patch|view|z|scan|series|visit|session|day){_GAP}\d"
    r"|(?<=\d[ _-])(?:left|right)(?![a-z]))"
)
_COUNTED = re.compile(r"(.*\d[a-z]*)[_-](\d{1,4})")
_CHANGE = (
    r"(?:aug|augment(?:ed|ation)?|[hv]?flip(?:ped|lr|tb|ud|[hv])?|mirror(?:ed)?|rot(?:ated?|ation)?"
    r"|\d+deg|crop(?:ped)?|zoom(?:ed)?|blur(?:red)?|nois[ey]|copy|orig(?:inal)?)"
)
_CHANGED = re.compile(
    rf"(.+)_(?:jpe?g|png|bmp|webp|tiff?)\.rf\.[\da-f]+"  # Roboflow's.
    rf"|(.+)\.(?:jpe?g|png)_[\da-f-]{{36}}"  # Augmentor's.
    rf"|(.+?)[ _.-]+{_CHANGE}(?![a-z]).*|{_CHANGE}\d*[ _-]+(.+)"
)
_DATE = re.compile(r"(?<!\d)(19|20)\d\d([_-]?(0\d|1[012])([_-]?[0-3]\d)?)?(?!\d)")
_KINDS_OF_FOLDER = {*names.PART_WORDS, *names.SITE_WORDS, "x"}
_KINDS_OF_FOLDER |= {"class", "grade", "level", "stage", "type", "day", "week", "year"}
_SAYS_NOTHING = names.EMPTY_WORDS | names.SPLITS.keys()

_LEAST_SHARE = 0.2
_FEWEST_SOURCES, _FEWEST_BY_WORD_ALONE, _FEWEST_BY_NUMBER_ALONE = 4, 6, 10
_FEWEST_NUMBERED_FOLDERS, _FEWEST_NAMED_FOLDERS = 3, 5  # For each class.


def groups_in_paths(places: Sequence[Place]) -> Iterator[tuple[str, Names]]:
    """By each rule that fits, with what it goes by. A case follows the first that names it."""
    left = set(range(len(places)))
    for by, rule in _RULES:
        numbers = sorted(left)
        if numbers and any(found := rule([places[n] for n in numbers])):
            named = {n: name for n, name in zip(numbers, found, strict=True) if name}
            left -= named.keys()
            yield by, list(map(named.get, range(len(places))))


def _people(places: Sequence[Place]) -> Names:
    """These words need no more evidence, unless the people are the classes."""
    found = [_person(place) for place in places]
    return found if len(set(found) - {None}) > 1 or None in found else []


def _person(place: Place) -> str | None:
    match = _PUBLIC_ID.search(place.path) or _PERSON.search(place.path)
    if not match or _names_the_class(match, place):
        return None
    is_a_running_number = match[1] in place.labels and match.end() == len(place.path)  # As cat_001.
    return None if is_a_running_number else "".join(filter(None, match.groups()))


def _other_sources(places: Sequence[Place]) -> Names:
    """Unless these are counted within something else, as in smith_scan1 and jones_scan1."""
    matches = [_OTHER_SOURCE.search(place.path) for place in places]
    starts = [
        (place.labels, place.path[: match.start()].rpartition("/")[2])
        for match, place in zip(matches, places, strict=True)
        if match
    ]
    kinds = len(set(starts)) / max(len({labels for labels, _ in starts}), 1)
    if kinds >= _FEWEST_SOURCES and 2 * len(set(starts)) <= len(starts):
        return []
    found = [
        None if not x or _names_the_class(x, place) else "".join(filter(None, x.groups()))
        for x, place in zip(matches, places, strict=True)
    ]
    return _if_evident(found, places)


def _names_the_class(match: re.Match[str], place: Place) -> bool:
    """As where each person is a class. A label of one digit may equal a number by chance."""
    number = re.findall(r"\d+", match[0])[-1:]
    return any(match[0] in x or (len(x) > 1 and [x] == number) for x in place.labels)


def _folders(places: Sequence[Place]) -> Names:
    """The outermost that are too many to be kinds of a class, as the breeds of a dog would be."""
    classes = max(len({label for place in places for label in place.labels}), 2)
    inner = [[x for x in place.folders if not _is_plain(x, place)] for place in places]
    for depth in range(max(map(len, inner))):
        kinds = {x[depth] for x in inner if x[depth:]}
        words = {word for x in kinds for word in names.words(x)}
        are_numbered = all(re.search(r"\d", x) for x in kinds)
        fewest = _FEWEST_NUMBERED_FOLDERS if are_numbered else _FEWEST_NAMED_FOLDERS
        found: Names = ["/".join(x[: depth + 1]) if x[depth:] else None for x in inner]
        homes = {(x, place.labels) for x, place in zip(found, places, strict=True) if x}
        count = len(homes) if are_numbered else len(kinds)
        are_kinds = (words and words <= _KINDS_OF_FOLDER) or all(map(_DATE.fullmatch, kinds))
        is_enough = count >= fewest * min(classes, _FEWEST_BY_NUMBER_ALONE)
        if not is_enough or are_kinds or _are_classes(found, places):
            continue
        if found := _if_evident(found, places, fewest=3):
            return found
    return []


def _pieces(places: Sequence[Place]) -> Names:
    matches = ((_PIECE.match(place.stem), place) for place in places)
    found = [x[1] if x and not _is_plain(x[1], place) else None for x, place in matches]
    return [] if _may_be_kinds(found) else _if_evident(found, places)


def _counted(places: Sequence[Place]) -> Names:
    """As in 00012_003, if the counter starts anew for most of many numbers."""
    matches = [_COUNTED.fullmatch(place.stem) for place in places]
    counters = collections.defaultdict[str, list[int]](list)
    for match in filter(None, matches):
        counters[match[1]].append(int(match[2]))
    starts_anew = sum(min(x) <= 1 for x in counters.values()) >= 0.8 * len(counters)
    if not starts_anew or all(map(_DATE.search, counters)) or 2 * matches.count(None) > len(places):
        return []
    found = [x and x[1] for x in matches]
    return (
        [] if _are_classes(found, places) else _if_evident(found, places, _FEWEST_BY_NUMBER_ALONE)
    )


def _augmented(places: Sequence[Place]) -> Names:
    """A changed copy keeps its label, so two classes may each have a source of one name."""

    def name_of(place: Place) -> str | None:
        match = _CHANGED.fullmatch(place.stem)
        source = next(filter(None, match.groups())) if match else place.stem
        return None if _is_plain(source, place) else "/".join((*sorted(place.labels), source))

    found = list(map(name_of, places))
    changed = {x for x, place in zip(found, places, strict=True) if _CHANGED.fullmatch(place.stem)}
    found = [x if x in changed else None for x in found]
    files = {(name, place.stem) for name, place in zip(found, places, strict=True) if name}
    return found if len(files) > len(changed - {None}) and not _may_be_kinds(found) else []


def _is_plain(name: str, place: Place) -> bool:
    """Whether it says no more than the class and the split do."""
    if name in place.labels:
        return True
    known = _SAYS_NOTHING.union(*map(names.words, place.labels))
    return not re.search(r"\d", name) and known.issuperset(names.words(name))


def _are_classes(found: Names, places: Sequence[Place]) -> bool:
    """Whether these names only repeat the labels: most classes have one of them."""
    of_a_class = collections.defaultdict[tuple[str, ...], set[str]](set)
    for name, place in zip(found, places, strict=True):
        if name and place.labels:
            of_a_class[place.labels].add(name)
    return 2 * sum(len(x) == 1 for x in of_a_class.values()) > len(of_a_class)


def _may_be_kinds(found: Names) -> bool:
    """A few words, as in front_view_1 and white_noise_1, are more likely kinds than sources."""
    kinds = {name.rpartition("/")[2] for name in found if name}
    return len(kinds) < _FEWEST_BY_WORD_ALONE and not any(re.search(r"\d", x) for x in kinds)


def _if_evident(found: Names, places: Sequence[Place], fewest: int = _FEWEST_SOURCES) -> Names:
    """The names, if there are enough, and they join cases that lie together."""
    named = [(name, place) for name, place in zip(found, places, strict=True) if name]
    is_usual = len(named) >= _LEAST_SHARE * len(places)  # A few may fit by chance.
    joins = len({(name, x.labels, x.split) for name, x in named}) < len(named)
    if not (is_usual and joins and len({name for name, _ in named}) >= fewest):
        return []
    # Splits that repeat each other's very files, from the first number on, have each counted anew.
    trained = {(name, x.stem) for name, x in named if x.split == "train"}
    held = [(name, x.stem) for name, x in named if x.split != "train"]
    has_the_first = any(re.search(r"(?<!\d)0*[01]$", name) for name, _ in held)
    if has_the_first and 2 * sum(x in trained for x in held) > len(held):
        return [name and f"{x.split}/{name}" for name, x in zip(found, places, strict=True)]
    return found


_RULES: tuple[tuple[str, Callable[[Sequence[Place]], Names]], ...] = (
    ("the patient in their paths", _people),
    ("their folder", _folders),
    ("the source in their paths", _other_sources),
    ("what they are a part of", _pieces),
    ("the image that they were augmented from", _augmented),
    ("the start of their names", _counted),
)
