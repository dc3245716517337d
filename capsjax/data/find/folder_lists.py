"""Lists that lie in a folder of images: one for all of it, or one for each split."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find import list_columns, list_identities, list_index
from capsjax.data.find.list_columns import column_named, has_labels
from capsjax.data.find.list_text import (
    SUFFIXES,
    Line,
    ListFile,
    NotAList,
    as_label,
    read_list,
    unnamed_lines,
)
from capsjax.data.find.locator import Locator
from capsjax.data.find.tree import File, Tree
from capsjax.data.index import Entry, Index
from capsjax.data.reading import Reading, Unfit, choices, flags
from capsjax.errors import InputError
from capsjax.files import is_file
from capsjax.messages import abridged
from capsjax.tasks.numbers import Told

Lists = dict[File, ListFile]

_MOST_IN_A_FOLDER = 20  # More are not lists, but a file for each image.
_FEWEST_LINES = 8


def find(tree: Tree, reading: Reading, files: Sequence[File] | None = None) -> Lists:
    """The lists that name images or, if none does, their folders."""
    files = [x for x in (tree.others if files is None else files) if _is_a_list(x.path.name)]
    locator, found = Locator(tree.root, lambda: tree, reading.images), {}
    for file in _apart_from_sidecars(tree, apart_from_crowds(files)):
        if not _is_a_sample(file):
            with contextlib.suppress(NotAList):
                found[file] = read_list(file.path, locator)
    return {file: table for file, table in found.items() if not table.names_folders} or found


def with_labels(tree: Tree, reading: Reading) -> Lists:
    """Those lists, unless they only describe their images, as by patient, site or split."""
    lists = find(tree, reading)
    return lists if any(map(list_columns.says_more, lists.values())) else {}


def columns_to_offer(tree: Tree) -> dict[str, str]:
    """Those of few values, which may be labels whatever their headings say."""
    offers: dict[str, str] = {}
    for table in find(tree, Reading()).values():
        few = (x for x in table.header if 1 < len(table.contents[x]) <= len(table.lines) / 2)
        columns = [x for x in few if x not in table.image_columns and all(table.values(x))]
        offers |= list_columns.offers(table, "label", columns)
        offers |= list_columns.offers_of_targets(table, table.header.keys() - table.image_columns)
    return offers


def named(tree: Tree, reading: Reading) -> Lists:
    """The lists that `--label` names, or else those that have the column that it names."""
    file_names, columns = _parts_of(reading.label)
    if not file_names:
        return with_column(tree, columns, reading)
    locator, found = Locator(tree.root, lambda: tree, reading.images), {}
    for name in file_names:
        alike = [x for x in tree.others if f"/{x.relative}".endswith(f"/{name}")]
        if not alike and not (tree.root / name).is_file():
            raise InputError(f"--label names the list {name}, which is not in {tree.root}.")
        for file in alike or [File(tree.root / name, ())]:
            found[file] = read_list(file.path, locator)
    return found


def with_column(tree: Tree, heading: str, reading: Reading = Reading()) -> Lists:
    def has(table: ListFile) -> bool:
        ways = heading, heading.split(",")[0], list_columns.order_in(heading)[0]
        return any(column_named(table, x) is not None for x in ways)

    return {file: table for file, table in find(tree, reading).items() if has(table)}


def read_lists(tree: Tree, lists: Lists, reading: Reading) -> Index:
    file_names, columns = _parts_of(reading.label)
    model = reading.model._replace(told=Told.VALUES) if reading.target else reading.model
    reading = reading._replace(label=columns, target=reading.target and columns, model=model)
    splits = {file: split_of(file) for file in lists}
    # A list of test images often has all the columns of the training list but the labels.
    headed = {file for file, table in lists.items() if has_labels(table)}
    if headed and not (file_names or columns):
        lists = {file: lists[file] for file in lists if file in headed or splits[file] == "train"}
    if not file_names and len(lists) > 1 and not _are_one_to_a_place(list(lists)):
        readings = {
            flags(label=x.relative): f"{len(table.lines):,} lines" for x, table in lists.items()
        }
        raise choices(f"{tree.root} has several lists. Commas may join them.", readings)
    locator = Locator(tree.root, lambda: tree, reading.images)
    parts = [
        list_index.index_of_lines(x, locator, reading, splits[file]) for file, x in lists.items()
    ]
    whole = list_index.joined(parts)._replace(sources=tuple(file.path for file in lists))
    return list_index.tidied(whole, reading)


def require_no_rivals(tree: Tree, classes: Index) -> None:
    """Refuses class folders beside lists that sort most of their images in another way."""
    by_folder = {entry.path: entry.labels for entry in classes.entries}
    class_names = {names.plain(label) for [label] in by_folder.values()}
    locator = Locator(tree.root, lambda: tree)
    rivals: dict[File, int] = {}  # With the number of images that each labels.
    try:
        found = find(tree, Reading())
    except InputError as error:  # One that cannot be opened may hold the labels.
        raise InputError(f"{error} If the folders are the classes, pass --label=folder.") from None
    for file, table in found.items():
        if not list_columns.says_more(table):
            continue
        is_headed = list_columns.may_be_of_labels(table.header.values())
        try:
            entries = list_index.index_of_lines(table, locator, Reading(), split_of(file)).entries
        except InputError:
            repeats_the_folders = next(_columns_within(table, class_names), None) is not None
            if is_headed and not (repeats_the_folders and not table.names_folders):
                rivals[file] = len(by_folder if table.names_folders else table.lines)
            continue
        if any(entry.targets for entry in entries):
            rivals |= {file: len(entries)} if is_headed else {}
            continue
        own = [(by_folder[x.path], x.labels) for x in entries if x.path in by_folder]
        listed = {names.plain(label) for _, labels in own for label in labels}
        pairs = set(own)
        renames_folders = len(pairs) == len({x for x, _ in pairs})
        if table.names_folders:
            renames_folders &= len(pairs) == len({labels for _, labels in pairs})
        if not (listed <= class_names or renames_folders):
            rivals[file] = len(own)
    if rivals and 2 * sum(rivals.values()) >= len(by_folder):
        lists = [file.relative for file in rivals]
        joined = [",".join(lists)] if _are_one_to_a_place([*rivals]) else lists
        readings = {flags(label=x): "the labels are listed there" for x in joined}
        readings["--label=folder"] = f"the classes are {abridged(sorted(class_names))}"
        first = next(iter(rivals)).path
        raise choices(f"{first} labels the images otherwise than their folders.", readings)


def require_no_unused_sheet(tree: Tree, class_names: set[str]) -> None:
    """Refuses one that has labels for many images and names none, unless it has these classes."""
    lists = (x for x in tree.others if _is_a_list(x.path.name))
    sheets = [x for x in lists if x.path.suffix.lower() not in (".txt", ".json")]
    cure = " If the folders are the classes, pass --label=folder." * (len(class_names) > 1)
    read = find(tree, Reading(), sheets)
    for file in (x for x in apart_from_crowds(sheets) if x not in read and not _is_a_sample(x)):
        with contextlib.suppress(NotAList):
            header, *lines = unnamed_lines(file.path) or [Line(0, {}, False)]
            cells = {names.plain(as_label(x)) for line in lines for x in line.cells.values()}
            is_long = 2 * len(lines) >= max(len(tree.images), _FEWEST_LINES)
            agrees = len(class_names) > 1 and class_names <= cells
            if is_long and not agrees and list_columns.may_be_of_labels(header.cells.values()):
                raise Unfit(
                    f"{file.path} has labels, and names no image: its first line has "
                    f"{abridged([*map(repr, lines[0].cells.values())])}, and the images are named "
                    f"like {tree.images[0].relative}. Give each line an image's name, or mark the "
                    f"id in the names with --images and a template that has {{case}}.{cure}"
                )


def label_the_rest(tree: Tree, classes: Index) -> Index:
    """Adds a split that has no class folders, if a list gives each of its images a known class."""
    missing = set(names.SPLITS.values()) - {entry.split for entry in classes.entries}
    files = [file for file in tree.others if split_of(file) in missing]
    known = (
        {names.plain(label): label for x in classes.entries for label in x.labels} if files else {}
    )
    taken, used = {entry.path for entry in classes.entries} if files else set(), []
    for file, table in find(tree, Reading(), files).items():
        columns = list(_columns_within(table, set(known)))
        if table.names_folders or len(columns) != 1 or (split := split_of(file)) not in missing:
            continue
        locate = Locator(tree.root, lambda: tree).for_list(file.path, split)
        paths = [locate(line.cells.get(table.image_columns[0], "")) for line in table.lines]
        if taken.isdisjoint(paths) and all(map(is_file, paths)):
            labels = (known[names.plain(as_label(line.cells[columns[0]]))] for line in table.lines)
            classes.entries.extend(
                Entry(x, (y,), split=split) for x, y in zip(paths, labels, strict=True)
            )
            classes.account.append(f"The {split} images have their classes from {file.relative}.")
            used.append(file.path)
            missing.remove(split)
    return classes._replace(sources=tuple(used))


def with_identities(tree: Tree, index: Index) -> Index:
    """A list that gives no labels or masks may still say whose each image is."""
    identities, used = collections.defaultdict[str, dict[Path, str]](dict), []
    locator = Locator(tree.root, lambda: tree)
    sheets = [x for x in tree.others if _is_a_list(x.path.name) and len(x.folders) < 2]
    for file in (x for x in apart_from_crowds(sheets) if x.path not in index.sources):
        with contextlib.suppress(InputError):  # The data can be read without it.
            table = read_list(file.path, locator)
            images = table.image_columns[0]
            column = list_identities.identity_column(table, [images])
            if column is not None and not table.names_folders:
                paths = map(locator.for_list(file.path, split_of(file)), table.values(images))
                for heading, by_path in list_identities.identities(table, column, paths).items():
                    identities[heading].update(by_path)
                used.append(file.path)
    return index._replace(identities=identities, sources=(*index.sources, *used))


def _columns_within(table: ListFile, known: set[str]) -> Iterator[int]:
    """Those that hold several of these classes, and nothing else."""
    for column in table.lines[0].cells:
        values = {names.plain(as_label(line.cells.get(column, ""))) for line in table.lines}
        if len(values) > 1 and values <= known:
            yield column


def apart_from_crowds(files: Sequence[File]) -> list[File]:
    crowds = collections.Counter(file.folders for file in files)
    return [file for file in files if crowds[file.folders] <= _MOST_IN_A_FOLDER]


def _apart_from_sidecars(tree: Tree, files: Sequence[File]) -> list[File]:
    """Several files that are each named like an image are about that image, as YOLO's are."""
    stems = {file.stem for file in tree.images} if len(files) > 2 else set()
    sidecars = {file for file in files if file.stem in stems}
    return [file for file in files if file not in sidecars or len(sidecars) < 3]


def _are_one_to_a_place(files: Sequence[File]) -> bool:
    """One for each split, or one for each folder."""
    named_splits = [names.split_in(*x.folders, x.path.stem) for x in files]
    is_one_to_a_split = all(named_splits) and len(set(named_splits)) == len(files)
    is_one_to_a_folder = len({x.folders for x in files}) == len(files)
    are_siblings = len({len(file.folders) for file in files}) == 1
    is_one_name = len({file.path.name for file in files}) == 1
    return is_one_to_a_split or is_one_name or (is_one_to_a_folder and are_siblings)


def split_of(file: File) -> str:
    return names.split_in(*file.folders, file.path.stem) or "train"


def _is_a_sample(file: File) -> bool:
    """A competition's sample of answers has no true labels."""
    return "submission" in file.relative.lower()


def _is_a_list(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith("~$")  # Excel's lock.


def _parts_of(label: str) -> tuple[list[str], str]:
    """The lists and the columns that `--label` names, as in "train.csv,diagnosis"."""
    parts = label.split(",")
    return list(filter(_is_a_list, parts)), ",".join(x for x in parts if not _is_a_list(x))
