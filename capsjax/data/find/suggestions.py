"""The templates that a folder's files suggest. Each is tried before it is offered."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from capsjax import names
from capsjax.data.find.class_folders import read_classes
from capsjax.data.find.folder_names import FEWEST_CASES, kind_of_folders
from capsjax.data.find.mask_pairs import is_named_as_a_mask
from capsjax.data.find.sides import mask_sides
from capsjax.data.find.templated import index_of_templates, outline
from capsjax.data.find.tree import File, Tree
from capsjax.data.reading import Reading, flags
from capsjax.errors import InputError

_TOKEN = re.compile(r"\{\w+\}|[^\W\d_]+|\d+|.")
_LAST_WORD = re.compile(r"(.*[^\W_])([\W_]+)([^\W\d_][^\W_]*)")
_LEAST_SHARE = 0.8


class _Slot(NamedTuple):
    """A part of some paths, with what each has there, between the texts that all have."""

    before: str
    values: list[str]
    after: str

    @classmethod
    def of(cls, texts: Sequence[str]) -> "_Slot":
        tokens = [_TOKEN.findall(text) for text in texts]
        room = min(map(len, tokens)) - (len(set(texts)) > 1)  # A field is never empty.
        before = os.path.commonprefix(tokens)[:room]
        after = os.path.commonprefix([x[::-1] for x in tokens])[: room - len(before)][::-1]
        values = ["".join(x[len(before) : len(x) - len(after)]) for x in tokens]
        return cls("".join(before), values, "".join(after))

    @property
    def kinds(self) -> set[str]:
        return set(self.values) - {""}

    @property
    def are_words(self) -> bool:
        """Whether they recur, and are not told apart by numbers alone, as cases are."""
        recur = 1 < len(self.kinds) <= len(self.values) / 2
        return recur and len(set(map(names.words, self.kinds))) > max(len(self.kinds) / 3, 1)

    def text(self, field: str = "") -> str:
        return self.before + (_wildcard(field) if self.kinds else "") + self.after


def suggestions(tree: Tree, reading: Reading) -> dict[str, str]:
    """By their flags, with what each gives."""
    if reading.masks or reading.label or len(tree.images) < 2:
        return {}
    named = [[x for x in tree.images if is_named_as_a_mask(x) == side] for side in (False, True)]
    by_name = of_masks(tree, *named) if all(named) else {}
    sides = None if by_name else mask_sides(tree)
    return by_name or (of_masks(tree, *sides) if sides else _of_labels(tree))


def of_masks(tree: Tree, images: Sequence[File], masks: Sequence[File]) -> dict[str, str]:
    images, masks = _at_the_usual_depth(images), _at_the_usual_depth(masks)
    for trims_folders, parts_names, is_from_the_end in itertools.product((False, True), repeat=3):
        slots = _slots(images, trims_folders, parts_names)
        templates = _paired(slots, *_shared(slots, masks, is_from_the_end))
        texts = {"images": templates[0] + _suffix(images), "masks": templates[1] + _suffix(masks)}
        if found := _tried(tree, len(images), **texts):
            return found
    return {}


def _of_labels(tree: Tree) -> dict[str, str]:
    """One for each folder, or word of the names, that may be the class."""
    found, files = dict[str, str](), _at_the_usual_depth(tree.images)
    folders = _slots(files, trims_folders=False, parts_names=False)[:-1]
    doubted = _class_folders(tree)
    usual = [_role_of(slot) for slot in folders]
    if usual.count("group") > 1:  # The outermost holds the others, unless it is only a site.
        usual = [x if x != "group" or n == usual.index(x) else "" for n, x in enumerate(usual)]
    for depth in reversed(
        [n for n, x in enumerate(folders) if _may_be_classes(x) and x.kinds != doubted]
    ):
        roles = [x if n != depth else "label" for n, x in enumerate(usual)]
        found |= _tried(tree, len(files), images="".join(map(_Slot.text, folders, roles)) + "*")
    start = "".join(map(_Slot.text, folders, usual))
    for name, slot in _words_in_names([file.stem for file in files]):
        if _may_be_classes(slot):
            found |= _tried(tree, len(files), images=start + name + _suffix(files))
    return found


def _class_folders(tree: Tree) -> set[str]:
    """Those that a guess has been refused for, and that `--label=folder` would take."""
    with contextlib.suppress(InputError):
        return {entry.labels[0] for entry in read_classes(tree, Reading()).entries}
    return set()


def _tried(tree: Tree, count: int, **templates: str) -> dict[str, str]:
    """Empty unless they read most of the images."""
    with contextlib.suppress(InputError):
        index = index_of_templates(tree, Reading().with_flags(templates))
        if sum(len(entry.channels) for entry in index.entries) >= _LEAST_SHARE * count:
            return {flags(**templates) + " --skip-unreadable" * bool(index.faults): outline(index)}
    return {}


def _at_the_usual_depth(files: Sequence[File]) -> list[File]:
    [(depth, _)] = collections.Counter(len(_levels(file)) for file in files).most_common(1)
    return [file for file in files if len(_levels(file)) == depth]


def _levels(file: File) -> list[str]:
    """A series that holds its own mask is its own last folder."""
    is_its_folder = file.folders[-1:] == (file.path.name,) != (file.path.parent.name,)
    return [*file.folders[: len(file.folders) - is_its_folder], file.stem]


def _suffix(files: Sequence[File]) -> str:
    found = {file.path.name.removeprefix(file.stem).lower() for file in files}
    return found.pop() if len(found) == 1 else ".*"


def _slots(files: Sequence[File], trims_folders: bool, parts_names: bool) -> list[_Slot]:
    """One for each folder, with its slash. The name has one, or a second for its last word."""
    *folders, stems = map(list, zip(*map(_levels, files), strict=True))
    slots = [
        _Slot.of(x) if trims_folders or len(set(x)) == 1 else _Slot("", x, "") for x in folders
    ]
    slots = [slot._replace(after=f"{slot.after}/") for slot in slots]
    parts = [x.groups() for x in map(_LAST_WORD.fullmatch, stems) if x] if parts_names else []
    if len(parts) < len(stems) or len({gap for _, gap, _ in parts}) > 1:
        return [*slots, _Slot.of(stems)]
    starts, [gap, *_], ends = map(list, zip(*parts, strict=True))
    return [*slots, _Slot.of(starts), _Slot(gap, ends, "")]


def _role_of(slot: _Slot) -> str:
    if 1 < len(slot.kinds) <= 4 and all(map(names.split_in, slot.kinds)):
        return "split"
    return "group" if kind_of_folders(slot.kinds) == "patients or cases" else ""


def _may_be_classes(slot: _Slot) -> bool:
    roles = names.IMAGE_WORDS | names.MASK_WORDS
    are_roles = all(roles.intersection(names.words(x)) for x in slot.kinds)
    are_few = slot.are_words or 1 < len(slot.kinds) <= min(10, len(slot.values) / 3)
    return are_few and not (are_roles or _role_of(slot) or kind_of_folders(slot.kinds))


def _words_in_names(stems: Sequence[str]) -> Iterator[tuple[str, _Slot]]:
    """A template for the words before the first number, and one for those after the last."""
    ways = {
        r"(?P<label>\D*[^\W\d_])(?P<gap>[\W_])\d.*": "{{label:{}}}{}*",
        r".*\d(?P<gap>[\W_])(?P<label>[^\W\d_]\D*)": "*{1}{{label:{0}}}",
    }
    for pattern, name in ways.items():
        matches = [x for x in map(re.compile(pattern).fullmatch, stems) if x]
        if len(matches) == len(stems) and len(gaps := {x["gap"] for x in matches}) == 1:
            labels, gap = [x["label"] for x in matches], gaps.pop()
            length = "long" if any(gap in label for label in labels) else "short"
            text = name.format(length, gap)
            is_plain = all(stem.count(gap) == 1 for stem in stems)
            yield text.replace(":short", "") if is_plain else text, _Slot("", labels, "")


def _shared(
    slots: Sequence[_Slot], masks: Sequence[File], is_from_the_end: bool
) -> tuple[list[int], list[list[str]]]:
    """The slots that recur in the masks' paths, and those paths with each slot's number in it."""
    paths, shared = list(map(_levels, masks)), []
    for number, slot in list(enumerate(slots))[:: -1 if is_from_the_end else 1]:
        mark, is_in_the_name = f"{{{number}}}", not slot.after.endswith("/")
        marked, found = zip(*_marked(paths, slot.kinds, mark, is_in_the_name), strict=True)
        varies = 2 * len(set(found) - {""}) > min(len(slot.kinds), 4)  # Or it is fixed text.
        if len(slot.kinds) > 1 and varies and found.count("") <= (1 - _LEAST_SHARE) * len(paths):
            paths = list(itertools.compress(marked, found))
            shared.append(number)
    return sorted(shared), paths


def _paired(slots: Sequence[_Slot], shared: list[int], masks: list[list[str]]) -> tuple[str, str]:
    """The templates of the images and of the masks."""
    roles = list(map(_role_of, slots))
    fields = {n: role for n, role in enumerate(roles) if role == "split"}
    *outer, case = [n for n in shared if n not in fields] or [-1]
    fields[case] = "case"
    for n in outer:  # A few sites only tell cases apart, and would be too few groups to split.
        is_few = len(slots[n].kinds) < FEWEST_CASES and not roles[n]
        free = [x for x in ("label", "group")[:: 1 if is_few else -1] if x not in fields.values()]
        fields |= {n: free[0]} if free else {}
    if "group" in roles and "group" not in fields.values():
        fields.setdefault(roles.index("group"), "group")
    cases = len(set(zip(*(slots[n].values for n in shared), strict=True))) or 1
    files_of_a_case = len(slots[0].values) / cases
    fields = {
        n: "channel" for n, x in enumerate(slots) if 1 < len(x.kinds) <= files_of_a_case
    } | fields
    levels = [_Slot.of(x) for x in zip(*masks, strict=True)]
    named = [n for n, level in enumerate(levels) if level.are_words and len(masks) > cases]
    named = [n for n in named if "{" not in "".join(levels[n].kinds)]
    named = sorted(named, key=lambda n: (len(levels[n].kinds), -n))[:1]
    text = "/".join(x.text("structure" * (n in named)) for n, x in enumerate(levels))
    text = re.sub(r"\{(\d+)\}", lambda x: _wildcard(fields.get(int(x[1]), "")), text)
    return "".join(slot.text(fields.get(n, "")) for n, slot in enumerate(slots)), text


def _wildcard(field: str) -> str:
    return f"{{{field}}}" if field else "*"


def _marked(
    paths: Sequence[list[str]], values: set[str], mark: str, is_in_the_name: bool
) -> Iterator[tuple[list[str], str]]:
    """Each with the longest of these values replaced, and that value."""
    known = {names.without_zeros(names.plain(value)) for value in values}
    lengths = sorted({len(_TOKEN.findall(value)) for value in values}, reverse=True)

    def first_in(name: str) -> str:
        tokens = _TOKEN.findall(name)
        spans = ("".join(tokens[n : n + x]) for x in lengths for n in range(len(tokens) - x + 1))
        return next((x for x in spans if names.without_zeros(x.casefold()) in known), "")

    for levels in paths:
        each = list(enumerate(map(first_in, levels)))[:: -1 if is_in_the_name else 1]
        home, found = next((x for x in each if x[1]), (0, ""))
        whole = re.compile(rf"(?<![\d{{]){re.escape(found)}(?![\d}}])")
        if found.isdecimal():  # A bare number may stand for something else in another place.
            yield [whole.sub(mark, x, 1) if n == home else x for n, x in enumerate(levels)], found
        else:
            yield [whole.sub(mark, x) for x in levels] if found else levels, found
