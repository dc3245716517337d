"""Masks that have a file for each structure, as TotalSegmentator's do."""

from collections.abc import Mapping, Sequence

from capsjax import names
from capsjax.data.formats.suffixes import stem_of
from capsjax.data.index import Entry
from capsjax.data.reading import Reading, flags
from capsjax.errors import InputError
from capsjax.messages import abridged
from capsjax.tasks.structures import BACKGROUND, Structures


def structures_in(entries: Sequence[Entry], are_binary: bool) -> list[str]:
    """Those that the index names, or that masks do as "liver.nii.gz" and "spleen.nii.gz" do."""
    stems = [name for entry in entries for name in names_in(entry)]
    kinds = names.in_order(names.spellings(stems).values())
    if any(entry.structures for entry in entries):
        return [kind for kind in kinds if names.plain(kind) != BACKGROUND]
    words = {names.words(kind) for kind in kinds}
    of_images = {names.words(stem_of(entry.path.name)) for entry in entries}
    say_more = all(x and names.MASK_WORDS.isdisjoint(x) for x in words) and not words & of_images
    are_numbered = len(words) == 1 < len(kinds)
    is_in_a_folder = all(x.masks[0].parent != x.path.parent for x in entries) or len(kinds) > 1
    recur = 2 * len(kinds) <= len(stems) or len(entries) == 1 < len(kinds)
    fits = are_binary and say_more and recur and is_in_a_folder and not are_numbered
    return list(kinds) if fits else []


def names_in(entry: Entry) -> tuple[str, ...]:
    return entry.structures or tuple(stem_of(path.name) for path in entry.masks)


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
        "Each mask shows one structure. Where they overlap, the smaller one holds, and "
        f"--foreground=all merges them. Predicted masks have {marks}."
    )
