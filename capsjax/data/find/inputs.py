"""The cases to predict, among the files and folders that a user names."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find import contrasts
from capsjax.data.find.cases import Cases
from capsjax.data.find.mask_pairs import masks_among
from capsjax.data.find.template import Template, is_template
from capsjax.data.find.tree import File, Tree
from capsjax.data.find.walk import walk
from capsjax.data.formats import pictures
from capsjax.data.formats.scan_files import (
    dicom_images_among,
    is_tiff,
    stands_for_a_volume,
    volumes_among,
)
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
    template: str = "",
) -> Index:
    """Masks that lie in a folder beside their images are no inputs.

    Args:
        endings: those of the files of a case's channels, if it has several.
        mask_selectors: what named the masks in training.
        sifts_files: also leaves out the masks among files that are named one by one.
        template: what named the images in training. It also finds their channels.
    """
    found: list[Path] = []
    left_out: list[Path] = []
    named = list(map(local_path, paths))
    if sifts_files and (files := [File(x, x.parts[-3:-1]) for x in named if not x.is_dir()]):
        left_out += [file.path for file in masks_among(files)]
    tail = Template(template).tail() if is_template(template) and len(endings) > 1 else None
    for path in named:
        if not path.is_dir():
            found.append(path)
            continue
        inside = _inside(path, are_volumes, () if tail else endings)
        left_out += _masks_in(path, inside, mask_selectors, template)
        found += inside
    notes = []
    if unwanted := set(left_out):
        notes.append(f"Left out: {counted(len(left_out), 'mask')}, such as {left_out[0]}.")
    found = [path for path in found if path not in unwanted]
    if len(endings) < 2:
        return Index(list(map(Entry, found)), [], notes)
    if tail:
        return _by_template(found, tail, endings)._replace(notes=notes)
    return _with_their_channels(found, endings, are_volumes)._replace(notes=notes)


def case_of(path: Path, endings: Sequence[str]) -> Path:
    """A file's path without the contrast that it ends in, if that is one of these."""
    case, ending = contrasts.ending_of(path)
    return case if ending in endings else path


def _inside(folder: Path, are_volumes: bool, endings: Sequence[str]) -> list[Path]:
    """The volumes; or the pictures, or else the DICOM files."""
    files = walk(folder).files
    if are_volumes:
        volumes = list(volumes_among(files))
        inside = [x for x in volumes if not is_tiff(x)] or volumes
    else:
        inside = [*filter(pictures.is_picture, files)] or [*dicom_images_among(files)]
    if len(endings) > 1:
        inside = [path for path in inside if case_of(path, endings) != path]
    if not inside:
        kind = "NIfTI files, DICOM series or other volumes" if are_volumes else "images"
        named = f" whose names end in {abridged(endings)}" if len(endings) > 1 else ""
        raise InputError(f"{folder} holds no {kind}{named}.")
    return inside


def _masks_in(
    folder: Path, inside: list[Path], selectors: Iterable[str], images: str
) -> list[Path]:
    """As in training, a file that fits the templates of both belongs to the narrower one."""
    tree = Tree(folder, [File(x, x.relative_to(folder).parts[:-1]) for x in inside], [])
    named = (tree.named_by(x) for x in selectors if not Path(x).is_absolute())
    masks = {file.path for file in itertools.chain(masks_among(tree.images), *named)}
    if is_template(images) and (own := {x.path for x in tree.named_by(images)}) < masks:
        masks -= own
    return sorted(masks) if len(masks) < len(inside) else []


def _with_their_channels(paths: Sequence[Path], endings: Sequence[str], are_volumes: bool) -> Index:
    """One file of a case stands for all, which lie beside it."""
    cases = {case_of(path, endings) if path.exists() else path: path for path in paths}
    folders = dict.fromkeys(path.parent for path in paths if path.exists())
    beside = sorted(x for folder in folders for x in folder.iterdir())
    wanted = [path for path in beside if case_of(path, endings) in cases]
    readable = filter(stands_for_a_volume if are_volumes else is_file, wanted)
    found = Cases.of(contrasts.with_fields((File(x, ()) for x in readable), endings), endings)
    whole = {case_of(file.path, endings): own for file, own in found.files.items()}
    each = (whole.get(case) or [path] * (case == path) for case, path in cases.items())
    entries = [Entry(x[0], other_channels=tuple(x[1:])) for x in each if x]
    return Index(entries, [], [], (*found.faults.values(),))


def _by_template(paths: Sequence[Path], tail: Template, channels: Sequence[str]) -> Index:
    """Cases of one name in two folders stay apart."""
    files = []
    for path in paths:
        for template in reversed(tail.readings()):
            file = File(path, (), template.match(path.absolute().as_posix()) or ())
            if names.plain(file.field("channel")) in channels:
                above = "/".join(path.absolute().parts[: 1 - len(tail.levels)])
                files.append(file._replace(fields=(*file.fields, ("place", above))))
                break
    if not files:
        raise InputError(
            f"The model takes a file for each of {abridged(channels)}, named like "
            f"{tail.text.removeprefix('**/')}. None of the inputs is."
        )
    cases = Cases.of(files, channels)
    entries = [Entry(first, other_channels=tuple(rest)) for first, *rest in cases.files.values()]
    return Index(entries, [], [], (*cases.faults.values(),))
