"""Choosing the one layout that a folder has, and accounting for the files that it leaves out."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find import contrasts, folder_lists
from capsjax.data.find.challenge import read_challenge
from capsjax.data.find.class_folders import are_numbered_parts, read_classes
from capsjax.data.find.mask_pairs import is_named_as_a_mask, read_pairs, with_regions
from capsjax.data.find.tree import Tree
from capsjax.data.formats import suffixes
from capsjax.data.index import Declared, Entry, Index
from capsjax.data.reading import Reading, Unfit, group_of, part_of
from capsjax.errors import InputError
from capsjax.messages import abridged


def index_of_folder(tree: Tree, reading: Reading) -> Index:
    if tree.repeats:
        raise _counted_twice(*tree.repeats[0])
    index, lists = _within_regions(tree, reading)
    _require_each_folder_once(index.entries)
    if not (reading.group or index.identities):
        rest = dataclasses.replace(tree, others=[x for x in tree.others if x.path not in lists])
        index, sheets = folder_lists.with_identities(rest, index)
        lists = [*lists, *sheets]
    entries = index.entries
    if reading.group and entries[0].group is None:
        relative = {file.path: file.relative for file in tree.images}
        paths = (relative.get(x.path) or x.path.as_posix() for x in entries)
        groups = (group_of(path, reading.group) for path in paths)
        entries = [x._replace(group=group) for x, group in zip(entries, groups, strict=True)]
    used = {*lists, *(path for x in entries for path in x.paths)}
    return index._replace(entries=entries, notes=tree.left_out(used) + index.notes)


def _within_regions(tree: Tree, reading: Reading) -> tuple[Index, Sequence[Path]]:
    """The files that `--within` names are neither images nor masks."""
    regions = tree.select("within", reading.within) if reading.within else []
    tree = tree.without(file.path for file in regions)
    index, lists = read_challenge(tree, reading) or _with_contrasts(tree, reading)
    return with_regions(index, tree.root, regions) if regions else index, lists


def _with_contrasts(tree: Tree, reading: Reading) -> tuple[Index, Sequence[Path]]:
    """Where a case has a file for each channel, the layout is that of the first ones."""
    if not tree.has_volumes:
        return _choose(tree, reading)
    chosen, named_masks = tree.named_by(reading.images) or tree.images, tree.named_by(reading.masks)
    masks = {file.path for file in (*named_masks, *filter(is_named_as_a_mask, tree.images))}
    images = [file.path for file in chosen if file.path not in masks]
    if not (found := contrasts.among(images, masks)):
        return _choose(tree, reading)
    cases, faults = contrasts.grouped(images, found)
    if not cases:
        raise InputError(f"No case has all of {abridged(found)}. Choose some with --images.")
    kept = masks | {first for first, *_ in cases.values()}
    firsts = tree.without({file.path for file in tree.images} - kept)
    if not firsts.has(reading.images):  # It has named the contrasts one by one.
        reading = reading._replace(images="")
    index, lists = _choose(firsts, reading)
    files_with = {path: files for files in cases.values() for path in files}
    named = {files_with[x.path]: x for x in index.entries if x.path in files_with}  # By any file.
    entries = [x._replace(path=files[0], other_channels=files[1:]) for files, x in named.items()]
    account = (
        f"The files that end in {abridged(found)} are a case's channels. "
        f"--images='*{found[0]}*' takes one of them."
    )
    faults += index.faults
    declared = Declared(contrasts=found)
    described = index._replace(account=[*index.account, account], declared=declared)
    return described._replace(entries=entries, faults=tuple(faults)), lists


def _choose(tree: Tree, reading: Reading) -> tuple[Index, Sequence[Path]]:
    """The layout, and the lists that it comes from."""
    if reading.label not in ("", "folder"):
        if lists := folder_lists.named(tree, reading):
            return folder_lists.read_lists(tree, lists, reading)
        return _by_pattern(tree, reading), ()
    if reading.masks and not reading.label:
        lists = folder_lists.with_column(tree, reading.masks)
        if lists and not tree.has(reading.masks):
            return folder_lists.read_lists(tree, lists, reading)
    if not (pairs := read_pairs(tree, reading)):
        return _classes_or_lists(tree, reading)
    without_masks = _without_masks(tree, pairs)
    if reading.label:
        return without_masks or read_classes(_narrowed(tree, reading), reading), ()
    if not without_masks:
        return pairs, ()
    hint = "The folders are also classes. To learn those instead, pass --label=folder."
    return pairs._replace(notes=[hint], classes_in="folder"), ()


def _without_masks(tree: Tree, pairs: Index) -> Index | None:
    """The classes of data that has masks too."""
    masks = {mask for entry in pairs.entries for mask in entry.masks}
    images = [x for x in tree.images if x.path not in masks and not is_named_as_a_mask(x)]
    if not images:
        return None
    try:
        index = read_classes(dataclasses.replace(tree, images=images), Reading())
    except InputError:
        return None
    class_count = len({entry.labels for entry in index.entries})
    return index if 1 < class_count <= len(images) / 2 else None


def _classes_or_lists(tree: Tree, reading: Reading) -> tuple[Index, Sequence[Path]]:
    try:
        index = read_classes(_narrowed(tree, reading), reading)
    except Unfit as unfit:
        if not reading.label and (lists := folder_lists.find(tree, reading)):
            return folder_lists.read_lists(tree, lists, reading)
        hints = dict.fromkeys(filter(None, (suffixes.advice(x.relative) for x in tree.others)))
        raise InputError("\n".join([str(unfit), *hints])) from None
    if not reading.label:
        class_names = sorted({label for entry in index.entries for label in entry.labels})
        is_a_store = len(class_names) == 1 or names.IMAGE_WORDS & set(map(names.plain, class_names))
        if is_a_store and (lists := folder_lists.find(tree, reading)):
            return folder_lists.read_lists(tree, lists, reading)
        folder_lists.refuse_rivals(tree, index, are_parts := are_numbered_parts(class_names))
        if are_parts:
            raise InputError(
                f"The folders {abridged(class_names)} in {tree.root} are named like parts of one "
                "set, and no list labels their images. Add one. If they are classes after all, "
                "pass --label=folder."
            )
    return folder_lists.label_the_rest(tree, index)


def _narrowed(tree: Tree, reading: Reading) -> Tree:
    if not reading.images:
        return tree
    images = tree.select("images", reading.images)
    if (folder := tree.root / reading.images).is_dir():
        return tree.at(folder.resolve() if ".." in folder.parts else folder)
    return dataclasses.replace(tree, images=images)


def _by_pattern(tree: Tree, reading: Reading) -> Index:
    """Each image's class is a part of its path, as in cat.1.jpg."""
    files = tree.select("images", reading.images) if reading.images else tree.images
    labels = [part_of(file.relative, "label", reading.label) for file in files]
    usual = names.spellings(labels)
    entries = [
        Entry(file.path, (usual[label],), split=file.split)
        for file, label in zip(files, labels, strict=True)
    ]
    example = f"as {usual[labels[0]]!r} is of {files[0].relative}"
    return Index(entries, [f"The class is a part of the path, {example}."], [])


def _require_each_folder_once(entries: Sequence[Entry]) -> None:
    """A link could put one image under two labels, or on both sides of a split."""
    firsts: dict[Path, Path] = {}
    for folder in dict.fromkeys(entry.path.parent for entry in entries):
        if (first := firsts.setdefault(folder.resolve(), folder)) != folder:
            raise _counted_twice(folder, first)


def _counted_twice(folder: Path, other: Path) -> InputError:
    return InputError(
        f"{folder} and {other} are one folder, whose images would count twice. Remove the link."
    )
