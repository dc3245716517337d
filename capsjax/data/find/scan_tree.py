"""Whether a folder is read for its pictures, its scans or its signals."""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from capsjax.data.find.mask_pairs import is_named_as_a_mask
from capsjax.data.find.template import is_template
from capsjax.data.find.tree import File, Tree
from capsjax.data.formats import scan_files as scans
from capsjax.data.formats import signal_files
from capsjax.data.reading import Reading, choices
from capsjax.errors import InputError

if TYPE_CHECKING:
    from capsjax.data.formats.dicom import Slice

MOST_PREVIEWS, _MOST_KEY_SLICES, _SAMPLED = 3, 4, 5


def tree_of(tree: Tree, reading: Reading) -> Tree:
    """Pictures come first, as they may have been made from the scans that lie beside them."""
    if _has_signals(tree, reading):
        return _with_signals(tree)
    named = tree.named_by(reading.images)
    if reading.axes != 2 and scans.are_stacks([file.path for file in named or tree.images]):
        return _with_scans(tree, reading, with_stacks=True)
    masks = {file.path for file in tree.named_by(reading.masks)}
    not_masks = (x for x in tree.images if x.path not in masks and not is_named_as_a_mask(x))
    pictures = len(list(itertools.islice(not_masks, MOST_PREVIEWS + 1)))  # More change nothing.
    misses_pictures = bool(reading.images) and not named
    if pictures > MOST_PREVIEWS and not (reading.axes or misses_pictures):
        return tree
    found = sum(scans.is_scan(x.path) for x in tree.others)
    if not found:
        return tree
    if reading.axes or pictures < min(found, MOST_PREVIEWS + 1):
        return _with_scans(tree, reading)
    is_named = (
        scans.is_named_as_a_scan(reading.images)
        or is_template(reading.images)
        or (tree.root / reading.images).is_dir()
    )
    return _with_scans(tree, reading) if misses_pictures and is_named else tree


def _has_signals(tree: Tree, reading: Reading) -> bool:
    found = [x.path for x in tree.others if signal_files.is_named_as_a_signal(x.path.name)]
    if reading.axes or len(tree.images) > MOST_PREVIEWS:
        return reading.axes == 1
    sample = found[:: len(found) // _SAMPLED + 1]
    are_most = len(found) > max(len(tree.others) / 4, len(tree.images), MOST_PREVIEWS)
    return are_most and 2 * sum(map(signal_files.looks_like_a_signal, sample)) > len(sample)


def _with_signals(tree: Tree) -> Tree:
    files = sorted(tree.images + tree.others)
    signals = [x for x in files if signal_files.is_named_as_a_signal(x.path.name)]
    others = [x for x in files if not signal_files.is_named_as_a_signal(x.path.name)]
    return dataclasses.replace(
        tree,
        images=signals,
        others=others,
        reopen=lambda root: _with_signals(Tree.of(root)),
        has_signals=True,
    )


def _with_scans(tree: Tree, reading: Reading, with_stacks: bool = False) -> Tree:
    """The volumes or, if there are none, each DICOM image and the pictures that may be masks."""
    scans.require_libraries()
    paths = [file.path for file in (*tree.others, *tree.images * with_stacks)]
    selected = itertools.chain(*map(tree.named_by, (reading.masks, reading.within)))
    masks = {x.path: x for x in (*filter(is_named_as_a_mask, tree.images), *selected)}
    slices = scans.dicom_images_among(paths)
    volumes = {} if reading.axes == 2 else scans.volumes_among(paths)
    has_masks_of_slices = 0 < len(slices) <= 2 * len(masks) and len(masks) > len(volumes)
    if not reading.axes and (has_masks_of_slices or _are_key_slices(tree.root, volumes, slices)):
        volumes = {}
    if volumes:
        if tree.root in volumes:
            raise InputError(f"{tree.root} is one series. Name a folder that holds all the cases.")
        # A series whose folder also holds its mask lies beside that mask.
        depth, shared = len(tree.root.parts), {path.parent for path in volumes}
        images = [File(x, (x if x in shared else x.parent).parts[depth:]) for x in volumes]
    else:
        drawn = (file._replace(fields=()) for file in masks.values())
        images = sorted([*drawn, *(x for x in tree.others if x.path in slices)])
    taken = {file.path for file in images}.union(*volumes.values())
    others = [file for file in sorted(tree.images + tree.others) if file.path not in taken]
    reopen = functools.partial(_reopened, reading=reading, with_stacks=with_stacks)
    return dataclasses.replace(tree, images=images, others=others, volumes=volumes, reopen=reopen)


def _are_key_slices(
    root: Path, volumes: Mapping[Path, Sequence[Path]], slices: Mapping[Path, Sequence["Slice"]]
) -> bool:
    """Whether some patients have one slice and others a few, so that not all are volumes."""
    series = [files for files in volumes.values() if files[0] in slices]
    stacked = {path for files in series for path in files}
    alone = [path for path, own in slices.items() if own and path not in stacked]
    if not (series and alone):
        return False
    depths = (sum(len(slices[path]) for path in files) for files in series)
    if statistics.median(depths) <= _MOST_KEY_SLICES:
        return True

    def owner_of(path: Path) -> object:
        return slices[path][0].header.owner or path.parent

    owners = {owner_of(files[0]) for files in series}
    if strangers := [path for path in alone if owner_of(path) not in owners]:
        films = " --skip-unreadable" * any(len(files) == 1 for files in series)
        readings = {
            f"--axes=2{films}": "each file of one frame is an image",
            "--axes=3": f"the {len(series):,} volumes, without those files",
        }
        cause = f"{len(strangers):,} files are of patients with no volume, such as {strangers[0]}."
        raise choices(f"{root} has DICOM volumes and single images. {cause}", readings)
    return False


def _reopened(root: Path, reading: Reading, with_stacks: bool) -> Tree:
    tree = Tree.of(root)
    has_scans = with_stacks or any(scans.is_scan(x.path) for x in tree.others)
    return _with_scans(tree, reading, with_stacks) if has_scans else tree
