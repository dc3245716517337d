"""Which cases belong together, where the data says so and the user has not."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from capsjax import names
from capsjax.data.cache import decode_once, stamp
from capsjax.data.find.group_names import Names, Place, groups_in_paths
from capsjax.data.formats import scan_files, suffixes
from capsjax.data.index import Entry, Index
from capsjax.data.links import linked
from capsjax.errors import Unreadable


def with_groups(index: Index) -> Index:
    """Cases that any source joins are one group. A case that none names stays alone."""
    entries = index.entries
    if not entries or entries[0].group is not None:
        return index
    found = [*_in_columns(index), *groups_in_paths(_places(entries)), *_in_headers(entries)]
    if not found:
        return index
    clusters, alone = np.arange(len(entries)), [f"/{n}" for n in range(len(entries))]
    for _, each in found:
        clusters = linked(clusters, np.array([x or y for x, y in zip(each, alone, strict=True)]))
    named: dict[int, str] = {}
    for _, each in reversed(found):  # The first source names a group.
        pairs = ((x, y) for x, y in zip(clusters.tolist(), each, strict=True) if y)
        named |= dict(sorted(pairs, reverse=True))
    entries = [
        x._replace(group=named.get(n)) for x, n in zip(entries, clusters.tolist(), strict=True)
    ]
    joining = [by for by, each in found if _repeats(each)] or [found[0][0]]
    return index._replace(entries=entries, grouped_by=" and ".join(joining))


def _repeats(found: Names) -> bool:
    return len(set(named := list(filter(None, found)))) < len(named)


def _places(entries: Sequence[Entry]) -> list[Place]:
    """From the folder that holds them all, since those above it say nothing of one case."""
    depth = len(Path(os.path.commonpath({x.path.parent for x in entries})).parts)
    return [
        Place(
            tuple(map(names.plain, x.path.parts[depth:-1])),
            names.plain(suffixes.stem_of(x.path.name)),
            tuple(sorted(map(names.plain, x.labels))),
            x.split,
        )
        for x in entries
    ]


def _in_columns(index: Index) -> Iterator[tuple[str, Names]]:
    for heading, by_path in index.identities.items():
        found = [by_path.get(entry.path) for entry in index.entries]
        labels = ([names.plain(label) for label in entry.labels] for entry in index.entries)
        are_the_classes = all([x] == y for x, y in zip(found, labels, strict=True))
        if len(set(found) - {None}) > 1 and not are_the_classes:
            yield f"the column {heading!r}", found


def _in_headers(entries: Sequence[Entry]) -> Iterator[tuple[str, Names]]:
    """By DICOM's patient or, where that was blanked or is new in each file, its study or series."""
    paths = [entry.path for entry in entries]
    if not any(map(_dicom_file_of, paths[:: len(paths) // 5 + 1])):
        return
    scan_files.require_libraries()
    stamps = [(str(path), stamp(path)) for path in paths]
    identity = "identities", os.path.commonpath(paths)
    _, rows = decode_once(identity, stamps, lambda _: list(map(_identities_of, paths)))
    kinds = zip(("patient", "study", "series"), map(list, zip(*rows, strict=True)), strict=True)
    varied = [(f"DICOM's {kind}", x) for kind, x in kinds if len(set(x) - {None}) > 1]
    for by, found in varied:
        yield by, found
        if _repeats(found) and None not in found:
            return


def _dicom_file_of(path: Path) -> Path | None:
    """A series may be named by its folder."""
    if os.path.isdir(path):  # noqa: PTH112  Path's own raises for a name that is too long.
        return next(iter(scan_files.files_of(path)), None)
    return path if scan_files.is_dicom(path) else None


def _identities_of(path: Path) -> list[str | None]:
    """As digests, so that no patient's number is stored or printed."""
    from capsjax.data.formats import dicom

    texts = ["", "", ""]
    if file := _dicom_file_of(path):
        with contextlib.suppress(Unreadable), scan_files.explained(file):  # Reading names it.
            texts = dicom.identities_of(file)
    return [
        None if names.is_unknown(x) else f"dicom {hashlib.sha256(x.encode()).hexdigest()[:12]}"
        for x in texts
    ]
