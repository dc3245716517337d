"""Data sets given as a list of paths or ids, with labels or masks."""

import collections
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.find import contrasts, drawings, list_columns, list_identities, run_lengths
from capsjax.data.find.challenge import read_declarations
from capsjax.data.find.list_columns import PRESENT, Columns
from capsjax.data.find.list_text import Line, ListFile, as_label, read_list
from capsjax.data.find.locator import Locator
from capsjax.data.find.mask_pairs import with_regions
from capsjax.data.find.tree import Tree
from capsjax.data.find.walk import is_litter
from capsjax.data.formats import pictures
from capsjax.data.index import Declared, Entry, Index
from capsjax.data.reading import Reading, group_of
from capsjax.errors import InputError
from capsjax.files import is_file
from capsjax.messages import abridged, counted

Locate = Callable[[str], Path]


def index_of_list(path: Path, tree: Callable[[], Tree], reading: Reading) -> Index:
    """`tree` is that of the list's folder, and is walked only if it must be."""
    locator = Locator(path.parent, tree, reading.images)
    table = read_list(path, locator)
    if reading.images and list_columns.column_named(table, reading.images) is None:
        tree().select("images", reading.images)  # It must find some.
    index = tidied(index_of_lines(table, locator, reading, "train"), reading)
    index = index._replace(sources=(path,))
    if reading.within:
        index = with_regions(index, path.parent, tree().select("within", reading.within))
    index.account.extend(_whereabouts(index.entries, path.parent))
    return index._replace(declared=_declared_by(index.entries[0])) if index.entries else index


def _declared_by(entry: Entry) -> Declared:
    """A list of the files of a challenge keeps what its `dataset.json` says of them."""
    declared = Declared()
    if entry.masks and names.plain(entry.masks[0].parent.name) in ("labelstr", "labelsts"):
        described = entry.masks[0].parents[1] / "dataset.json"
        declared = read_declarations(described) if is_file(described) else declared
    endings = tuple(contrasts.ending_of(path)[1] for path in entry.channels)
    if len(set(endings)) < len(endings):  # Each channel may have a folder.
        endings = tuple(names.plain(path.parent.name) for path in entry.channels)
    has_nnunets_name = entry.masks and entry.path.name.replace("_0000.", ".") == entry.masks[0].name
    has_contrasts = entry.other_channels or (has_nnunets_name and endings == ("0000",))
    return declared._replace(contrasts=endings) if has_contrasts else declared


def index_of_lines(table: ListFile, locator: Locator, reading: Reading, split: str) -> Index:
    """`split` is that of the lines, unless a column gives it."""
    own_split = names.split_in(table.path.stem) or split
    image_at, mask_at = (locator.for_list(table.path, own_split, masks) for masks in (False, True))
    if not table.names_folders:
        return index_of_places(table, image_at, reading, split, mask_at)
    columns = list_columns.find_columns(table, reading)
    entries = [_entry(table, x, columns, Path, mask_at, reading, split) for x in table.lines]
    return _of_folders(table, columns, entries, locator)


def index_of_places(
    table: ListFile, image_at: Locate, reading: Reading, split: str, mask_at: Locate = Path
) -> Index:
    """For a list that has a line for each case."""
    columns = list_columns.find_columns(table, reading)
    entries = [_entry(table, x, columns, image_at, mask_at, reading, split) for x in table.lines]
    identity, identities = None, {}
    if not (reading.group or "group" in columns.roles):
        identity = list_identities.identity_column(table, columns.taken)
    if identity is not None:
        identities = list_identities.identities(table, identity, (x.path for x in entries))
    index = _index_of(table, columns, entries, identity)._replace(identities=identities)
    return (
        _with_drawings(table, columns, entries, index, reading)
        if "runs" in columns.roles
        else index
    )


def _index_of(
    table: ListFile, columns: Columns, of_lines: list[Entry], identity: int | None
) -> Index:
    entries = _one_for_each_file(table, of_lines)
    has_several = any(len(entry.labels) > 1 for entry in entries)
    if "label" in columns.roles and not has_several:
        for entry in (entry for entry in entries if not entry.labels):
            raise InputError(
                f"{table.path} gives no label for {entry.path}. Add one, or remove its line."
            )
    notes = list_columns.doubts(table, columns)
    lacking = [x for x in entries if "mask" in columns.roles and not x.masks]
    faults = tuple(f"{entry.path}: it has no mask in {table.path.name}" for entry in lacking)
    entries = [x for x in entries if x.masks] if lacking else entries
    account = list_columns.account(table, columns, identity)
    return Index(
        entries,
        account,
        notes,
        faults,
        classes_in=columns.classes_in,
        labels_in=table.heading(columns.roles.get("label", 0)),
        target_names=tuple(map(table.heading, columns.targets)),
    )


def joined(parts: Sequence[Index]) -> Index:
    """Those of several lists."""
    identities = collections.defaultdict[str, dict[Path, str]](dict)
    for heading, by_path in (x for part in parts for x in part.identities.items()):
        identities[heading].update(by_path)
    return Index(
        [entry for part in parts for entry in part.entries],
        [line for part in parts for line in part.account],
        [note for part in parts for note in part.notes],
        tuple(fault for part in parts for fault in part.faults),
        classes_in=parts[-1].classes_in,
        identities=identities,
        labels_in=parts[0].labels_in,
        target_names=max(part.target_names for part in parts),
    )


def _of_folders(
    table: ListFile, columns: Columns, of_lines: list[Entry], locator: Locator
) -> Index:
    """Each line labels all the images of a patient, who is then their group."""
    if columns.roles.keys() & {"mask", "runs"}:
        raise InputError(f"{table.path} gives masks for whole folders. Name each image instead.")
    index, column = _index_of(table, columns, of_lines, None), columns.roles["path"]
    texts = dict(zip((entry.path for entry in of_lines), table.values(column), strict=True))
    pairs = [
        (x, path) for x in index.entries for path in locator.images_in(table.path, texts[x.path])
    ]
    whose = {path: names.plain(texts[entry.path]) for entry, path in pairs}
    entries = [entry._replace(path=path) for entry, path in pairs]
    return index._replace(entries=entries, identities={names.plain(table.heading(column)): whose})


def _with_drawings(
    table: ListFile, columns: Columns, of_lines: list[Entry], index: Index, reading: Reading
) -> Index:
    column, (_, order) = columns.roles["runs"], list_columns.order_in(reading.masks)
    structures = table.values(columns.roles.get("structure", -1))
    usual, paths = names.spellings(structures), [entry.path for entry in of_lines]
    cells = list(
        map(run_lengths.Runs, paths, map(usual.__getitem__, structures), table.values(column))
    )
    drawn = drawings.drawn(
        (str(table.path), column, order),
        [table.path, *paths],
        lambda: run_lengths.shapes_of(cells, table.heading(column), order),
    )
    listed = {entry.path: entry for entry in index.entries}
    entries = [
        listed[x.path]._replace(masks=x.masks, structures=x.structures) for x in drawn.entries
    ]
    return index._replace(
        entries=entries, account=index.account + drawn.account, faults=drawn.faults
    )


def tidied(index: Index, reading: Reading) -> Index:
    """With each label in one spelling, and notes on what that changed."""
    entries, notes = index.entries, list(index.notes)
    if len({(bool(x.masks), x.group is None) for x in entries}) > 1:
        raise InputError("The lists differ in their columns. Give all the same ones.")
    if not reading.label_separator:
        entries = _split_if_joined(entries, notes)
    usual = names.spellings(label for entry in entries for label in entry.labels)
    for gap in names.gaps_among(usual):
        path = next(entry.path for entry in entries if gap in entry.labels)
        raise InputError(f"The label of {path} is {gap!r}. Give it a number, or remove its line.")
    entries = [x._replace(labels=tuple({usual[label] for label in x.labels})) for x in entries]
    notes += [f"The label {x!r} is read as {y!r}." for x, y in usual.items() if names.tidy(x) != y]
    if several := [entry.path.name for entry in entries if len(entry.labels) > 1]:
        notes.append(f"{len(several):,} images have several labels, such as {several[0]}.")
    return index._replace(entries=entries, notes=notes)


def _entry(
    table: ListFile,
    line: Line,
    columns: Columns,
    image_at: Locate,
    mask_at: Locate,
    reading: Reading,
    usual_split: str,
) -> Entry:
    where = f"Line {line.number} of {table.path}"
    cells = {role: line.cells.get(column, "") for role, column in columns.roles.items()}
    for role, text in cells.items():
        if not text and role not in ("label", "mask", "runs", "structure"):
            raise InputError(f"{where} has no {role}. Fill it in.")
    split = names.SPLITS.get(names.plain(cells.get("split", usual_split)))
    if split is None:
        raise InputError(f"{where} has the split {cells['split']!r}. Use train, val or test.")
    flagged = (x for x in columns.flags if as_label(line.cells.get(x, "")).lower() in PRESENT)
    labels = [table.header[column] for column in flagged]
    labels += _labels_in(cells.get("label", ""), reading.label_separator or "|;")
    masks, within = (tuple(map(mask_at, _paths_in(cells.get(x, "")))) for x in ("mask", "within"))
    if "group" in cells:
        group: str | None = as_label(names.plain(cells["group"]))
    else:
        group = group_of(Path(cells["path"]).as_posix(), reading.group)
    image, others = image_at(as_label(cells["path"])), []
    if "|" in cells["path"] and not is_file(image):
        image, *others = map(image_at, _paths_in(cells["path"]))
    structures = tuple(_labels_in(cells.get("structure", ""), "|")) if masks else ()
    if "structure" in cells and len(structures) != len(masks):
        raise InputError(f"{where} needs one structure for each of its masks, joined with |.")
    targets = tuple(line.cells.get(x, "").removeprefix("'") for x in columns.targets)
    return Entry(
        image, tuple(labels), masks, split, group, tuple(others), within, structures, targets
    )


def _paths_in(cell: str) -> list[str]:
    return [path for path in cell.split("|") if path]


def _labels_in(cell: str, separators: str) -> list[str]:
    return list(filter(None, map(as_label, re.split(f"[{re.escape(separators)}]", cell))))


def _one_for_each_file(table: ListFile, entries: Sequence[Entry]) -> list[Entry]:
    """A file that is on several lines has the labels and the masks of all of them."""
    firsts: dict[Path, Entry] = {}
    labels = collections.defaultdict[Path, dict[str, None]](dict)
    masks = collections.defaultdict[Path, dict[Path, str]](dict)
    for line, entry in zip(table.lines, entries, strict=True):
        bare = entry._replace(labels=(), masks=(), structures=())
        if firsts.setdefault(entry.path, bare) != bare:
            raise InputError(
                f"Line {line.number} of {table.path} contradicts an earlier line on "
                f"{entry.path.name}."
            )
        labels[entry.path] |= dict.fromkeys(entry.labels)
        masks[entry.path] |= dict(
            zip(entry.masks, entry.structures or itertools.repeat(""), strict=False)
        )
    return [
        x._replace(
            labels=tuple(labels[x.path]),
            masks=tuple(masks[x.path]),
            structures=tuple(filter(None, masks[x.path].values())),
        )
        for x in firsts.values()
    ]


def _split_if_joined(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """The label "scab rust" is two labels if each word of each such label also occurs alone."""
    parts = {x: _labels_in(x, ", ") for x in {label for x in entries for label in x.labels}}
    joined = sorted(label for label in parts if len(parts[label]) > 1)
    words = {word for label in joined for word in parts[label]}
    if joined and words <= parts.keys():
        notes.append(
            f"A label like {joined[0]!r} is read as several. To keep it whole, pass "
            "--config.data.label_separator='|'."
        )
        return [x._replace(labels=tuple(y for z in x.labels for y in parts[z])) for x in entries]
    if len(words) < len(joined):
        notes.append(
            f"A label like {joined[0]!r} is read as one class. If it is several, pass "
            "--config.data.label_separator=', '."
        )
    return entries


def _whereabouts(entries: Sequence[Entry], root: Path) -> list[str]:
    """Only the folders of listed images are looked at, since a list may lie anywhere."""
    listed = {path for entry in entries for path in entry.paths}
    folders = sorted({path.parent for path in listed if is_file(path)})
    shown = [f"{x.relative_to(root) if x.is_relative_to(root) else x}/" for x in folders]
    lines = [f"The files are in {abridged(shown)}."] if folders and folders != [root] else []
    files = (path for folder in folders for path in sorted(folder.iterdir()))
    rest = [
        x for x in files if x not in listed and pictures.is_picture(x) and not is_litter(x.name)
    ]
    if rest:
        count = counted(len(rest), "image")
        lines.append(f"Left out, as not in the list: {count}, such as {rest[0]}.")
    return lines
