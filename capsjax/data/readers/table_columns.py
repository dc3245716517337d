"""What each column of a list is for."""

import re
from typing import NamedTuple

from capsjax.data import names
from capsjax.data.readers.table_text import Table, as_label
from capsjax.errors import InputError

_HEADINGS = {
    "mask": ("mask", "masks", "maskpath", "maskfile"),
    "label": ("label", "labels", "class", "classes", "classname", "category", "target", "tags"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
    "split": ("split", "set", "subset"),
}


class Columns(NamedTuple):
    """The columns, by their numbers.

    Attributes:
        roles: that of the "path", and those of the "label", "mask", "group" and "split" if any.
        flags: with no labels or masks, those that have a zero or a one for their class.
    """

    roles: dict[str, int]
    flags: frozenset[int] = frozenset()


def find_columns(table: Table, group_heading: str) -> Columns:
    roles = _by_heading(table, group_heading)
    with_files = table.lines[0].image_columns
    if roles.get("label") in with_files:
        roles["mask"] = roles.pop("label")
    roles["path"] = _path_column(table, with_files, roles.get("mask"))
    others = _other_columns(table, roles)
    _require_headings(table, [column for column in others if column > roles["path"]])
    if "label" in roles or "mask" in roles:
        return Columns(roles)
    if len(others) == 1:
        return Columns(roles | {"mask" if others[0] in with_files else "label": others[0]})
    return Columns(roles, _flag_columns(table, others))


def _by_heading(table: Table, group_heading: str) -> dict[str, int]:
    def letters(heading: str) -> str:
        return re.sub(r"[\W_]", "", names.plain(heading))

    headings = _HEADINGS | ({"group": (letters(group_heading),)} if group_heading else {})
    roles = {}
    for role, known in headings.items():
        found = [column for column, heading in table.header.items() if letters(heading) in known]
        if len(found) > 1:
            both = " and ".join(repr(table.header[column]) for column in found)
            raise InputError(f"{table.path} has several {role} columns: {both}. Keep one.")
        if found:
            roles[role] = found[0]
    return roles


def _path_column(table: Table, with_files: list[int], mask_column: int | None) -> int:
    for column in with_files:
        if column != mask_column:
            return column
    raise InputError(f"{table.path} lists masks, and no images. Add a column of their paths.")


def _other_columns(table: Table, roles: dict[str, int]) -> list[int]:
    """Those that have content and no role."""

    def holds_row_numbers(column: int) -> bool:
        """pandas writes them first, under no heading."""
        return bool(table.header) and column not in table.header and column < roles["path"]

    used = {column for line in table.lines for column in line.cells}
    return [x for x in sorted(used - set(roles.values())) if not holds_row_numbers(x)]


def _require_headings(table: Table, columns: list[int]) -> None:
    if table.header and (unheaded := [x for x in columns if x not in table.header]):
        line = next(line for line in table.lines if unheaded[0] in line.cells)
        raise InputError(
            f"Line {line.number} of {table.path} has more cells than the header. Put quotes around "
            "a cell that holds the separator, and join several labels with |."
        )


def _flag_columns(table: Table, others: list[int]) -> frozenset[int]:
    flags = set(others) & table.header.keys()
    for line in table.lines:
        flags -= {column for column, text in line.cells.items() if as_label(text) not in ("0", "1")}
    if len(flags) < 2:
        raise InputError(
            f"It is not clear which column of {table.path} has the labels. Head it label."
        )
    return frozenset(flags)
