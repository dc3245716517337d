"""Parquet files that hold images, which are unpacked into the cache as files and a list."""

import collections
import functools
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from PIL import Image

from capsjax import names
from capsjax.data.cache import Store, stamp, unpack_once
from capsjax.data.find.tree import File
from capsjax.data.formats import pictures, sheets
from capsjax.data.reading import choices, flags
from capsjax.errors import InputError
from capsjax.outputs import write_table

_LIST = "records.csv"
_SUFFIXES = {kind: suffix for suffix, kind in reversed(pictures.SUFFIXES.items())}
_SUFFIXES |= {"PNG": ".png", "JPEG": ".jpg", "MPO": ".jpg"}


def unpacked(source: Path, shards: Sequence[File]) -> Path:
    """The list of their rows. A split in which no row has a label is left out."""
    homes = {tuple(x for x in shard.folders if not names.split_in(x)) for shard in shards}
    if len(homes) > 1:
        readings = {flags(data=str(source.joinpath(*home))): "" for home in sorted(homes) if home}
        raise choices(f"{source} holds {len(homes)} data sets.", readings)
    version = [(str(shard.path), stamp(shard.path)) for shard in shards]
    return unpack_once(str(source), version, functools.partial(_unpack, shards)) / _LIST


def _unpack(shards: Sequence[File], store: Store, folder: Path) -> None:
    store.require_room(sum(shard.path.stat().st_size for shard in shards))
    splits = collections.defaultdict[str, list[dict[str, str]]](list)
    for shard in shards:
        split = names.split_in(shard.stem, *reversed(shard.folders)) or "train"
        splits[split] += _rows(shard.path, split, store, folder, len(splits[split]))
    headings = list(dict.fromkeys(key for rows in splits.values() for row in rows for key in row))
    labels = [x for x in headings if names.mentions_labels(x)]
    secret = {"", "-1"}
    labelled = [
        x for x in splits.values() if any(row.get(y, "") not in secret for row in x for y in labels)
    ]
    rows = (row for rows in labelled or splits.values() for row in rows)
    write_table(folder / _LIST, headings, ([row.get(x, "") for x in headings] for row in rows))


def _rows(
    path: Path, split: str, store: Store, folder: Path, start: int
) -> Iterator[dict[str, str]]:
    for number, record in enumerate(sheets.records_of(path), start):
        row = {}
        for key, value in record.items():
            if content := sheets.bytes_of(value):
                store.require_room(len(content))
                home = folder / split / _safe(key)
                row[key] = (
                    _saved(content, home, _stem_of(value), number).relative_to(folder).as_posix()
                )
            elif not isinstance(value, dict | bytes):
                row[key] = sheets.as_cell(value)
        if not any(map(sheets.bytes_of, record.values())):
            raise InputError(f"Row {number - start + 1:,} of {path} has no image. Remove it.")
        yield row if "split" in map(names.plain, row) else row | {"split": split}


def _stem_of(image: Any) -> str:
    """That of the file which it came from, since it may name a patient."""
    return (
        _safe(PureWindowsPath(str(image.get("path") or "")).stem) if isinstance(image, dict) else ""
    )


def _safe(name: str) -> str:
    return re.sub(r"[^\w -]", "_", name)[:60].strip()


def _saved(content: bytes, home: Path, stem: str, number: int) -> Path:
    try:
        with Image.open(
            io.BytesIO(content), formats=sorted({*pictures.SUFFIXES.values()})
        ) as image:
            suffix = _SUFFIXES[str(image.format)]
    except (OSError, ValueError, Image.DecompressionBombError):
        suffix = ".png"  # Reading it names the fault.
    if (path := home / f"{stem or number}{suffix}").exists():
        path = home / f"{stem}~{number}{suffix}"
    home.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
