"""Finding the file that a list means."""

import collections
import functools
import itertools
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from capsjax import names
from capsjax.data.find.mask_pairs import is_named_as_a_mask
from capsjax.data.find.tree import File, Folders, Tree
from capsjax.data.formats.scan_files import files_of, is_dicom
from capsjax.data.reading import choices, flags
from capsjax.files import is_file


class Locator:
    """A list may give a file's name or its id alone, in another case, or as on another machine.

    The `tree` is walked only when a path does not lead to its file. `images` narrows it.
    """

    def __init__(self, root: Path, tree: Callable[[], Tree], images: str = "") -> None:
        self._root, self._tree, self._images = root, functools.cache(tree), images
        self._index = functools.cache(self._make_index)

    def knows(self, text: str) -> bool:
        return _is_dicom_at(self._root, text) or bool(self._matches(text, narrowed=True))

    def is_a_folder(self, text: str) -> bool:
        """Whether this names a folder of images, or a template's group."""
        return _key(_parts(text)) in self._folders

    def images_in(self, path: Path, text: str) -> list[Path]:
        """Those of the one folder that the list at `path` means."""
        homes = self._folders.get(_key(_parts(text)), {})
        split = names.split_in(path.stem)
        for prefers in (
            lambda file: file.path.is_relative_to(path.parent),
            lambda file: split is not None and file.split == split,
        ):
            homes = {home: files for home, files in homes.items() if prefers(files[0])} or homes
        if len(homes) > 1:
            readings = {flags(images="/".join(home[:-1]) or "."): "" for home in homes}
            raise choices(f"{path} names {text}, and {len(homes):,} folders fit that.", readings)
        return [file.path for files in homes.values() for file in files] or [path.parent / text]

    def for_list(self, path: Path, split: str, masks: bool = False) -> Callable[[str], Path]:
        """Of several files that fit, it takes one near the list, of its split and of its kind."""
        narrowed = not masks and self._is_narrowed
        preferences: list[Callable[[File], bool]] = [
            lambda file: is_named_as_a_mask(file) == masks,
            lambda file: file.path.is_relative_to(path.parent),
        ]
        if path.parent != self._root or names.split_in(path.stem):
            preferences.append(lambda file: names.split_in(*file.folders) == split)

        def locate(text: str) -> Path:
            if not narrowed and (is_file(path.parent / text) or _is_dicom_at(path.parent, text)):
                return path.parent / text
            found = self._matches(text, narrowed)
            for prefers in preferences if len(found) > 1 else ():
                found = list(filter(prefers, found)) or found
            if len(found) > 1:
                raise _ambiguous(path, text, found)
            return found[0].path if found else path.parent / PureWindowsPath(text).as_posix()

        return locate

    @functools.cached_property
    def _is_narrowed(self) -> bool:
        """Or else `images` is empty, or names a column."""
        return bool(self._images) and self._tree().has(self._images)

    def _matches(self, text: str, narrowed: bool) -> list[File]:
        index = self._index(narrowed and self._is_narrowed)
        parts = _parts(text)
        # A path from elsewhere must end in the whole of ours, and not only in the file's name.
        keys = [_key(parts), *("/" + _key(parts[n:]) for n in range(1, min(len(parts), 20)))]
        return next((index[key] for key in keys if key in index), [])

    def _make_index(self, narrowed: bool) -> dict[str, list[File]]:
        index = collections.defaultdict[str, list[File]](list)
        for file in self._files(narrowed):
            folders = [names.plain(folder) for folder in file.folders]
            for name in {file.path.name, file.stem, file.field("case")} - {""}:
                parts = [*folders, names.plain(name)]
                for key in {"/" + _key(parts), *(_key(parts[n:]) for n in range(len(parts)))}:
                    if index[key][-1:] != [file]:
                        index[key].append(file)
        return index

    @functools.cached_property
    def _folders(self) -> dict[str, dict[Folders, list[File]]]:
        """The images of each folder, by each way of naming it."""
        images = collections.defaultdict[Folders, list[File]](list)
        for file in itertools.filterfalse(is_named_as_a_mask, self._files(self._is_narrowed)):
            homes = {file.folders[:n] for n in range(1, len(file.folders) + 1)}
            group = file.field("group")
            for home in homes | ({(group,)} if group and group not in file.folders else set()):
                images[home].append(file)
        found = collections.defaultdict[str, dict[Folders, list[File]]](dict)
        for home, files in images.items():
            for n in range(len(home)):
                found[_key([*map(names.plain, home[n:])])][home] = files
        return found

    def _files(self, narrowed: bool) -> list[File]:
        return self._tree().select("images", self._images) if narrowed else self._tree().images


def _is_dicom_at(folder: Path, text: str) -> bool:
    """Whether this is the path of a DICOM file or series, which need not lie below the list."""
    path = folder / text.partition("|")[0]
    return "/" in text and (
        files_of(path) not in ([], [path]) or (is_dicom(path) and is_file(path))
    )


def _parts(text: str) -> list[str]:
    return [x for x in names.plain(text).replace("\\", "/").split("/") if x not in ("", ".")]


def _key(parts: list[str]) -> str:
    """Spreadsheets drop the zeros in front of a number."""
    text = "/".join(parts)
    return names.without_zeros(text) if text.isdecimal() else text


def _ambiguous(path: Path, text: str, found: list[File]) -> Exception:
    is_one_folder = len({file.folders for file in found}) == 1
    ways = {
        f"*{x.path.suffix}" if is_one_folder else "/".join(x.folders) or ".": x for x in found[:12]
    }
    readings = {flags(images=way): f"it is {file.relative}" for way, file in ways.items()}
    return choices(f"{path} names {text}, and {len(found):,} files fit that.", readings)
