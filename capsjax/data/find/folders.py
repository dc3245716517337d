"""Choosing the one layout that a folder has, and accounting for the files that it leaves out."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find import coco, contrasts, doubts, folder_lists
from capsjax.data.find.cases import Cases
from capsjax.data.find.challenge import read_challenge
from capsjax.data.find.class_folders import read_classes
from capsjax.data.find.folder_names import kind_of_folders
from capsjax.data.find.mask_pairs import is_named_as_a_mask, read_pairs, with_regions
from capsjax.data.find.suggestions import suggestions
from capsjax.data.find.template import is_template
from capsjax.data.find.templated import index_of_templates, outline
from capsjax.data.find.tree import Tree
from capsjax.data.formats import masks as mask_values
from capsjax.data.formats import suffixes
from capsjax.data.index import Entry, Index
from capsjax.data.reading import Reading, Unfit, choices, flags, group_of, part_of
from capsjax.errors import InputError
from capsjax.messages import abridged

_OF_SIDECARS = "A text file for each image, as YOLO has, is not read. Export them as COCO."


def index_of_folder(tree: Tree, reading: Reading) -> Index:
    if tree.repeats:
        raise _counted_twice(*tree.repeats[0])
    try:
        index = _within_regions(tree, reading)
    except Unfit as unfit:
        hints = dict.fromkeys(filter(None, (suffixes.advice(x.relative) for x in tree.others)))
        has_sidecars = 2 * sum(x.path.suffix == ".txt" for x in tree.others) > len(tree.images) > 2
        cause = " ".join([str(unfit), *hints, *[_OF_SIDECARS] * has_sidecars])
        raise choices(cause, _offers(tree, reading, unfit)) from None
    _require_each_folder_once(index.entries)
    if not (reading.group or index.identities):
        index = folder_lists.with_identities(tree, index)
    entries = index.entries
    if reading.group and entries and entries[0].group is None:
        relative = {file.path: file.relative for file in tree.images}
        paths = (relative.get(x.path) or x.path.as_posix() for x in entries)
        groups = (group_of(path, reading.group) for path in paths)
        entries = [x._replace(group=group) for x, group in zip(entries, groups, strict=True)]
    used = {*index.sources, *(path for x in entries for path in x.paths)}
    is_chosen = reading.images or reading.masks
    faults = index.faults or (() if is_chosen else (*_misnamed_masks(tree, index, used),))
    return index._replace(entries=entries, notes=tree.left_out(used) + index.notes, faults=faults)


def _offers(tree: Tree, reading: Reading, unfit: Unfit) -> dict[str, str]:
    """What the refusal offers itself, and what the files and lists suggest."""
    own = {typed.partition("=")[0] for typed in unfit.readings}
    if "--images" in own:
        return {**unfit.readings}
    if "--masks" in own:
        return {**unfit.readings, **suggestions(tree, reading)}
    if len(inside := tree.subfolders()) == 1 and not reading.images:
        with contextlib.suppress(InputError):
            index = _choose(tree, reading._replace(images=inside[0]))
            return {flags(images=inside[0]): outline(index)}
    return {**suggestions(tree, reading), **folder_lists.columns_to_offer(tree), **unfit.readings}


def _has_folders(tree: Tree) -> bool:
    return len({file.folders for file in tree.images}) > 1


def _within_regions(tree: Tree, reading: Reading) -> Index:
    """The files that `--within` names are neither images nor masks."""
    has_templates = is_template(reading.images) or is_template(reading.masks)
    if has_templates and is_template(reading.within):
        return index_of_templates(tree, reading, _choose)
    regions = tree.select("within", reading.within) if reading.within else []
    tree, reading = tree.without(file.path for file in regions), reading._replace(within="")
    if has_templates:
        index = index_of_templates(tree, reading, _choose)
    else:
        index = read_challenge(tree, reading) or _with_contrasts(tree, reading)
    return with_regions(index, tree.root, regions) if regions else index


def _with_contrasts(tree: Tree, reading: Reading) -> Index:
    """Where a case has a file for each channel, the layout is that of the first ones."""
    if not tree.volumes:
        return _choose(tree, reading)
    chosen, named_masks = tree.named_by(reading.images) or tree.images, tree.named_by(reading.masks)
    masks = {*named_masks, *filter(is_named_as_a_mask, tree.images)}
    images = [file for file in chosen if file not in masks]
    if not (found := contrasts.among(images, (file.path for file in masks))):
        return _choose(tree, reading)
    if not (cases := Cases.of(contrasts.with_fields(images, found))).files:
        raise Unfit(f"No case has all of {abridged(found)}. Choose some with --images.")
    firsts = dataclasses.replace(tree, images=sorted([*cases.files, *masks]))
    if not firsts.has(reading.images):  # It has named the contrasts one by one.
        reading = reading._replace(images="")
    index = cases.completed(_choose(firsts, reading))
    rest = [x.path for x in images if contrasts.ending_of(x.path)[1] not in found]
    are_guessed = not (reading.label or reading.images or index.sources)
    has_classes = are_guessed and any(entry.labels for entry in index.entries)
    if has_classes and 2 * len(rest) > len(cases.files) and mask_values.look_like_masks(rest):
        raise Unfit(
            f"{rest[0]} and the files like it look like masks, which nothing uses.",
            {"--label=folder": "the folders are the classes"},
        )
    return index._replace(account=[*index.account, f"--images='*{found[0]}*' takes one of them."])


def _choose(tree: Tree, reading: Reading) -> Index:
    if reading.label not in ("", "folder"):
        if lists := folder_lists.named(tree, reading):
            return folder_lists.read_lists(tree, lists, reading)
        return _by_pattern(tree, reading)
    if reading.masks and not (reading.label or tree.has(reading.masks)):
        if lists := folder_lists.with_column(tree, reading.masks):
            return folder_lists.read_lists(tree, lists, reading)
        if drawn := coco.read_drawings(tree, reading):
            return drawn
    if tree.has_signals:
        return _classes_or_lists(tree, reading)
    if not (pairs := read_pairs(tree, reading) or _drawn(tree, reading)):
        return _classes_or_lists(tree, reading)
    masks = {mask for entry in pairs.entries for mask in entry.masks}
    images = tree.without(masks | {x.path for x in tree.images if is_named_as_a_mask(x)})
    if reading.label:
        return read_classes(_narrowed(images if images.images else tree, reading), reading)
    if pairs.classes_in or not _has_classes(images):
        return pairs
    hint = "The folders are also classes. To learn those instead, pass --label=folder."
    return pairs._replace(notes=[*pairs.notes, hint], classes_in="folder")


def _drawn(tree: Tree, reading: Reading) -> Index | None:
    """A list beside the outlines still labels the images for a classifier."""
    if reading.label or not (index := coco.read_drawings(tree, reading)):
        return None
    if not (lists := ",".join(x.relative for x in folder_lists.with_labels(tree, reading))):
        return index
    hint = f"To learn the listed labels instead, pass {flags(label=lists)}."
    return index._replace(notes=[hint], classes_in=lists)


def _has_classes(tree: Tree) -> bool:
    try:
        classes = {entry.labels[0] for entry in read_classes(tree, Reading()).entries}
    except InputError:
        return False
    return 1 < len(classes) <= len(tree.images) / 2 and not kind_of_folders(classes)


def _classes_or_lists(tree: Tree, reading: Reading) -> Index:
    narrowed = _narrowed(tree, reading)
    if reading.label:
        index = doubts.without_masks(narrowed, read_classes(narrowed, reading))
        return folder_lists.label_the_rest(tree, index)
    try:
        index = read_classes(narrowed, reading)
        class_names = {names.plain(entry.labels[0]) for entry in index.entries}
        if not (are_known := class_names <= set(map(names.plain, reading.model.class_names))):
            doubts.require_classes(narrowed, index)
    except Unfit:
        find = folder_lists.with_labels if _has_folders(tree) else folder_lists.find
        if lists := find(tree, reading):
            return folder_lists.read_lists(tree, lists, reading)
        folder_lists.require_no_unused_sheet(tree, set())
        raise
    is_a_store = len(class_names) == 1 or names.IMAGE_WORDS & class_names
    if is_a_store and (lists := folder_lists.with_labels(tree, reading)):
        return folder_lists.read_lists(tree, lists, reading)
    folder_lists.require_no_rivals(tree, index)
    if not are_known:
        folder_lists.require_no_unused_sheet(tree, class_names)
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
    return Index(
        entries, [f"The class is a part of the path, {example}."], [], labels_in=reading.label
    )


def _misnamed_masks(tree: Tree, index: Index, used: set[Path]) -> list[str]:
    """A case's folder that lacks a mask, and has as many files as those beside it that have one."""
    homes = {x.path.parent for x in index.entries if x.masks and x.masks[0].parent == x.path.parent}
    if len(homes) < 2:
        return []
    inside = collections.defaultdict[Path, list[Path]](list)
    for file in tree.images:
        inside[file.path.parent].append(file.path)
    usual = {(x.parent, len(inside[x])) for x in homes}
    return [
        f"{folder}: none of {abridged([x.name for x in files])} is named as its mask. Rename that"
        for folder, files in inside.items()
        if (folder.parent, len(files)) in usual and used.isdisjoint(files)
    ]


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
