"""Writing a data set's index as a list, which is read back to the same data set."""

import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from capsjax.data.dataset import Dataset, Split
from capsjax.data.find.amounts import numbers_of
from capsjax.data.index import Entry
from capsjax.data.reading import Reading, flags
from capsjax.data.split.membership import SPLITS
from capsjax.errors import InputError
from capsjax.files import cache_folder, replacing
from capsjax.outputs import write_table
from capsjax.tasks.numbers import are_fractions, may_be_either
from capsjax.tasks.values import Values

_KEPT_FLAGS = ("foreground", "classes", "void", "modality", "axes")


def write_list(path: Path, dataset: Dataset) -> int:
    """Paths start at the list's folder. A file that is there is never replaced by another list.

    Files that were unpacked or drawn into the cache are copied beside it, so that it lasts."""
    if any(x.entries is None or any(y.row for y in x.entries) for x in dataset.splits.values()):
        raise InputError(f"--list is for cases that are files, and {dataset.source} has none.")
    home, cache = path.resolve().parent, cache_folder("data").resolve()
    copies: dict[Path, Path] = {}

    def lasting(file: Path) -> Path:
        if not (real := file.resolve()).is_relative_to(cache):
            return file
        origin, _, *inside = real.relative_to(cache).parts
        copies[cache / origin / "files"] = home / f"{path.stem}_files" / origin[:6]
        return copies[cache / origin / "files"].joinpath(*inside)

    def cell(files: Iterable[Path]) -> str:
        relative = (Path(os.path.relpath(lasting(file), home)).as_posix() for file in files)
        return "|".join(x if x.startswith("../") else f"./{x}" for x in relative)

    def row(entry: Entry, group: str, split: str) -> dict[str, object]:
        truth: dict[str, object] = {"label": "|".join(sorted(entry.labels))}
        if entry.masks:
            truth = {"mask": cell(entry.masks)}
        elif entry.targets:
            truth = dict(zip(dataset.class_names, map(float, entry.targets), strict=True))
        structures = {"structure": "|".join(entry.structures)} if entry.structures else {}
        within = {"within": cell(entry.within)} if entry.within else {}
        return (
            {
                "image": cell(entry.channels),
                **truth,
                "group": group,
                "split": split,
            }
            | structures
            | within
        )

    splits = ((name, dataset.splits[name]) for name in SPLITS if name in dataset.splits)
    rows = [row(*case, name) for name, split in splits for case in _cases_of(split)]
    with tempfile.TemporaryDirectory() as scratch:
        write_table(draft := Path(scratch, path.name), rows[0], (x.values() for x in rows))
        if path.exists() and not filecmp.cmp(path, draft, shallow=False):
            raise InputError(
                f"{path} exists and is another list, so it is not overwritten. Move it."
            )
        home.mkdir(parents=True, exist_ok=True)
        for unpacked, copy in copies.items():
            _copy_what_is_missing(unpacked, copy)
        with replacing(path) as file:
            file.write(draft.read_bytes())
    return len(rows)


def flags_to_read_it(dataset: Dataset, reading: Reading) -> list[str]:
    """A list says where the files are, and not what their values mean or how they are sized."""
    typed = [flags(**{x: str(getattr(reading, x))}) for x in _KEPT_FLAGS if getattr(reading, x)]
    if isinstance(dataset.task, Values):
        return [*typed, flags(target=",".join(dataset.class_names))]
    class_names = set(dataset.class_names)
    found = numbers_of(dataset.class_names * 2)
    if are_fractions(found) or may_be_either(found):
        typed.append("--label=label")
    if any(";" in x or class_names > set(re.split("[, ]+", x)) - {x} > set() for x in class_names):
        typed.append("--config.data.label_separator='|'")
    return typed


def _copy_what_is_missing(folder: Path, copy: Path) -> None:
    """A user may have corrected a file of an earlier copy."""
    for file in filter(Path.is_file, folder.rglob("*")):
        if not (target := copy / file.relative_to(folder)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with file.open("rb") as content, replacing(target) as written:
                shutil.copyfileobj(content, written)


def _cases_of(split: Split) -> Iterator[tuple[Entry, str]]:
    """Each with its group."""
    entries = () if split.entries is None else split.entries
    return zip(entries, [""] * len(split) if split.groups is None else split.groups, strict=True)
