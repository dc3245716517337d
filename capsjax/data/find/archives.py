"""Zip and tar archives, which are unpacked into the cache."""

import contextlib
import functools
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from tqdm import tqdm

from capsjax import names
from capsjax.data.cache import Store, stamp, unpack_once
from capsjax.data.find.walk import is_litter
from capsjax.errors import InputError
from capsjax.files import is_io_failure
from capsjax.messages import hides_bars

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_MOST_BYTES, _MOST_FILES = 64 * 2**30, 2_000_000
# Images shrink little, so an archive that grows far more is damaged or hostile.
_MOST_GROWTH, _BYTES_FOR_ANY_ARCHIVE = 100, 2**30
_FAULTS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any] | None  # None for a link or a device.


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def unpacked(path: Path) -> Path:
    """The folder of an archive's data, inside any folders that only wrap it."""
    folder = unpack_once(str(path), stamp(path), functools.partial(_unpack, path))
    while True:
        inside = [x for x in folder.iterdir() if x.is_dir() or not _is_a_note(x)]
        if (
            len(inside) != 1
            or not inside[0].is_dir()
            or names.plain(inside[0].name) in names.SPLITS
        ):
            return folder
        folder = inside[0]


def _is_a_note(file: Path) -> bool:
    return file.suffix.lower() in ("", ".md", ".pdf") or file.stem.lower() in ("readme", "license")


def _unpack(path: Path, store: Store, folder: Path) -> None:
    most_bytes = min(max(_MOST_GROWTH * path.stat().st_size, _BYTES_FOR_ANY_ARCHIVE), _MOST_BYTES)

    def within_limits(members: Iterator[_Member]) -> Iterator[_Member]:
        size = 0
        for count, member in enumerate(members, 1):
            if (size := size + member.size) > most_bytes or count > _MOST_FILES:
                raise InputError(
                    f"{path} holds over {most_bytes / 2**30:.1f} GiB or {_MOST_FILES:,} files, "
                    "which is the limit for it. Unpack it yourself, and pass the folder."
                )
            yield member

    try:
        with _members(path) as (members, is_indexed):
            checked: Iterator[_Member] | list[_Member] = within_limits(members)
            if is_indexed:  # So it can be refused before anything is written.
                checked = list(checked)
                store.require_room(sum(member.size for member in checked))
            for member in tqdm(
                checked, "Unpacking", unit=" files", disable=hides_bars(), leave=False
            ):
                store.require_room(member.size)
                _write(path, member, folder)
    except InputError:
        raise
    except UnicodeDecodeError:  # A zip file does not say which other encoding it has.
        raise InputError(
            f"{path} has names that are not in UTF-8. Unpack it yourself, and pass the folder."
        ) from None
    except (*_FAULTS, RuntimeError, ValueError) as error:
        if is_io_failure(error) and not isinstance(error, FileExistsError):
            raise
        raise InputError(
            f"{path} cannot be unpacked ({error}). Download it again, or unpack it yourself."
        ) from None


@contextlib.contextmanager
def _members(path: Path) -> Iterator[tuple[Iterator[_Member], bool]]:
    """Its files, and whether it has an index of them. A tar archive is read once, in order."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as zipped:
            files = (x for x in zipped.infolist() if not x.filename.endswith(("/", "\\")))
            yield (
                (
                    _Member(x.filename, x.file_size, functools.partial(zipped.open, x))
                    for x in files
                ),
                True,
            )
        return
    with tarfile.open(path) as tar:

        def member_of(x: tarfile.TarInfo) -> _Member:
            return _Member(
                x.name, x.size, functools.partial(tar.extractfile, x) if x.isfile() else None
            )

        yield (member_of(x) for x in tar if not x.isdir()), False
        _require_its_end(tar)


def _require_its_end(tar: Any) -> None:
    """tarfile takes a damaged header for the end, which truly is a block of zeros."""
    tar.fileobj.seek(tar.offset)
    block = tar.fileobj.read(tarfile.BLOCKSIZE)
    rest = iter(functools.partial(tar.fileobj.read, 2**20), b"")
    if block != bytes(tarfile.BLOCKSIZE) or any(x.strip(b"\0") for x in rest):
        raise tarfile.ReadError("it is cut short, or a header is damaged")


def _write(path: Path, member: _Member, folder: Path) -> None:
    """Only plain files are ever made, so no name can lead out of the folder through a link."""
    name = PureWindowsPath(member.name)  # It takes both kinds of slash.
    if name.anchor or ".." in name.parts or not member.open:
        raise InputError(
            f"{path} holds {member.name}, which is a link or lies outside the archive's own "
            "folder. If you trust it, unpack it yourself, and pass the folder."
        )
    if any(map(is_litter, name.parts)):
        return
    (target := folder.joinpath(*name.parts)).parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as file, member.open() as content:
        shutil.copyfileobj(content, file)
