"""Finding the file that a list means."""

import collections
import functools
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from capsjax import names
from capsjax.data.find.mask_pairs import is_named_as_a_mask
from capsjax.data.find.tree import File, Tree
from capsjax.data.formats.scan_files import files_of, is_nifti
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
        return _is_a_series(self._root, text) or bool(self._matches(text, narrowed=True))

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
            if not narrowed and (is_file(path.parent / text) or _is_a_series(path.parent, text)):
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
        parts = [x for x in names.plain(text).replace("\\", "/").split("/") if x not in ("", ".")]
        # A path from elsewhere must end in the whole of ours, and not only in the file's name.
        keys = [_key(parts), *("/" + _key(parts[n:]) for n in range(1, min(len(parts), 20)))]
        return next((index[key] for key in keys if key in index), [])

    def _make_index(self, narrowed: bool) -> dict[str, list[File]]:
        index = collections.defaultdict[str, list[File]](list)
        tree = self._tree()
        for file in tree.select("images", self._images) if narrowed else tree.images:
            folders = [names.plain(folder) for folder in file.folders]
            for name in (file.path.name, file.stem):
                parts = [*folders, names.plain(name)]
                for key in ("/" + _key(parts), *(_key(parts[n:]) for n in range(len(parts)))):
                    index[key].append(file)
        return index


def _is_a_series(folder: Path, text: str) -> bool:
    """Whether this is the path of a DICOM series, which need not lie below the list."""
    return (
        "/" in text and bool(files_of(folder / text.partition("|")[0])) and not is_nifti(Path(text))
    )


def _key(parts: list[str]) -> str:
    """Spreadsheets drop the zeros in front of a number."""
    text = "/".join(parts)
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _ambiguous(path: Path, text: str, found: list[File]) -> Exception:
    is_one_folder = len({file.folders for file in found}) == 1
    ways = {
        f"*{x.path.suffix}" if is_one_folder else "/".join(x.folders) or ".": x for x in found[:12]
    }
    readings = {flags(images=way): f"it is {file.relative}" for way, file in ways.items()}
    return choices(f"{path} names {text}, and {len(found):,} files fit that.", readings)
