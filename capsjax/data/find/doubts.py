"""Signs that a data set's folders are not its classes."""

import collections
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find import contrasts
from capsjax.data.find.folder_names import FEWEST_CASES, kind_of_folders
from capsjax.data.find.mask_pairs import is_named_as_a_mask
from capsjax.data.find.sides import mask_sides
from capsjax.data.find.suggestions import of_masks
from capsjax.data.find.tree import File, Folders, Tree
from capsjax.data.formats import masks, suffixes
from capsjax.data.index import Index
from capsjax.data.reading import Unfit, flags
from capsjax.messages import abridged

Classes = dict[str, list[File]]

_MOST_FILES_OF_A_CASE = 8
_VIEW = re.compile(r"axial|coronal|sagittal|frontal|lateral|left|right|\d+x", re.IGNORECASE)
_AFTER_ALL = "If they are classes after all, pass --label=folder."


def require_classes(tree: Tree, index: Index) -> None:
    """The `index` has the folders of this tree as its classes."""
    classes = _classes_of(tree, index)
    _require_no_split_as_a_class(tree, classes)
    start = f"The folders {abridged(sorted(classes))} in {tree.root}"
    for sign in _signs(tree, classes):
        raise Unfit(f"{start} {sign} {_AFTER_ALL}")
    trained = {entry.labels for entry in index.entries if entry.split == "train"}
    held = {entry.labels for entry in index.entries if entry.split != "train"}
    if len(trained) >= FEWEST_CASES and held and trained.isdisjoint(held):
        raise Unfit(f"{start} differ from split to split, as patients do. {_AFTER_ALL}")
    as_classes = {"--label=folder": f"the classes are {abridged(sorted(classes))}"}
    if not tree.has_signals and _hold_masks(tree, classes):
        raise Unfit(f"{start} hold files that look like masks, which nothing uses.", as_classes)
    if shared := abridged(_shared_subfolders(classes)):
        raise Unfit(f"{start} each have the folders {shared}, which may be classes.", as_classes)


def without_masks(tree: Tree, index: Index) -> Index:
    """For folders that the user has called classes."""
    drawn = set(_masks_in(_classes_of(tree, index)))
    return index._replace(entries=[entry for entry in index.entries if entry.path not in drawn])


def _classes_of(tree: Tree, index: Index) -> Classes:
    files, classes = {file.path: file for file in tree.images}, collections.defaultdict(list)
    for entry in index.entries:
        classes[entry.labels[0]].append(files[entry.path])
    return classes


def _masks_in(classes: Classes) -> list[Path]:
    """Those that are named so below their class, beside other files, and that look so."""
    found = []
    for name, files in classes.items():
        named = [x.path for x in files if is_named_as_a_mask(x._replace(folders=_below(name, x)))]
        found += named if len(named) < len(files) else []
    return found if found and masks.look_like_masks(found) else []


def _below(name: str, file: File) -> Folders:
    """Its folders within that of its class, which may be spelled otherwise."""
    spelled = [*map(names.letters, file.folders), wanted := names.letters(name)]
    return file.folders[spelled.index(wanted) + 1 :]


def _signs(tree: Tree, classes: Classes) -> Iterator[str]:
    cure = "Say where the labels or masks are, with a template or a list."
    if kind := kind_of_folders(classes):
        yield f"are named like {kind}, and nothing labels their images. {cure}"
    if all(name in map(x[0].field, ("group", "case")) for name, x in classes.items()):
        yield f"are groups or cases by the template, which has no {{label}}. {cure}"
    if len(classes) >= FEWEST_CASES:
        if 2 * sum(len(files) == 1 for files in classes.values()) > len(classes):
            yield f"mostly hold one case each, as patients' folders would. {cure}"
        [same, *others] = {_names_in(name, files) for name, files in classes.items()}
        if same and not others:
            yield f"each hold {abridged(same)}, as patients' folders would. {cure}"
    unread = (
        x.path for x in tree.others if suffixes.holds_images(x.path.name) and is_named_as_a_mask(x)
    )
    for unused in _masks_in(classes)[:1]:
        yield f"hold masks that nothing uses, such as {unused}. Name them with --masks."
    for unused in (path for path in unread if path.parent != tree.root):
        yield f"hold masks that nothing uses, such as {unused}. Save them as PNG or NIfTI."
    words = [set(names.words(name)) for name in classes]
    drawn = [name for name, x in zip(classes, words, strict=True) if x & names.MASK_WORDS]
    if drawn and any(x & names.IMAGE_WORDS and not x & names.MASK_WORDS for x in words):
        yield (
            f"are named for images and masks. No mask in {drawn[0]}/ is named like an image, so "
            "rename them, or give a CSV list with the columns image and mask."
        )


def _names_in(name: str, files: Sequence[File]) -> tuple[str, ...]:
    """Those of a few files, if they are words beside the class's own name."""
    if len(files) > _MOST_FILES_OF_A_CASE:
        return ()
    own = re.compile(rf"(?<![a-z]){re.escape(names.plain(name))}(?![a-z])")
    stems = {own.sub("", names.plain(file.stem)).strip("_- ") for file in files}
    kinds = {names.words(stem) for stem in stems}
    return tuple(sorted(filter(None, stems))) if len(kinds) > 1 else ()


def _hold_masks(tree: Tree, classes: Classes) -> bool:
    """By their pixels. One class of flat drawings among several may be numbered like them."""
    if not (sides := mask_sides(tree)):
        return False
    drawn = {file.path for file in sides[1]}
    kinds = {name: {x.path in drawn for x in files} for name, files in classes.items()}
    is_named = any(names.MASK_WORDS.intersection(names.words(x)) for x in kinds if True in kinds[x])
    if is_named or {False, True} in kinds.values():
        return True
    has_one_of_images = sum(False in x for x in kinds.values()) == 1
    return any(has_one_of_images or "{channel" not in x for x in of_masks(tree, *sides))


def _require_no_split_as_a_class(tree: Tree, classes: Classes) -> None:
    for name in (x for x in classes if names.SPLITS.get(names.plain(x)) == "train"):
        beside = (set(tree.subfolders(other)) for other in classes if other != name)
        if len(inside := tree.subfolders(name)) > 1 and all(x <= set(inside) for x in beside):
            readings = {
                flags(images=name): f"the classes are {abridged(inside)}; the rest is left out",
                "--label=folder": f"the classes are {abridged(sorted(classes))}",
            }
            raise Unfit(f"{tree.root / name} may be a split or a class.", readings)


def _shared_subfolders(classes: Classes) -> list[str]:
    """Those that each class has, unless they are splits, contrasts, views or numbered patients."""

    def inside(name: str, files: Sequence[File]) -> frozenset[str]:
        return frozenset(x for file in files for x in _below(name, file)[:1])

    inner = {inside(name, files) for name, files in classes.items()}
    if len(classes) < 2 or len(inner) > 1 or len(shared := sorted(inner.pop())) < 2:
        return []
    are_others = all(
        names.split_in(x) or contrasts.is_usual(x) or _VIEW.fullmatch(x) for x in shared
    )
    is_numbered = len(shared) > 2 and all(re.search(r"\d", x) for x in shared)
    return [] if are_others or is_numbered or kind_of_folders(shared) else shared
