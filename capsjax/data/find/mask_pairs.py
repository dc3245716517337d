"""Folders of images with masks: which files are masks, and whose each one is."""

import collections
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capsjax import names
from capsjax.data.find.tree import File, Tree, places
from capsjax.data.formats import masks as mask_values
from capsjax.data.formats import pictures
from capsjax.data.index import Entry, Index
from capsjax.data.reading import Reading, Unfit, flags
from capsjax.errors import InputError

Words = tuple[str, ...]

_ROLE_WORDS = names.IMAGE_WORDS | names.MASK_WORDS
_ROLE_BEFORE_A_NUMBER = re.compile(rf"^({'|'.join(sorted(_ROLE_WORDS))})(?=\d+$)")


class _Name(NamedTuple):
    """A file's path, without the words that only mark it as an image or as a mask."""

    place: Words
    stem: Words
    before_mask_word: Words = ()


def read_pairs(tree: Tree, reading: Reading) -> Index | None:
    """None if the user has named no masks, and no files are evidently masks."""
    chosen = tree.select("images", reading.images) if reading.images else tree.images
    if reading.masks:
        masks = tree.select("masks", reading.masks)
    else:
        masks = [file for file in tree.images if is_named_as_a_mask(file)]
    taken = {file.path for file in masks}
    images = [file for file in chosen if file.path not in taken]
    if reading.masks and not reading.images:  # Masks of another kind are no images either.
        images = [file for file in images if not is_named_as_a_mask(file)] or images
    found = _pair(images, masks)
    count = len(chosen if reading.images else tree.images)
    if not (reading.masks or _are_masks(found, count)):
        return None
    if not found:
        raise InputError(
            f"No mask in {places(masks)} has an image of its name in {places(images)}. "
            "Give templates with {case} for both, or a CSV list with the columns image and mask."
        )
    if not reading.masks:
        _require_one_kind(tree, found)
    lonely_images, lonely_masks = _without_partners(images, masks, found)
    faults = [f"{x.path}: it has no mask" for x in lonely_images]
    faults += [f"{x.path}: it has no image" for x in lonely_masks]
    return _index_of(found)._replace(faults=tuple(faults))


def with_regions(index: Index, root: Path, regions: Sequence[File]) -> Index:
    """Gives each image the files that mark what lies within its region."""
    depth = len(root.parts)
    images = [File(x.path, x.path.parts[depth:-1]) for x in index.entries]
    found = _pair(images, regions)
    if lacking := [image for image in images if image not in found]:
        raise InputError(
            f"--within finds no file in {places(regions)} that is named like {lacking[0].path}. "
            "Add one, or pass --within=none."
        )
    entries = [
        entry._replace(within=tuple(x.path for x in found[image]))
        for entry, image in zip(index.entries, images, strict=True)
    ]
    account = (
        f"Only pixels within {places(regions)} are measured. The rest is learned as background."
    )
    return index._replace(entries=entries, account=[*index.account, account])


def is_named_as_a_mask(file: File) -> bool:
    """By its own name, or else by the nearest folder that is named for images or masks."""
    if not names.MASK_WORDS.isdisjoint(names.words(file.stem)):
        return True
    roles = (_ROLE_WORDS.intersection(names.words(x)) for x in reversed(file.folders))
    return not names.MASK_WORDS.isdisjoint(next(filter(None, roles), ()))


def masks_among(files: Sequence[File]) -> list[File]:
    """Those that are named as masks, if they evidently belong to the others."""
    if not (masks := list(filter(is_named_as_a_mask, files))):
        return []
    with contextlib.suppress(InputError):  # A mask may fit several images, and is one all the same.
        if not _are_masks(_pair(sorted({*files} - {*masks}), masks), len(masks)):
            return []
    return masks


def _are_masks(found: dict[File, list[File]], count: int) -> bool:
    """A class may be called "mask" too, so a name must be borne out by another, or by pixels."""
    if not found or 2 * (len(found) + sum(map(len, found.values()))) < min(count, 400):
        return False
    image, [mask, *_] = next(iter(found.items()))
    is_beside_images = any(names.IMAGE_WORDS.intersection(names.words(x)) for x in image.folders)
    if is_beside_images or image.folders == mask.folders or not pictures.is_picture(mask.path):
        return True
    return mask_values.look_like_masks([masks[0].path for masks in found.values()])


def _pair(images: Sequence[File], masks: Sequence[File]) -> dict[File, list[File]]:
    """The images that have masks, in their order."""
    image_names, mask_names = _names(images, masks), _names(masks, images)
    owners = _Owners(dict(zip(images, image_names, strict=True)))
    found = collections.defaultdict[File, list[File]](list)
    homes = collections.defaultdict[Words, set[Words]](set)
    for name in mask_names:
        homes[name.stem].add(name.place)
    for mask, name in zip(masks, mask_names, strict=True):
        if image := owners.of(mask, name, is_unique=len(homes[name.stem]) == 1):
            found[image].append(mask)
    return {image: found[image] for image in images if image in found}


class _Owners:
    """Finds the image of a mask, by the strictest likeness of names that gives one."""

    def __init__(self, images: dict[File, _Name]) -> None:
        self._by_name = collections.defaultdict[tuple[Words | None, Words | None], list[File]](list)
        self._beginnings = {
            (x.place, x.stem[:n]) for x in images.values() for n in range(len(x.stem))
        }
        for file, (place, stem, _) in images.items():
            for key in ((place, stem), (None, stem), (place, None)):
                self._by_name[key].append(file)

    def of(self, mask: File, name: _Name, is_unique: bool) -> File | None:
        # "a_2" is a mask of "a", unless images too have names like "a_1".
        shorter = [(name.place, name.stem[:n]) for n in range(len(name.stem) - 1, 0, -1)]
        keys = [(name.place, x) for x in (name.before_mask_word, name.stem) if x or x is name.stem]
        for key in keys + [key for key in shorter if key not in self._beginnings]:
            if len(found := self._by_name.get(key, [])) > 1:
                raise Unfit(
                    f"{mask.path} may be the mask of {found[0].relative} or of "
                    f"{found[1].relative}. Say where the images are, with --images."
                )
            if found:
                return found[0]
        # The masks may be sorted into other folders, or each image may have a folder to itself.
        loose = [(None, name.stem)] * is_unique + [(name.place, None)] * bool(name.place)
        for found in (self._by_name.get(key, []) for key in loose):
            if len(found) == 1:
                return found[0]
        return None


def _names(files: Sequence[File], others: Sequence[File]) -> list[_Name]:
    """A word marks one side if most of its files have it, and none of the other side's."""

    def marks(ours: Sequence[Words], theirs: Sequence[Words]) -> set[str]:
        counts = collections.Counter(word for words in ours for word in set(words))
        common = {x for x, count in counts.items() if 2 * count > len(ours) and not x.isdecimal()}
        return common.difference(*theirs) if len(ours) > 1 else set()

    folders, their_folders = ([_folder_parts(x) for x in side] for side in (files, others))
    stems, their_stems = _stems(files, others), _stems(others, files)
    in_folders, in_stems = marks(folders, their_folders), marks(stems, their_stems)
    in_stems |= names.SPLITS.keys() - set().union(*their_stems)

    def without(marks: set[str], parts: Words) -> Words:
        return tuple(x for x in parts if x not in marks and x not in _ROLE_WORDS)

    def before_mask_word(parts: Words) -> Words:
        return parts[: next((n for n, x in enumerate(parts) if x in names.MASK_WORDS), 0)]

    return [
        _Name(
            without(in_folders, place),
            without(in_stems, stem),
            without(in_stems, before_mask_word(stem)),
        )
        for place, stem in zip(folders, stems, strict=True)
    ]


def _stems(files: Sequence[File], others: Sequence[File]) -> list[Words]:
    """Without a number that only this side's names all end in, as nnU-Net's end in _0000."""
    ours, theirs = ([_stem_parts(file) for file in side] for side in (files, others))
    endings = {parts[-1:] for parts in ours if len(parts) > 1}
    is_shared = len(ours) > 1 == len(endings) and all(len(parts) > 1 for parts in ours)
    if is_shared and endings != {x[-1:] for x in theirs} and endings.pop()[0].isdecimal():
        ours = [parts[:-1] for parts in ours]
    if any(len(set(map(_without_zeros, side))) < len(set(side)) for side in (ours, theirs)):
        return ours  # Both 01 and 1 occur, and are two cases.
    return list(map(_without_zeros, ours))


def _without_zeros(parts: Words) -> Words:
    return tuple(map(names.without_zeros, parts))


def _parts(name: str) -> Words:
    """The words and numbers of a name. "img01" has two, as "img_01" does."""
    parts = re.split(r"[\W_]+", names.plain(name))
    return tuple(x for part in parts for x in _ROLE_BEFORE_A_NUMBER.split(part) if x)


def _stem_parts(file: File) -> Words:
    """Without a word that only repeats the split of the file's folder, as in "test/01_test"."""
    split = names.split_in(*file.folders)
    return tuple(x for x in _parts(file.stem) if not split or names.SPLITS.get(x) != split)


def _folder_parts(file: File) -> Words:
    """Of a folder that is named for masks, such as "1st_manual_train", only the split counts."""
    parts: list[str] = []
    for folder in file.folders:
        if _ROLE_WORDS.isdisjoint(names.words(folder)):
            parts += _parts(folder)
        else:
            parts += filter(names.SPLITS.get, names.words(folder))
    return tuple(parts)


def _require_one_kind(tree: Tree, found: dict[File, list[File]]) -> None:
    """Masks that differ by more than a number may show different things."""
    for image, masks in found.items():
        folders = {mask.folders for mask in masks}
        endings = {_ending(mask, image): mask for mask in masks}
        if len(folders) > 1:
            level = next(n for n in range(1, 99) if len({x[-n:] for x in folders}) > 1)
            kinds = {"/".join(mask.folders[-level:]): mask for mask in masks}
        elif len(endings) > 1 and all(endings):
            kinds = {f"*{ending}.*": mask for ending, mask in endings.items()}
        else:
            continue
        readings = {flags(masks=kind): f"such as {x.relative}" for kind, x in kinds.items()}
        readings[flags(masks=",".join(kinds))] = "all of them, joined"
        raise Unfit(f"The images in {tree.root} have {len(kinds)} kinds of masks.", readings)


def _ending(mask: File, image: File) -> str:
    """What a mask's name ends in, beyond its image's name and any number."""
    *_, last = ["", *(x for x in _parts(mask.stem) if not x.isdecimal())]
    is_named_alike = set(_parts(mask.stem)) & set(_parts(image.stem))
    return last if is_named_alike and last not in _parts(image.stem) else ""


def _without_partners(
    images: Sequence[File], masks: Sequence[File], found: dict[File, list[File]]
) -> list[list[File]]:
    """Images, and then masks. A whole folder may lack masks, as a test set does."""
    used = {*found, *(mask for masks in found.values() for mask in masks)}
    in_use = {file.path.parent for file in used}
    return [[x for x in xs if x not in used and x.path.parent in in_use] for xs in (images, masks)]


def _index_of(found: dict[File, list[File]]) -> Index:
    entries = [
        Entry(image.path, (), tuple(x.path for x in masks), image.split)
        for image, masks in found.items()
    ]
    image, [mask, *_] = next(iter(found.items()))
    account = [
        f"Images: {places(found)}. Masks: {places(x for masks in found.values() for x in masks)}.",
        f"They are paired by name, as {image.relative} is with {mask.relative}.",
    ]
    return Index(entries, account, [])
