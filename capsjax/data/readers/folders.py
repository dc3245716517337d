"""Folders of images: one for each class, or images beside their masks."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from capsjax.data import names, pictures
from capsjax.data.dataset import Dataset
from capsjax.data.readers.listing import Entry, Reading, group_of, read_listing
from capsjax.data.readers.walk import Walk, is_litter, walk
from capsjax.errors import InputError

_IMAGE_FOLDERS = ("images", "image", "imgs", "img")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")
_MASK_ENDING = re.compile(r"[-_. ](mask|seg|segmentation)$")


def read_folder(root: Path, reading: Reading) -> Dataset | None:
    """The data set in a folder, or None if it holds no images."""
    found = walk(root)
    files = [path.relative_to(root) for path in found.files]
    images = [path for path in files if pictures.is_picture(path)]
    if not images:
        return None
    if found.repeats:
        raise _counted_twice(*found.repeats[0])
    entries = _with_masks(root, images) or _with_classes(root, images, _of_runs(found))
    _require_each_folder_once(entries)
    entries = [x._replace(group=group_of(x.path.relative_to(root), reading.group)) for x in entries]
    notes = [f"Left out, as a run's: {run.relative_to(root)}." for run in found.runs[:1]]
    used = {path.relative_to(root) for x in entries for path in (x.path, x.mask) if path}
    if loose := [path for path in images if path not in used]:
        notes.append(f"Left out, as in no class folder: {len(loose):,} images, such as {loose[0]}.")
    if others := collections.Counter(
        x.suffix or x.name for x in files if not pictures.is_picture(x)
    ):
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common(5))
        notes.append(f"Left out, as not in an image format that is read: {kinds}.")
    return read_listing(entries, root, reading, notes)


def _of_runs(found: Walk) -> set[Path]:
    """The run folders, and the folders such as `runs` that hold some and no images besides."""
    with_images = {x.parent for x in found.files if pictures.is_picture(x)}
    with_images |= {above for folder in with_images for above in folder.parents}
    return {folder for run in found.runs for folder in (run, *run.parents)} - with_images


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


def _subfolders(folder: Path, runs: set[Path]) -> list[Path]:
    inside = (x for x in folder.iterdir() if x.is_dir() and not is_litter(x.name))
    return sorted(x for x in inside if x not in runs)


def _split_folders(root: Path, runs: set[Path]) -> dict[Path, str]:
    """Each folder of classes, with its split. A class may itself be called "train"."""
    inside = _subfolders(root, runs)
    splits = {
        x: names.SPLITS[names.plain(x.name)] for x in inside if names.plain(x.name) in names.SPLITS
    }
    if (len(splits) > 1 or len(inside) == 1) and any(_subfolders(x, runs) for x in splits):
        return splits
    if len(inside) == 1 and inside[0] not in (wrapped := _split_folders(inside[0], runs)):
        return wrapped
    return {root: "train"}


def _with_classes(root: Path, images: Sequence[Path], runs: set[Path]) -> list[Entry]:
    splits = _split_folders(root, runs)
    members: dict[Path, list[Path]] = {x: [] for home in splits for x in _subfolders(home, runs)}
    depth = len(next(iter(splits)).relative_to(root).parts) + 1
    for image in images:
        members.get(root.joinpath(*image.parts[:depth]), []).append(root / image)
    if not members or (len(members) == 1 and _subfolders(only := next(iter(members)), runs)):
        hint = f"If the classes are inside {only.name}, pass that. " if members else ""
        raise InputError(
            f"{root} has {'one class folder' if members else 'images and no class folders'}. "
            f"{hint}Give each class a folder, or pass a CSV list of paths and labels."
        )
    for folder, paths in members.items():
        if not paths and splits[folder.parent] == "train":
            raise InputError(f"The class folder {folder} has no images. Add some, or remove it.")
    usual = names.spellings(folder.name for folder, paths in members.items() for _ in paths)
    return [
        Entry(path, (usual[folder.name],), split=splits[folder.parent])
        for folder, paths in members.items()
        for path in paths
    ]


def _with_masks(root: Path, files: Sequence[Path]) -> list[Entry]:
    """Pairs `images/a.jpg` with `masks/a.png`, or `a.jpg` with `a_mask.png`, if it can."""
    images, masks = (collections.defaultdict[tuple[str, ...], list[Path]](list) for _ in range(2))
    for file in files:
        folders, stem = [names.plain(part) for part in file.parts[:-1]], names.plain(file.stem)
        is_mask = _MASK_ENDING.search(stem) or set(folders) & set(_MASK_FOLDERS)
        place = [part for part in folders if part not in _IMAGE_FOLDERS + _MASK_FOLDERS]
        (masks if is_mask else images)[(*place, _MASK_ENDING.sub("", stem))].append(root / file)
    if 4 * len(images.keys() & masks.keys()) < len(files):
        return []
    for key in sorted(images.keys() | masks.keys()):
        if (len(images[key]), len(masks[key])) != (1, 1):
            raise InputError(
                f"Each image needs one mask of the same name, but {(images[key] + masks[key])[0]} "
                f"is among {len(images[key])} images and {len(masks[key])} masks."
            )
    return [
        Entry(path, (), masks[key][0], next(filter(None, map(names.SPLITS.get, key[:-1])), "train"))
        for key, [path] in images.items()
    ]
