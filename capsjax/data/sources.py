"""From whatever names the data to a data set."""

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from capsjax import names
from capsjax.data import boxes
from capsjax.data.dataset import Dataset, Split
from capsjax.data.find import amounts, archives, list_text, records, signal_rows
from capsjax.data.find.folders import index_of_folder
from capsjax.data.find.groups import with_groups
from capsjax.data.find.list_index import index_of_list
from capsjax.data.find.scan_tree import MOST_PREVIEWS, tree_of
from capsjax.data.find.template import Template, is_template
from capsjax.data.find.tree import File, Tree, kinds
from capsjax.data.formats import sheets, suffixes
from capsjax.data.formats.scan_files import is_named_as_a_scan
from capsjax.data.index import Index
from capsjax.data.kinds import KINDS
from capsjax.data.read.arrays import IN_MEMORY, read_arrays, read_npz
from capsjax.data.read.decoding import read_index
from capsjax.data.read.pixel_rows import has_labelled_pixels, read_pixel_rows
from capsjax.data.reading import SELECTORS, Reading, choices, flags
from capsjax.data.sets import digits, norb, official, standard
from capsjax.data.sets.shapes import generate_masks, generate_shapes
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import times
from capsjax.ragged import Ragged
from capsjax.tasks.registry import TASKS
from capsjax.tasks.structures import Structures

Source = str | os.PathLike[str] | tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike] | Dataset

WITHHELD = "data that is not named"  # What a model that is handed on has in place of a path.

_GENERATED = {"shapes": generate_shapes, "shape_masks": generate_masks}
STANDARD = (*_GENERATED, *official.OFFICIAL, *digits.RECIPES, *norb.FAMILIAR)
_ACCEPTED = (
    "Use class folders, images or scans with masks, a list, Parquet files, an .npz file, signals, "
    f"a zip or tar archive, a prepared TFDS data set, or one of: {', '.join(STANDARD)}."
)
_HOLD_A_DATA_SET = (".npz", *archives.SUFFIXES)


def load_dataset(
    source: Source, reading: Reading = Reading(), tasks: Collection[str] = TASKS
) -> Dataset:
    """Loads arrays; or a data set by path or, if the path holds none, by name.

    Files that have both masks and classes give their masks, unless those are not among the `tasks`.
    """
    if isinstance(source, Dataset):
        return source
    if names.plain(reading.within) == "none":
        reading = reading._replace(within="")
    if reading.masks and reading.label:
        raise InputError("--masks and --label each say what to learn. Give one of them.")
    if reading.target and (reading.masks or reading.label):
        other = "masks" if reading.masks else "label"
        raise InputError(f"--target and --{other} each say what to learn. Give one of them.")
    reading = reading._replace(label=reading.label or reading.target)  # It is found as labels are.
    if isinstance(source, str | os.PathLike):
        dataset = _find(os.fspath(source), reading, tasks)
    elif isinstance(source, Mapping):
        dataset = read_arrays(source, reading=reading)
    elif isinstance(source, tuple | list) and len(source) == 2:
        dataset = read_arrays({"x_train": source[0], "y_train": source[1]}, reading=reading)
    else:
        raise InputError("data must be a path, (images, labels), or arrays by names like x_train.")
    _require_the_flags_to_apply(dataset, reading)
    if reading.target:
        selectors = {x: y for x, y in dataset.selectors.items() if x != "label"}
        dataset = dataclasses.replace(dataset, selectors=selectors)
    if reading.group == "none":
        dataset = dataset.without_groups()
    elif reading.group and all(split.groups is None for split in dataset.splits.values()):
        raise InputError("--group is for folders and lists. Give arrays a groups_train instead.")
    if dataset.is_grouped and not dataset.is_standard:
        dataset = dataclasses.replace(dataset, notes=(*dataset.notes, _of_groups(dataset, reading)))
    return dataset if dataset.resizes or dataset.axes == 1 else _resized(dataset, reading)


def _of_groups(dataset: Dataset, reading: Reading) -> str:
    groups = collections.Counter(dataset.groups.tolist())
    stay = f"The {dataset.kind.cases} of each of {len(groups):,} groups stay together"
    if not dataset.grouped_by:
        by = flags(group=reading.group) if reading.group else "the groups that the data gives"
        return f"{stay}, by {by}."
    [(largest, size)] = groups.most_common(1)
    return (
        f"{stay}, by {dataset.grouped_by}. The largest is {largest!r}, with {size:,}. "
        "--group=none turns this off."
    )


def _require_the_flags_to_apply(dataset: Dataset, reading: Reading) -> None:
    if reading.axes and reading.axes != dataset.axes:
        has, lacks = dataset.kind.plural, KINDS[reading.axes].plural
        raise InputError(f"{dataset.source} has {has}, and {lacks} are asked for.")
    has_masks = isinstance(dataset.task, Structures)
    for flag in ("foreground", "classes", "void", "within"):
        if getattr(reading, flag) and not has_masks:
            raise InputError(
                f"--{flag} is for masks, and {dataset.source} was read as {dataset.task.things}."
            )
    if reading.within and all(split.paths is None for split in dataset.splits.values()):
        raise InputError("--within is for files. In arrays, give the outside a value for --void.")
    if reading.modality and not dataset.scanning.modalities:
        raise InputError(f"--modality is for volumes in NIfTI or DICOM, unlike {dataset.source}.")
    if reading.spacing and not (dataset.scanning.modalities or has_masks):
        raise InputError("data.spacing is for scans and for patches. Set data.image_size instead.")


def _find(source: str, reading: Reading, tasks: Collection[str]) -> Dataset:
    path = local_path(source).resolve()
    standard_name = {x.replace("_", ""): x for x in STANDARD}.get(names.letters(source))
    if standard_name in _GENERATED and reading.images:  # A config's stand-in for data gives way.
        source, standard_name = _folder_of(reading), None
        path = local_path(source).resolve()
        reading = reading if is_template(reading.images) else reading._replace(images=str(path))
    if path.exists() and (dataset := _at_path(path, path, reading, tasks)):
        return dataset
    if standard_name:
        _require_no_selectors(standard_name, reading)
        return dataclasses.replace(_load_standard(standard_name), is_standard=True)
    if prepared := standard.find_prepared(standard.tfds_home() / source.replace(":", "/")):
        _require_no_selectors(source, reading)
        return standard.load_prepared(prepared, reading)
    if source == WITHHELD:
        raise InputError("An exported model does not say where its data is. Name it, with --data.")
    if source == IN_MEMORY:
        raise InputError("The run's data was given as arrays in memory. Name the data to use.")
    if path.exists():
        raise _not_a_data_set(path, source)
    raise InputError(f"There is no file {source}, nor a data set of that name. {_ACCEPTED}")


def _load_standard(name: str) -> Dataset:
    if name in norb.FAMILIAR:
        return norb.load_named(name)
    if name in digits.RECIPES:
        return digits.make(name, standard.load_official("mnist"))
    return _GENERATED[name]() if name in _GENERATED else standard.load_official(name)


def _at_path(path: Path, source: Path, reading: Reading, tasks: Collection[str]) -> Dataset | None:
    """`source` is the path, or the archive that it was unpacked from."""
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path, reading)
    if path.is_file() and sheets.holds_images(path):
        return _of_a_list(records.unpacked(path, [File(path, ())]), source, reading, tasks)
    if path.is_file() and path.suffix.lower() in (*list_text.SUFFIXES, ".ts"):
        return _of_a_text(path, source, reading, tasks)
    if prepared := standard.find_prepared(path):
        _require_no_selectors(str(source), reading)
        return standard.load_prepared(prepared, reading)
    if path.is_dir() and (inside := _of_a_folder(path, source, reading, tasks)):
        return inside
    if toys := norb.load_local(path):
        _require_no_selectors(str(source), reading)
        return dataclasses.replace(toys, source=str(source))
    if local_copy := official.read_local_copy(path):
        _require_no_selectors(str(source), reading)
        return dataclasses.replace(standard.load_official(*local_copy), is_standard=True)
    if not archives.is_archive(path):
        return None
    if inside := _at_path(folder := archives.unpacked(path), source, reading, tasks):
        return inside
    raise _not_a_data_set(folder, str(source))


def _of_a_text(path: Path, source: Path, reading: Reading, tasks: Collection[str]) -> Dataset:
    """Its lines may hold images, name them, or hold signals."""
    if reading.axes != 1 and (found := read_pixel_rows(path, reading.label, reading.told)):
        arrays, heading, account = found
        bare = reading._replace(label="", model=reading.model._replace(told=reading.told))
        return dataclasses.replace(
            read_arrays(arrays, str(path), bare, heading), account=(account,)
        )
    if not signal_rows.is_a_table(path, reading.axes):
        return _of_a_list(path, source, reading, tasks)
    if path.suffix.lower() != ".ts" and not reading.axes and Tree.of(path.parent).images:
        with contextlib.suppress(list_text.NotAList):  # It may give measurements of images.
            return _of_a_list(path, source, reading, tasks)
    return _of_tables(signal_rows.with_its_other_splits(path), path.parent, source, reading)


def _of_tables(paths: Sequence[Path], root: Path, source: Path, reading: Reading) -> Dataset:
    index = amounts.settled(signal_rows.index_of_tables(paths, reading), reading)
    return read_index(index, root, source, reading)


def _folder_of(reading: Reading) -> str:
    """That which `images` names, or which holds all that the templates do."""
    if not is_template(reading.images):
        return reading.images
    texts = filter(is_template, (reading.images, reading.masks, reading.within))
    return os.path.commonpath([local_path(Template(x).home).resolve() for x in texts])


def _of_a_folder(
    path: Path, source: Path, reading: Reading, tasks: Collection[str]
) -> Dataset | None:
    plain = Tree.of(path)
    others = plain.others if len(plain.images) <= MOST_PREVIEWS else []
    if shards := [file for file in others if sheets.holds_images(file.path)]:
        return _of_a_list(records.unpacked(path, shards), source, reading, tasks)
    templates = {x: plain.anchored(y) for x in SELECTORS if is_template(y := getattr(reading, x))}
    tree = tree_of(plain, reading := reading.with_flags(templates))
    is_bare = len(tree.images) <= MOST_PREVIEWS and not (tree.volumes or reading.images)
    tables = signal_rows.tables_in(tree, reading.axes) if is_bare else []
    if tables and (reading.axes or not any(map(has_labelled_pixels, tables))):
        return _of_tables(signal_rows.of_one_set(tables, path), path, source, reading)
    if not (tree.images or reading.images):
        return None
    selectors = {key: tree.anchored(getattr(reading, key)) for key in SELECTORS}
    are_slices = tree.reopen and not (tree.volumes or tree.has_signals)
    reading = reading._replace(axes=2) if are_slices else reading
    return _of_files(
        functools.partial(index_of_folder, tree), path, source, reading, selectors, tasks
    )


def _of_a_list(path: Path, source: Path, reading: Reading, tasks: Collection[str]) -> Dataset:
    tree = functools.cache(lambda: tree_of(Tree.of(path.parent), reading))
    selectors = {"images": reading.images and tree().anchored(reading.images)}

    def find(reading: Reading) -> Index:
        if not is_template(reading.images):
            return index_of_list(path, tree, reading)
        label = ",".join(filter(None, (path.name, reading.label)))
        return index_of_folder(tree(), reading._replace(label=label))

    return _of_files(find, path.parent, source, reading, selectors, tasks)


def _of_files(
    find: Callable[[Reading], Index],
    root: Path,
    source: Path,
    reading: Reading,
    selectors: Mapping[str, str],
    tasks: Collection[str],
) -> Dataset:
    index = find(reading := reading.with_flags(selectors))
    if index.classes_in and not Structures.suits(tasks):
        index = find(reading._replace(label=index.classes_in))
    index = amounts.settled(index if reading.group else with_groups(index), reading)
    return dataclasses.replace(read_index(index, root, source, reading), selectors=selectors)


def _require_no_selectors(source: str, reading: Reading) -> None:
    if reading.images or reading.masks or reading.label:
        raise InputError(
            f"{source} has its own labels. Leave out --images, --masks, --label and --target, or "
            "name your own data with --data."
        )


def _not_a_data_set(path: Path, name: str) -> InputError:
    files = [file.path for file in Tree.of(path).others] if path.is_dir() else [path]
    if path.is_dir() and (sets := list(filter(_holds_a_data_set, files))):
        readings = {flags(data=str(x)): "" for x in sets}
        if not any(suffixes.holds_images(file.name) for file in files):
            return choices(f"{name} has no image files, but may hold a data set.", readings)
    if path.is_file() and is_named_as_a_scan(path.name):
        return InputError(f"{name} is one scan. Name a folder that holds all the cases.")
    cures = dict.fromkeys(filter(None, (suffixes.advice(file.name) for file in files)))
    holds = (
        f" It holds {kinds(file.name for file in files) or 'no files'}." if path.is_dir() else ""
    )
    return InputError(
        f"{name} is not a data set that capsjax reads.{holds} {' '.join(cures) or _ACCEPTED}"
    )


def _holds_a_data_set(file: Path) -> bool:
    with contextlib.suppress(InputError):
        return file.name.lower().endswith(_HOLD_A_DATA_SET) or has_labelled_pixels(file)
    return False


def _resized(dataset: Dataset, reading: Reading) -> Dataset:
    """Arrays get the size and channels that were asked for. Those with masks keep their size."""
    *sides, channels = first = dataset.some_images.usual_shape
    keeps_sizes = isinstance(dataset.some_images, Ragged)
    shape = (*sides, reading.channels or channels) if keeps_sizes else reading.shape(*first)
    if dataset.scanning.modalities or shape == first:
        return dataset
    if shape[-1] != channels and not (dataset.axes == 2 and {shape[-1], channels} == {1, 3}):
        raise InputError(f"{dataset.source} has {channels} channels, and {shape[-1]} are needed.")
    if len(shape) != len(first):
        return dataset

    def conform(rows: np.ndarray) -> np.ndarray:
        return np.array([boxes.conform(row, shape) for row in rows], rows.dtype).reshape(-1, *shape)

    def resize(split: Split) -> Split:
        if not keeps_sizes:
            return dataclasses.replace(split, images=split.images.map(conform))
        each = (boxes.conform(x, (*x.shape[:-1], shape[-1])) for x in split.images.each())
        return dataclasses.replace(split, images=Ragged.listed(each))

    notes = (*dataset.notes, f"Images are resized from {times(first)}.")
    return dataclasses.replace(
        dataset.with_each_split(resize), notes=notes, resizes=not keeps_sizes
    )
