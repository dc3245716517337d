"""Whether a folder is read for its pictures or for its scans."""

import dataclasses
import functools
import itertools
from pathlib import Path

from capsjax.data.find.mask_pairs import is_named_as_a_mask
from capsjax.data.find.tree import File, Tree
from capsjax.data.formats import scan_files as scans
from capsjax.data.reading import Reading
from capsjax.errors import InputError

_MOST_PREVIEWS = 3


def tree_of(root: Path, reading: Reading) -> Tree:
    """Pictures come first, as they may have been made from the scans that lie beside them."""
    tree = Tree.of(root)
    not_masks = itertools.filterfalse(is_named_as_a_mask, tree.images)
    pictures = len(list(itertools.islice(not_masks, _MOST_PREVIEWS + 1)))  # More change nothing.
    misses_pictures = bool(reading.images) and not tree.has(reading.images)
    if pictures > _MOST_PREVIEWS and not (reading.axes or misses_pictures):
        return tree
    found = sum(scans.is_scan(x.path) for x in tree.others)
    if not found:
        return tree
    if reading.axes or pictures < min(found, _MOST_PREVIEWS + 1):
        return _with_scans(tree, reading)
    is_named = scans.is_named_as_a_scan(reading.images) or (root / reading.images).is_dir()
    return _with_scans(tree, reading) if misses_pictures and is_named else tree


def _with_scans(tree: Tree, reading: Reading) -> Tree:
    """The volumes or, if there are none, each DICOM file and the pictures that may be masks."""
    scans.require_libraries()
    volumes = {} if reading.axes == 2 else scans.volumes_among(x.path for x in tree.others)
    if volumes:
        if tree.root in volumes:
            raise InputError(f"{tree.root} is one series. Name a folder that holds all the cases.")
        # A series whose folder also holds its mask lies beside that mask.
        depth, shared = len(tree.root.parts), {path.parent for path in volumes}
        images = [File(x, (x if x in shared else x.parent).parts[depth:]) for x in volumes]
    else:
        selected = map(tree.named_by, (reading.masks, reading.within))
        masks = set(filter(is_named_as_a_mask, tree.images)).union(*selected)
        images = sorted([*masks, *(x for x in tree.others if scans.is_dicom(x.path))])
    taken = {file.path for file in images}.union(*volumes.values())
    others = [file for file in sorted(tree.images + tree.others) if file.path not in taken]
    reopen = functools.partial(_reopened, reading=reading)
    return dataclasses.replace(
        tree, images=images, others=others, has_volumes=bool(volumes), reopen=reopen
    )


def _reopened(root: Path, reading: Reading) -> Tree:
    tree = Tree.of(root)
    has_scans = any(scans.is_scan(x.path) for x in tree.others)
    return _with_scans(tree, reading) if has_scans else tree
