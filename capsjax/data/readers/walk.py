"""Listing the files under a folder, without litter, runs or circles of links."""

import dataclasses
import os
from pathlib import Path

_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "icon\r", "lost+found")
# What `train` and `compare` leave in their folders, and a word near the start of each file.
_MARKS = {"config.json": b'"format_version"', "compare.json": b'"variant"'}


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
            if not (path := Path(entry.path)).is_dir():
                found.files.append(path)
            else:
                enter(path, above | {real}, linked or entry.is_symlink())

    enter(root, frozenset(root.resolve().parents), linked=False)
    return found


def _marks_a_run(entry: os.DirEntry[str]) -> bool:
    if entry.name not in _MARKS or not entry.is_file():
        return False
    with Path(entry).open("rb") as file:
        return _MARKS[entry.name] in file.read(32)
