"""Masks that have a file for each structure, as TotalSegmentator's do."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from capsjax import names
from capsjax.data.formats.suffixes import stem_of
from capsjax.data.index import Entry
from capsjax.data.reading import Reading, flags
from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.tasks.structures import BACKGROUND, Structures


def structures_in(entries: Sequence[Entry]) -> list[str]:
    """The structures, if each case names its masks as "liver.nii.gz" and "spleen.nii.gz" are."""
    stems = [stem_of(path.name) for entry in entries for path in entry.masks]
    kinds = names.in_order(names.spellings(stems).values())
    words = {names.words(kind) for kind in kinds}
    of_images = {names.words(stem_of(entry.path.name)) for entry in entries}
    say_more = all(x and names.MASK_WORDS.isdisjoint(x) for x in words) and not words & of_images
    are_numbered = len(words) == 1 < len(kinds)
    is_in_a_folder = all(x.masks[0].parent != x.path.parent for x in entries) or len(kinds) > 1
    recur = 2 * len(kinds) <= len(stems) or len(entries) == 1 < len(kinds)
    return list(kinds) if say_more and recur and is_in_a_folder and not are_numbered else []


def name_of(path: Path) -> str:
    return names.plain(stem_of(path.name))


def task_of(
    files: Sequence[str], named: Mapping[int, str], reading: Reading
) -> tuple[Structures, str]:
    """`--classes` chooses among the files, and gives each its value."""
    if unknown := set(map(names.plain, named.values())) - set(map(names.plain, files)):
        raise InputError(
            f"Each structure has its own files, and {flags(classes=reading.classes)} names "
            f"{min(unknown)!r}, which has none. Choose from: {abridged(files)}."
        )
    chosen = tuple(dict.fromkeys(named.values() or files))
    values = {name: value for value, name in named.items()}
    task = Structures((BACKGROUND, *chosen), (0, *values.values()) if named else ())
    marks = abridged([f"{values.get(name, n)} for {name}" for n, name in enumerate(chosen, 1)])
    return task, (
        "Each mask's name is that of a structure. Where they overlap, the smaller one holds, and "
        f"--foreground=all merges them. Predicted masks have {marks}."
    )
