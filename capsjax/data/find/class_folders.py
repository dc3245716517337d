"""One folder for each class, perhaps in one folder for each split."""

import collections
from collections.abc import Mapping, Sequence

from capsjax import names
from capsjax.data.find.tree import File, Folders, Tree
from capsjax.data.find.walk import is_litter, walk
from capsjax.data.formats import suffixes
from capsjax.data.index import Entry, Index
from capsjax.data.reading import Reading, Unfit
from capsjax.errors import InputError
from capsjax.messages import abridged

Classes = Mapping[Folders, Sequence[File]]


def read_classes(tree: Tree, reading: Reading) -> Index:
    homes = _split_folders(tree) or {(): "train"}
    classes = collections.defaultdict[Folders, list[File]](list)
    depths = {len(home) for home in homes}
    for file in tree.images:
        for depth in depths:
            if len(file.folders) > depth and file.folders[:depth] in homes:
                classes[file.folders[: depth + 1]].append(file)
    trained = {x: files for x, files in classes.items() if homes[x[:-1]] == "train"}
    is_told = reading.label == "folder" or {x[-1] for x in classes} <= {*reading.model.class_names}
    _require_classes(tree, trained or classes, is_told)
    if not reading.images:
        _require_no_empty_class(tree, [home for home, split in homes.items() if split == "train"])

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
    return Index(entries, account, [])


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
        raise Unfit(f"{tree.root} has images and no class folders. {cure}")
    first, *others = classes
    if not others and tree.subfolders(*first) and len(first) == 1:
        raise Unfit(
            f"{tree.root} has one class folder. If the classes are inside {first[0]}, pass that. "
            + cure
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
