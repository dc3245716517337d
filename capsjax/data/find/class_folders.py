"""One folder for each class, perhaps in one folder for each split."""

import collections
import re
from collections.abc import Mapping, Sequence

from capsjax import names
from capsjax.data.find.tree import File, Folders, Tree
from capsjax.data.find.walk import is_litter, walk
from capsjax.data.formats import masks, suffixes
from capsjax.data.index import Entry, Index
from capsjax.data.reading import Reading, Unfit, choices, flags
from capsjax.errors import InputError
from capsjax.messages import abridged

Classes = Mapping[Folders, Sequence[File]]

PART_WORDS = names.IMAGE_WORDS | {"part", "batch", "shard", "chunk", "fold", "split"}
_FEWEST_PAIRS = 5


def read_classes(tree: Tree, reading: Reading) -> Index:
    homes = _split_folders(tree) or {(): "train"}
    classes = collections.defaultdict[Folders, list[File]](list)
    depths = {len(home) for home in homes}
    for file in tree.images:
        for depth in depths:
            if len(file.folders) > depth and file.folders[:depth] in homes:
                classes[file.folders[: depth + 1]].append(file)
    trained = {x: files for x, files in classes.items() if homes[x[:-1]] == "train"}
    is_told = reading.label == "folder"
    _require_classes(tree, trained or classes, is_told)
    if not reading.images:
        _require_no_empty_class(tree, [home for home, split in homes.items() if split == "train"])
    notes = [] if is_told else _doubts(tree, trained or classes)

    known = {names.plain(folder[-1]) for folder in trained}
    unlabelled = {
        x for x in classes if trained and names.plain(x[-1]) not in known and _is_vague(x)
    }
    classes_used = {x: files for x, files in sorted(classes.items()) if x not in unlabelled}
    usual = names.spellings(x[-1] for x, files in classes_used.items() for _ in files)
    is_split_inside = () in homes and _have_splits(classes)
    entries = [
        Entry(
            file.path,
            (usual[folder[-1]],),
            split=(is_split_inside and names.split_in(file.folders[1])) or homes[folder[:-1]],
        )
        for folder, files in classes_used.items()
        for file in files
    ]
    used = [home for home in homes if any(folder[:-1] == home for folder in classes_used)]
    where = ", ".join(f"{'/'.join(x)}/ ({homes[x]})" if x else "the top folder" for x in used)
    account = [f"The classes are the folders in {where}."]
    if is_split_inside:
        account.append("The splits are the folders in each class.")
    return Index(entries, account, notes)


def are_numbered_parts(class_names: Sequence[str]) -> bool:
    """As images_01 and images_02 are."""
    stems = set(map(names.words, class_names))
    return len(class_names) > 1 == len(stems) and not PART_WORDS.isdisjoint(stems.pop())


def _split_folders(tree: Tree, *place: str) -> dict[Folders, str]:
    """Each folder of classes, with its split. A class may itself be called "train"."""
    inside = tree.subfolders(*place)
    splits = _splits_among(inside)
    if (len(splits) > 1 or len(inside) == 1) and any(tree.subfolders(*place, x) for x in splits):
        return {_past_wrappers(tree, *place, name): split for name, split in splits.items()}
    return _split_folders(tree, *place, *inside) if len(inside) == 1 else {}


def _splits_among(folders: Sequence[str]) -> dict[str, str]:
    """Names like "seg_train" and "seg_test" count if they differ in nothing else."""
    exact = {x: names.SPLITS[names.plain(x)] for x in folders if names.plain(x) in names.SPLITS}
    loose = {x: split for x in folders if (split := names.split_in(x))}
    rests = {frozenset(names.words(x)).difference(names.SPLITS, names.EMPTY_WORDS) for x in loose}
    agree = rests == {frozenset()} or (len(rests) == 1 and len(set(loose.values())) > 1)
    return loose if agree and len(exact) < 2 else exact


def _past_wrappers(tree: Tree, *place: str) -> Folders:
    """Unpacking leaves such paths as train/train/ and train/images/."""
    inside = tree.subfolders(*place)
    if len(inside) == 1 and tree.subfolders(*place, *inside) and _is_vague((*place, *inside)):
        return _past_wrappers(tree, *place, *inside)
    return place


def _is_vague(folder: Folders) -> bool:
    """Whether a folder's name says nothing about its images that the one above has not said."""
    words = set(names.words(folder[-1]))
    is_a_repeat = len(folder) > 1 and folder[-1] == folder[-2]
    return is_a_repeat or (bool(words) and words <= names.EMPTY_WORDS | names.SPLITS.keys())


def _have_splits(classes: Classes) -> bool:
    """Whether the layout is CLASS/train/ and CLASS/test/."""
    inner = {x.folders[1] if x.folders[1:] else "" for files in classes.values() for x in files}
    return len(inner) > 1 and inner <= _splits_among(sorted(inner)).keys()


def _require_classes(tree: Tree, classes: Classes, is_told: bool) -> None:
    cure = "Give each class a folder, or pass a CSV list of paths and labels."
    if not classes:
        example = tree.images[0].relative
        raise Unfit(
            f"{tree.root} has images and no class folders. {cure} If the class is in a name like "
            rf"{example}, give a pattern for it, such as --label='([a-z]+)[._]\d'."
        )
    first, *others = classes
    if not others and tree.subfolders(*first) and len(first) == 1:
        raise Unfit(
            f"{tree.root} has one class folder. If the classes are inside {first[0]}, pass that, "
            f"or {flags(images=first[0])}. {cure}"
        )
    class_names = [folder[-1] for folder in classes]
    if not is_told and (
        len(splits := _splits_among(class_names)) > 1 or all(map(_is_vague, classes))
    ):
        raise Unfit(
            f"The folders {abridged(list(splits or class_names))} in {tree.root} are not named "
            f"like classes, and their images have no labels. {cure} If they are classes after all, "
            "pass --label=folder."
        )


def _require_no_empty_class(tree: Tree, homes: Sequence[Folders]) -> None:
    """A folder of other files, such as notes, is no class, and is accounted for as left out."""
    of_runs = {folder for run in tree.runs for folder in (run, *run.parents)}
    for home in homes:
        filled = set(tree.subfolders(*home))
        for folder in sorted(tree.root.joinpath(*home).iterdir()):
            is_passed_over = is_litter(folder.name) or folder in of_runs or not folder.is_dir()
            if folder.name in filled or is_passed_over:
                continue
            inside = [path.name for path in walk(folder).files]
            if (unread := next(filter(suffixes.holds_images, inside), "")) or not inside:
                cure = suffixes.advice(unread) or "Add some, or remove it."
                raise InputError(f"The class folder {folder} has no images. {cure}")


def _doubts(tree: Tree, classes: Classes) -> list[str]:
    """Notes on classes that may be none. Where another reading is as likely, it is an error."""
    notes = []
    for folder in classes:
        name, inside = folder[-1], tree.subfolders(*folder)
        if names.SPLITS.get(names.plain(name)) == "train" and len(inside) > 1 and len(folder) == 1:
            beside = [set(tree.subfolders(*other)) for other in classes if other != folder]
            if all(x <= set(inside) for x in beside):
                readings = {
                    flags(images=name): f"the classes are {abridged(inside)}; the rest is left out",
                    "--label=folder": f"the classes are {abridged([x[-1] for x in classes])}",
                }
                raise choices(f"{tree.root / name} may be a split or a class.", readings)
        if names.plain(name) in names.SPLITS.keys() | names.MASK_WORDS | names.IMAGE_WORDS:
            notes.append(f"The folder {'/'.join(folder)}/ is read as a class, despite its name.")
    inner = {tuple(tree.subfolders(*folder)) for folder in classes}
    if (
        len(classes) > 1 == len(inner)
        and len(shared := inner.pop()) > 1
        and not _splits_among(shared)
    ):
        notes.append(
            f"Each class has the folders {abridged(shared)}. If those are the classes, pass "
            "--label='([^/]+)/[^/]+$'."
        )
    notes += _paired_classes(tree, classes)
    _require_no_masks_as_a_class(tree, classes)
    return notes


def _paired_classes(tree: Tree, classes: Classes) -> list[str]:
    """Two classes whose files have the same names may be images and their masks."""
    firsts: dict[str, Folders] = {}
    shared = collections.Counter[tuple[Folders, Folders]]()
    for folder, files in classes.items():
        for stem in {_numbers_in(file.stem) or file.stem for file in files}:
            if (first := firsts.setdefault(stem, folder)) != folder:
                shared[first, folder] += 1
    for pair, count in shared.items():
        if count < max(_FEWEST_PAIRS, 0.9 * max(len(classes[x]) for x in pair)):
            continue
        are_masks = {x: masks.look_like_masks([file.path for file in classes[x]]) for x in pair}
        images, others = (x[-1] for x in sorted(pair, key=are_masks.__getitem__))
        cause = f"The files of {images}/ and {others}/ pair up by name"
        as_masks = flags(images=images, masks=others)
        if len(classes) == 2 and sum(are_masks.values()) == 1:
            readings = {as_masks: "images with masks", "--label=folder": "two classes"}
            cause = f"{cause} in {tree.root}, and the second look like masks."
            raise Unfit(choices(cause, readings))  # A list may settle it.
        if not {x.stem for x in classes[pair[0]]} & {x.stem for x in classes[pair[1]]}:
            continue  # Classes are often numbered alike.
        return [f"{cause}, and are read as classes. For images with masks, pass {as_masks}."]
    return []


def _numbers_in(stem: str) -> str:
    return " ".join(x.lstrip("0") or "0" for x in re.findall(r"\d+", stem))


def _require_no_masks_as_a_class(tree: Tree, classes: Classes) -> None:
    """Folders that are named for images and for masks, whose files do not pair up."""
    images, others = (
        [folder[-1] for folder in classes if words.intersection(names.words(folder[-1]))]
        for words in (names.IMAGE_WORDS, names.MASK_WORDS)
    )
    if set(images) - set(others) and others:
        raise Unfit(
            f"No mask in {others[0]}/ is named like an image in {images[0]}/, in {tree.root}. Name "
            "each mask like its image, or give a CSV list with the columns image and mask. If they "
            "are classes after all, pass --label=folder."
        )
