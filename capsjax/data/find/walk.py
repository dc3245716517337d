"""Listing the files under a folder, without litter, runs or circles of links."""

import dataclasses
import os
from pathlib import Path

from capsjax.data.formats.pictures import is_picture
from capsjax.data.formats.scan_files import is_named_as_a_scan
from capsjax.errors import InputError

_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "icon\r", "lost+found")
# What the commands leave in their folders, and a word near the start of each file.
_MARKS = {
    "config.json": b'"format_version"',
    "compare.json": b'"variant"',
    "inspect.json": b'"inspected"',
}


@dataclasses.dataclass
class Walk:
    """What lies under a folder.

    Attributes:
        files: in the order of their paths.
        runs: what capsjax has written there, which is never data.
        repeats: each link to a folder that another link has led to, with that other path.
    """

    files: list[Path] = dataclasses.field(default_factory=list)
    runs: list[Path] = dataclasses.field(default_factory=list)
    repeats: list[tuple[Path, Path]] = dataclasses.field(default_factory=list)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def walk(root: Path) -> Walk:
    """Enters a folder at most twice: by its own path, and through one link."""
    found, reached_by_link = Walk(), dict[Path, Path]()

    def enter(folder: Path, above: frozenset[Path], linked: bool) -> None:
        if (real := folder.resolve()) in above:
            return
        if linked and reached_by_link.setdefault(real, folder) != folder:
            found.repeats.append((folder, reached_by_link[real]))
            return
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        if any(map(_marks_a_run, entries)):
            found.runs.append(folder / "checkpoints" if folder == root else folder)
            if folder != root:
                return
        for entry in (entry for entry in entries if not is_litter(entry.name)):
            path = folder / entry.name
            if path.is_dir() if entry.is_symlink() else entry.is_dir():
                enter(path, above | {real}, linked or entry.is_symlink())
            else:
                found.files.append(path)

    enter(root, frozenset(root.resolve().parents), linked=False)
    return found


def require_apart_from_the_data(workdir: Path, source: str) -> None:
    """Once a folder holds a command's results, its images are no longer read."""
    is_inside = workdir.is_dir() and Path(source) in workdir.resolve().parents
    is_free = is_inside and not any(map(_marks_a_run, os.scandir(workdir)))
    if is_free and any(is_picture(x) or is_named_as_a_scan(x.name) for x in walk(workdir).files):
        raise InputError(f"{workdir} holds some of the data. Choose another --workdir.")


def _marks_a_run(entry: os.DirEntry[str]) -> bool:
    if entry.name not in _MARKS or not entry.is_file():
        return False
    with Path(entry).open("rb") as file:
        return _MARKS[entry.name] in file.read(32)
