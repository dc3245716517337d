"""The cases to predict, among the files and folders that a user names."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from capsjax.data.find import contrasts
from capsjax.data.find.mask_pairs import masks_among
from capsjax.data.find.tree import File, Tree
from capsjax.data.find.walk import walk
from capsjax.data.formats import pictures
from capsjax.data.formats.scan_files import files_of, is_dicom, volumes_among
from capsjax.data.index import Entry, Index
from capsjax.errors import InputError
from capsjax.files import PathLike, is_file, local_path
from capsjax.messages import abridged, counted


def index_of_inputs(
    paths: Iterable[PathLike],
    are_volumes: bool,
    endings: Sequence[str] = (),
    mask_selectors: Iterable[str] = (),
    sifts_files: bool = False,
) -> Index:
    """Masks that lie in a folder beside their images are no inputs.

    Args:
        endings: those of the files of a case's channels, if it has several.
        mask_selectors: what named the masks in training.
        sifts_files: also leaves out the masks among files that are named one by one.
    """
    found: list[Path] = []
    left_out: list[Path] = []
    named = list(map(local_path, paths))
    if sifts_files and (files := [File(x, x.parts[-3:-1]) for x in named if not x.is_dir()]):
        left_out += [file.path for file in masks_among(files)]
    for path in named:
        if not path.is_dir():
            found.append(path)
            continue
        inside = _inside(path, are_volumes, endings)
        tree = Tree(path, [File(x, x.relative_to(path).parts[:-1]) for x in inside], [])
        relative = (text for text in mask_selectors if not Path(text).is_absolute())
        masks = {*masks_among(tree.images), *itertools.chain(*map(tree.named_by, relative))}
        left_out += sorted(file.path for file in masks) if len(masks) < len(inside) else []
        found += inside
    notes = []
    if unwanted := set(left_out):
        notes.append(f"Left out: {counted(len(left_out), 'mask')}, such as {left_out[0]}.")
    found = [path for path in found if path not in unwanted]
    if len(endings) < 2:
        return Index(list(map(Entry, found)), [], notes)
    entries, faults = _with_their_channels(found, endings, are_volumes)
    return Index(entries, [], notes, tuple(faults))


def case_of(path: Path, endings: Sequence[str]) -> Path:
    """A file's path without the contrast that it ends in, if that is one of these."""
    case, ending = contrasts.ending_of(path)
    return case if ending in endings else path


def _inside(folder: Path, are_volumes: bool, endings: Sequence[str]) -> list[Path]:
    """The volumes; or the pictures, or else the DICOM files."""
    files = walk(folder).files
    if are_volumes:
        inside = list(volumes_among(files))
    else:
        inside = [*filter(pictures.is_picture, files)] or [*filter(is_dicom, files)]
    if len(endings) > 1:
        inside = [path for path in inside if case_of(path, endings) != path]
    if not inside:
        kind = "NIfTI files or DICOM series" if are_volumes else "images"
        named = f" whose names end in {abridged(endings)}" if len(endings) > 1 else ""
        raise InputError(f"{folder} holds no {kind}{named}.")
    return inside


def _with_their_channels(
    paths: Sequence[Path], endings: Sequence[str], are_volumes: bool
) -> tuple[list[Entry], list[str]]:
    """One file of a case stands for all, which lie beside it."""
    cases = {case_of(path, endings) if path.exists() else path: path for path in paths}
    beside = (
        x
        for folder in dict.fromkeys(x.parent for x in paths if x.exists())
        for x in folder.iterdir()
    )
    wanted = (x for x in sorted(beside) if case_of(x, endings) in cases)
    whole, faults = contrasts.grouped(filter(files_of if are_volumes else is_file, wanted), endings)
    each = (whole.get(case) or [path] * (case == path) for case, path in cases.items())
    return [Entry(x[0], other_channels=tuple(x[1:])) for x in each if x], faults
