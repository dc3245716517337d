"""What each column of a list is for."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from capsjax import names
from capsjax.data.find import amounts, run_lengths
from capsjax.data.find.list_identities import identity_column, is_of_identities
from capsjax.data.find.list_text import ListFile
from capsjax.data.formats import pictures
from capsjax.data.formats.scan_files import is_named_as_a_scan
from capsjax.data.formats.signal_files import is_named_as_a_signal
from capsjax.data.reading import Reading, choices, flags
from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.tasks import numbers
from capsjax.tasks.numbers import Told

_HEADINGS = {
    "mask": ("mask", "masks", "maskpath", "maskfile"),
    "label": ("label", "labels", "class", "classes", "classname", "category", "target", "tags"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
    "split": ("split", "set", "subset"),
    "within": ("within",),
    "structure": ("structure",),
}
_FINDING_WORDS = {"grade", "outcome", "finding", "findings", "pathology", "severity", "level"}
_DESCRIBING_WORDS = {*names.SITE_WORDS, *_HEADINGS["group"], *_HEADINGS["split"], "fold", "id"}
_DESCRIBING_WORDS |= {"age", "sex", "gender", "date", "view", "width", "height", "size", "source"}
_ID_WORDS = names.IMAGE_WORDS | {"id", "file", "filename", "name", "path"}
PRESENT, _ABSENT, _UNSURE = {"1", "true"}, {"0", "false"}, "-1"


class Columns(NamedTuple):
    """The columns, by their numbers.

    Attributes:
        roles: that of the "path", and those of the "label", "mask", "runs", "structure", "within",
            "group" and "split" if any.
        flags: with no labels or masks, those that have a zero or a one for their class.
        classes_in: the heading of the labels, if there are masks too.
        targets: in place of labels, those that have the values of a regression.
    """

    roles: dict[str, int]
    flags: tuple[int, ...] = ()
    classes_in: str = ""
    targets: tuple[int, ...] = ()

    @property
    def taken(self) -> list[int]:
        return [*self.roles.values(), *self.flags, *self.targets]


def find_columns(table: ListFile, reading: Reading) -> Columns:
    columns = _by_their_roles(table, reading)
    roles = {role: x for role, x in columns.roles.items() if role != "label"}
    if reading.target:
        return Columns(roles, targets=columns.flags or (columns.roles["label"],))
    if (column := columns.roles.get("label")) is None or reading.label_separator:
        return columns
    found = amounts.numbers_of(texts := table.texts(column))
    if numbers.are_values(found, reading.told):
        return Columns(roles, targets=(column,))
    if reading.told is Told.NOTHING and any(map(numbers.is_missing, texts)):
        amounts.require_one_reading(found, table.heading(column), has_labels(table))
    return columns


def _by_their_roles(table: ListFile, reading: Reading) -> Columns:
    asked = _asked_for(table, reading)
    roles = _by_heading(table, reading, asked) | asked.roles
    if (
        roles.get("label") in table.image_columns
        and "label" not in asked.roles
        and _has_files(table)
    ):
        roles["mask"] = roles.pop("label")
    roles = _with_run_lengths(table, roles, reading)
    if "path" not in roles:
        roles["path"] = _path_column(table, roles)
    others = _other_columns(table, roles)
    _require_headings(table, [column for column in others if column > roles["path"]])
    if reading.label:
        roles.pop("mask", None)
    if roles.keys().isdisjoint(("mask", "runs")) and "structure" in roles:
        others.append(roles.pop("structure"))
    if "runs" in roles:
        kinds = roles.get("structure")
        return Columns(roles, classes_in="" if kinds is None else table.heading(kinds))
    if "mask" in roles and "label" in roles:
        return Columns(roles, classes_in=table.heading(roles.pop("label")))
    if asked.flags or "label" in roles or "mask" in roles:
        return Columns(roles, asked.flags)
    return _guessed(table, roles, others, reading.told)


def column_named(table: ListFile, name: str) -> int | None:
    """By its heading or, in a list that has none, by its number."""
    columns = table.header or table.lines[0].cells
    exact = [column for column in columns if table.heading(column) == name]
    alike = [x for x in columns if names.letters(table.heading(x)) == names.letters(name)]
    return next(iter(exact + alike), None) if names.letters(name) else None


def has_labels(table: ListFile) -> bool:
    """Whether a heading says so."""
    return any(names.mentions_labels(x) for x in table.header.values())


def says_more(table: ListFile) -> bool:
    """Whether any column may hold labels or masks. A list of classes' names is about no image."""

    def describes(column: int) -> bool:
        heading = table.header.get(column, "")
        is_descriptive = not _DESCRIBING_WORDS.isdisjoint(names.words(heading))
        return not may_be_of_labels([heading]) and (is_descriptive or is_of_identities(heading))

    others = [x for x in _filled(table) - {table.image_columns[0]} if not describes(x)]
    repeat = any(len(table.contents[column]) < len(table.lines) for column in others)
    are_numbered = all(x.isdecimal() for column in others for x in table.contents[column])
    return repeat or not (table.names_folders or are_numbered)


def may_be_of_labels(headings: Iterable[str]) -> bool:
    return any((names.LABEL_WORDS | _FINDING_WORDS).intersection(names.words(x)) for x in headings)


def order_in(masks: str) -> tuple[str, str]:
    """The column that `--masks` names, and the order of its run lengths, as in "rle:rows"."""
    column, _, order = masks.rpartition(":")
    return (column, order) if order in (run_lengths.ROWS, run_lengths.COLUMNS) else (masks, "")


def account(table: ListFile, columns: Columns, identity: int | None) -> list[str]:
    """What each column was used for."""
    roles = {
        "path": "images",
        "label": "labels",
        "mask": "masks",
        "runs": "masks as run lengths",
        "structure": "structures",
        "group": "groups",
        "split": "splits",
        "within": "fields of view",
    }
    uses = [f"{roles[role]} from {_shown(table, x)}" for role, x in columns.roles.items() if x >= 0]
    uses.sort(key=lambda use: not use.startswith("images"))
    if columns.flags:
        uses.append(f"a class from each of {_shown(table, *columns.flags)}")
    if columns.targets:
        uses.append(f"values from {_shown(table, *columns.targets)}")
    unused = sorted(_filled(table) - {*columns.taken, identity})
    left_out = f" Left out: {_shown(table, *unused)}." if unused else ""
    return [f"{table.path.name}: {', '.join(uses)}.{left_out}"]


def doubts(table: ListFile, columns: Columns) -> list[str]:
    is_unsure = any(_UNSURE in table.contents[column] for column in columns.flags)
    return [f"In {table.path.name}, -1 is read as absent."] if is_unsure else []


def _asked_for(table: ListFile, reading: Reading) -> Columns:
    def required(flag: str, name: str) -> int:
        if (column := column_named(table, name)) is None:
            raise InputError(
                f"--{flag}={name} names no column of {table.path}, which has "
                f"{_shown(table, *sorted(x for x in _filled(table) if x >= 0))}."
            )
        return column

    roles = {"mask": required("masks", order_in(reading.masks)[0])} if reading.masks else {}
    if (column := column_named(table, reading.images)) is not None:
        roles["path"] = column
    flag = "target" if reading.target else "label"
    if "," not in reading.label or reading.label in table.header.values():
        return Columns(roles | ({"label": required(flag, reading.label)} if reading.label else {}))
    chosen = tuple(dict.fromkeys(required(flag, name) for name in reading.label.split(",")))
    if reading.target:
        return Columns(roles, chosen)
    if others := set(chosen) - set(_flag_columns(table, list(chosen), {_UNSURE})):
        raise InputError(
            f"With several columns in --label, each is a class and must hold zeros and ones, "
            f"which {_shown(table, *others)} of {table.path} does not."
        )
    return Columns(roles, chosen)


def _by_heading(table: ListFile, reading: Reading, asked: Columns) -> dict[str, int]:
    headings = _HEADINGS | ({"group": (names.letters(reading.group),)} if reading.group else {})
    taken, roles = {*asked.roles.values(), *asked.flags}, {}
    for role, known in headings.items():
        if role in asked.roles or (role == "label" and asked.flags):
            continue
        found = [
            x for x, text in table.header.items() if names.letters(text) in known and x not in taken
        ]
        if role == "group":  # A list of data without groups leaves that column empty.
            found = [x for x in found if x in _filled(table)]
        if len(found) > 1 and role == "split":
            raise InputError(
                f"{table.path} has several split columns: {_shown(table, *found)}. Keep one."
            )
        if len(found) > 1:
            flag = "masks" if role == "mask" else role
            raise choices(f"{table.path} has several {role} columns.", offers(table, flag, found))
        if found:
            roles[role] = found[0]
    return roles


def _with_run_lengths(table: ListFile, roles: dict[str, int], reading: Reading) -> dict[str, int]:
    """Beside run lengths, a class is the structure that they mark."""
    free = [roles["mask"]] if "mask" in roles else sorted(_filled(table))
    found = [x for x in free if run_lengths.are_run_lengths(table.heading(x), table.contents[x])]
    if found and (len(found) > 1 or (reading.label and roles.get("label") in found)):
        cause = f"{table.path} has masks as run lengths, which are no labels."
        raise choices(cause, offers(table, "masks", found))
    if reading.label or not found:
        return roles
    roles = {role: x for role, x in roles.items() if x != found[0]} | {"runs": found[0]}
    headed = [x for x, text in table.header.items() if names.mentions_labels(text)]
    kinds = (
        [roles.pop("label")] if "label" in roles else [x for x in headed if x not in roles.values()]
    )
    return {"structure": kinds[0]} | roles if len(kinds) == 1 else roles


def _has_files(table: ListFile) -> bool:
    """Or else it has ids, which a label may equal by chance."""
    first = table.lines[0].cells.get(table.image_columns[0], "")
    return pictures.is_picture(first) or is_named_as_a_scan(first) or is_named_as_a_signal(first)


def _path_column(table: ListFile, roles: dict[str, int]) -> int:
    taken = [roles.get(role) for role in ("mask", "runs", "label", "within")]
    # A DICOM series is named by its folder, which only the heading shows to be an image.
    headed = [x for x, text in table.header.items() if names.plain(text) == "image"]
    columns = [x for x in table.image_columns if x not in taken] or headed
    if not columns:
        raise InputError(f"{table.path} lists masks, and no images. Add a column of their paths.")
    if table.names_folders:  # A class or a split may be a folder too.
        return max(columns, key=lambda column: len(table.contents[column]))
    if not _has_files(table) and len(columns) > 1:
        columns = [
            x for x in columns if _ID_WORDS.intersection(names.words(table.heading(x)))
        ] or columns
        if len(columns) > 1:
            raise choices(
                f"Several columns of {table.path} name images.", offers(table, "images", columns)
            )
    return columns[0]


def _other_columns(table: ListFile, roles: dict[str, int]) -> list[int]:
    """Those that have content and no role."""

    def holds_row_numbers(column: int) -> bool:
        """pandas writes them first, under no heading."""
        return bool(table.header) and column not in table.header and column < roles["path"]

    return [x for x in sorted(_filled(table) - set(roles.values())) if not holds_row_numbers(x)]


def _require_headings(table: ListFile, columns: list[int]) -> None:
    if table.header and (unheaded := [x for x in columns if x not in table.header]):
        line = next(line for line in table.lines if unheaded[0] in line.cells)
        raise InputError(
            f"Line {line.number} of {table.path} has more cells than the header. Put quotes around "
            "a cell that holds the separator, and join several labels with |."
        )


def _guessed(table: ListFile, roles: dict[str, int], others: list[int], told: Told) -> Columns:
    """The labels of a list in which no column is headed as they usually are."""
    if not others:
        raise InputError(f"{table.path} lists images, and no labels. Add a column of them.")
    files = [x for x in others if x in table.image_columns and _has_files(table)]
    named = [x for x in files if names.MASK_WORDS.intersection(names.words(table.heading(x)))]
    if len(masks := files if len(others) == 1 else named) == 1:
        return Columns(roles | {"mask": masks[0]})
    sure, all_flags = _flag_columns(table, others, set()), _flag_columns(table, others, {_UNSURE})
    are_signs = not any(_ABSENT & table.contents[column] for column in all_flags)
    headed = [x for x in others if names.mentions_labels(table.heading(x))]
    if not (headed or all_flags[1:]):
        headed = [x for x in others if may_be_of_labels([table.heading(x)])]
    if len(all_flags) > 1 and (sure == all_flags or are_signs) and set(headed) <= set(all_flags):
        if len(headed) != 1:
            return Columns(roles, all_flags)
    elif len(single := others if len(others) == 1 else headed) == 1 and len(all_flags) < 2:
        kinds = len(set(table.values(single[0])))
        are_few = kinds <= max(20, len(table.lines) / 2)  # Or it holds captions or measurements.
        are_values = numbers.are_values(amounts.numbers_of(table.texts(single[0])), told)
        if (are_few or are_values) and single[0] != identity_column(table, roles.values()):
            return Columns(roles | {"label": single[0]})
    readings = {}
    if len(all_flags) > 1:
        meaning = "a class from each" + ("" if sure == all_flags else ", with -1 read as absent")
        readings[flags(label=",".join(map(table.heading, all_flags)))] = meaning
    readings |= offers(table, "masks", files)
    whole = [x for x in others if x not in files and all(table.values(x))]
    whole = [x for x in whole if len(table.contents[x]) > 1] or whole
    readings |= offers(
        table, "label", sorted(whole, key=lambda x: (x not in headed, len(table.contents[x])))
    )
    readings |= offers_of_targets(table, others)
    cure = "" if readings else " Fill in its empty cells, and name it with --label."
    raise choices(f"It is not clear which column of {table.path} has the labels.{cure}", readings)


def _flag_columns(table: ListFile, columns: list[int], also: set[str]) -> tuple[int, ...]:
    contents, allowed = table.contents, PRESENT | _ABSENT | also
    return tuple(x for x in columns if x in table.header and contents[x] <= allowed)


def offers(table: ListFile, flag: str, columns: list[int]) -> dict[str, str]:
    def examples(column: int) -> str:
        values = collections.Counter(filter(None, table.values(column)))
        common = ", ".join(repr(value[:30]) for value, _ in values.most_common(3))
        return f"{len(values):,} values, such as {common}"

    return {flags(**{flag: table.heading(column)}): examples(column) for column in columns[:12]}


def offers_of_targets(table: ListFile, columns: Iterable[int]) -> dict[str, str]:
    """For those that may hold amounts."""
    each = {x: amounts.numbers_of(table.texts(x)) for x in columns}
    return {
        flags(
            target=table.heading(column)
        ): f"a regression, of numbers from {x.min():g} to {x.max():g}"
        for column, x in each.items()
        if numbers.are_fractions(x) or numbers.may_be_either(x, may_be_numbered=False)
    }


def _filled(table: ListFile) -> set[int]:
    return {column for column, values in table.contents.items() if values}


def _shown(table: ListFile, *columns: int) -> str:
    return abridged(
        [repr(table.header[x]) if x in table.header else f"column {x + 1}" for x in columns]
    )
