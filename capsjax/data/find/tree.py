"""The files under a folder, and choosing among them by what the user has typed."""

import collections
import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from capsjax import names
from capsjax.data.find.template import Fields, Template, is_template
from capsjax.data.find.walk import walk
from capsjax.data.formats import pictures, suffixes
from capsjax.data.formats import scan_files as scans
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import abridged, counted

Folders = tuple[str, ...]  # The names on the way down from the root.


class File(NamedTuple):
    """With the `fields` that a template has found in its path."""

    path: Path
    folders: Folders
    fields: Fields = ()

    def field(self, name: str) -> str:
        return next((text for key, text in self.fields if key == name), "")

    @property
    def relative(self) -> str:
        return "/".join((*self.folders, self.path.name))

    @property
    def stem(self) -> str:
        return suffixes.stem_of(self.path.name)

    @property
    def split(self) -> str:
        """That of a folder above it, which may be called "test" or "test_images"."""
        exact = (names.SPLITS.get(names.plain(folder)) for folder in self.folders)
        return next(filter(None, exact), None) or names.split_in(*self.folders) or "train"


@dataclasses.dataclass(frozen=True)
class Tree:
    """The `images` are the files in a format that is read. `runs` and `repeats` are a `Walk`'s.

    In a tree of scans, a DICOM series is one of the images, and `reopen` reads other folders so.
    `volumes` has the files that each volume is made of.
    """

    root: Path
    images: list[File]
    others: list[File]
    runs: Sequence[Path] = ()
    repeats: Sequence[tuple[Path, Path]] = ()
    volumes: Mapping[Path, Sequence[Path]] = dataclasses.field(default_factory=dict)
    reopen: Callable[[Path], "Tree"] | None = None
    has_signals: bool = False  # They are its `images`.

    @classmethod
    def of(cls, root: Path) -> Self:
        found, depth = walk(root), len(root.parts)
        tree = cls(root, [], [], found.runs, found.repeats)
        for path in found.files:
            file = File(path, path.parts[depth:-1])
            (tree.images if pictures.is_picture(path) else tree.others).append(file)
        return tree

    @functools.cached_property
    def _subfolders(self) -> dict[Folders, list[str]]:
        inside = collections.defaultdict[Folders, set[str]](set)
        for folders in {file.folders for file in self.images}:
            for depth, name in enumerate(folders):
                inside[folders[:depth]].add(name)
        return {place: sorted(found) for place, found in inside.items()}

    def subfolders(self, *place: str) -> list[str]:
        """Those that have images somewhere below them."""
        return self._subfolders.get(place, [])

    def at(self, folder: Path) -> "Tree":
        """Another folder, read in the same way."""
        return (self.reopen or Tree.of)(folder)

    def without(self, paths: Iterable[Path]) -> "Tree":
        gone = set(paths)
        return dataclasses.replace(self, images=[x for x in self.images if x.path not in gone])

    def anchored(self, text: str) -> str:
        """The same choice of files in a form that does not depend on the current folder."""
        if is_template(text):
            return self._anchored_template(text)
        path = local_path(text)
        if not text or not path.exists():
            return text
        if not path.is_absolute() and ((self.root / path).exists() or self._matching(text)):
            return text
        path = path.resolve()
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def has(self, text: str) -> bool:
        return bool(self._selected(text))

    def named_by(self, text: str) -> list[File]:
        """The images in a folder, or whose paths have a part that matches. Commas join choices."""
        found = self._selected(text)
        if (
            not found
            and not is_template(text)
            and "," in text
            and all(map(self._selected, parts := text.split(",")))
        ):
            found = sorted({file for part in parts for file in self._selected(part)})
        return found

    def select(self, flag: str, text: str) -> list[File]:
        """The same, for a flag that must name some."""
        if not (found := self.named_by(text)) and is_template(text):
            raise InputError(f"--{flag}={text} finds no images in {self.root}. {self._why(text)}")
        if not found:
            raise InputError(
                f"--{flag}={text} finds no images in {self.root}. Give a folder, the name of "
                f"a folder in each split, a pattern such as '*_mask.png', or a template. "
                f"The images are in: {places(self.images)}."
                + (" To measure whole images, pass --within=none." if flag == "within" else "")
            )
        return found

    def fitting(self, template: Template) -> list[File]:
        """With their fields. A volume also fits by its files, if they agree on those."""
        home, tree = Path(template.home), self
        if is_elsewhere := home.is_absolute() or ".." in home.parts:
            if not (self.root / home).is_dir():
                return []
            tree = self.at((self.root / home).resolve())
        start, found = template.home * is_elsewhere, []
        for file in tree.images:
            fields = template.match(start + file.path.relative_to(tree.root).as_posix())
            if fields is None and (parts := tree.volumes.get(file.path)):
                ends = (x.relative_to(tree.root).as_posix() for x in {parts[0], parts[-1]})
                fits = {template.match(start + x) for x in ends} - {None}
                fields = fits.pop() if len(fits) == 1 else None
            found += [] if fields is None else [file._replace(fields=fields)]
        return found

    def left_out(self, used: Collection[Path]) -> list[str]:
        """Accounts for the files that are not used."""
        lines = [f"Left out, as written by capsjax: {x.relative_to(self.root)}." for x in self.runs]
        del lines[1:]
        if loose := [file for file in self.images if file.path not in used]:
            lines.append(
                f"Left out: {counted(len(loose), 'image')} in {places(loose)}, "
                f"such as {loose[0].relative}."
            )
        if others := [file.relative for file in self.others if file.path not in used]:
            lines.append(f"Left out: {kinds(others)}.")
            unread = (x for x in others if not (self.reopen and scans.is_named_as_a_scan(x)))
            lines += {suffixes.advice(x): 0 for x in unread if suffixes.holds_images(x)}
        return lines

    def _anchored_template(self, text: str) -> str:
        template = Template(text)
        home = local_path(template.home)
        is_here = not home.is_absolute() and (self.root / template.home).is_dir()
        if is_here or not (template.home and home.is_dir()):
            return text
        home = home.resolve()
        home = home.relative_to(self.root) if home.is_relative_to(self.root) else home
        return (home / "/".join(template.levels).removeprefix(template.home)).as_posix()

    def _why(self, text: str) -> str:
        """No image fits this template."""
        template = Template(text)
        parts = (x for files in self.volumes.values() for x in files if x.is_relative_to(self.root))
        if any(template.match(x.relative_to(self.root).as_posix()) for x in parts):
            return "It tells the slices of a series apart. To read them as images, pass --axes=2."
        if other := next((x.relative for x in self.others if template.match(x.relative)), ""):
            return (
                f"It fits {other}, which is not read as an image. {suffixes.advice(other)}".strip()
            )
        if not self.images:
            return "There are none."
        name, nearest = template.first_miss([file.relative for file in self.images])
        return f"Nothing at its place is named like {name}. The nearest file is {nearest}."

    def _selected(self, text: str) -> list[File]:
        if not (text := text.strip()):
            return []
        if is_template(text):
            return self.fitting(Template(text))
        if not (folder := self.root / local_path(text)).is_dir():
            return self._matching(text)
        if ".." in folder.parts or not folder.is_relative_to(self.root):
            return self.at(folder.resolve()).images
        place = folder.relative_to(self.root).parts
        return [file for file in self.images if file.folders[: len(place)] == place]

    def _matching(self, text: str) -> list[File]:
        pattern = "/" + names.plain(text).replace("\\", "/").strip("/") + "/"
        paths = ((file, f"/{names.plain(file.relative)}/") for file in self.images)
        return [x for x, path in paths if pattern in path or fnmatch.fnmatch(path, f"*{pattern}*")]


def places(files: Iterable[File]) -> str:
    """The folders of these files, in a few words. Many of them are named by those above them."""
    found = {file.folders for file in files}
    while len(found) > 6 and (depth := max(map(len, found))) > 1:
        found = {folders[: depth - 1] for folders in found}
    return abridged(["/".join(x) + "/" if x else "the top folder" for x in sorted(found)]) or "none"


def kinds(file_names: Iterable[str]) -> str:
    """Such as "labels.xlsx, 200 .xml files"."""
    by_suffix = collections.defaultdict[str, list[str]](list)
    for name in file_names:
        by_suffix[suffixes.suffix_of(name)].append(name)
    return abridged(
        [
            ", ".join(found) if len(found) <= 3 else f"{len(found):,} {suffix or 'other'} files"
            for suffix, found in sorted(by_suffix.items(), key=lambda x: -len(x[1]))
        ]
    )
