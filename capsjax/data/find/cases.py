"""From files with fields to cases: their channels, labels, masks, groups and splits."""

import collections
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from capsjax import names
from capsjax.data.find.tree import File
from capsjax.data.index import Entry, Index
from capsjax.errors import InputError
from capsjax.messages import abridged

Key = tuple[str, ...]

_SPLITS = names.SPLITS | {"tr": "train", "va": "validation", "ts": "test"}


class Cases(NamedTuple):
    """The first file of each whole case, with the files of all its `channels`, in their order.

    Attributes:
        faults: what is wrong with each other case, by one of its files.
    """

    files: dict[File, tuple[Path, ...]]
    channels: tuple[str, ...] = ()
    faults: Mapping[File, str] = {}

    @classmethod
    def of(cls, files: Sequence[File], channels: Sequence[str] = ()) -> Self:
        """Files that differ only in their channel are one case. Any `channels` are those wanted."""
        if not (files and files[0].field("channel")):
            return cls({file: (file.path,) for file in files})
        cases = collections.defaultdict[Key, dict[str, list[File]]](dict)
        for file in files:
            cases[_case_of(file)].setdefault(names.plain(file.field("channel")), []).append(file)
        channels = tuple(channels) or names.in_order(x for case in cases.values() for x in case)
        whole, faults = {}, {}
        for case in cases.values():
            [[some, *_], *_] = case.values()
            if not case.keys() >= set(channels):
                lacking = next(x for x in channels if x not in case)
                faults[some] = f"{some.path}: its case has no file for the channel {lacking}"
            elif twice := next((x for x in case.values() if len(x) > 1), None):
                faults[some] = f"{twice[0].path}: {twice[1].relative} is the same case and channel"
            else:
                whole[case[channels[0]][0]] = tuple(case[x][0].path for x in channels)
        return cls(whole, channels, faults)

    def labelled(self) -> Index:
        usual = names.spellings(file.field("label") for file in self.files)
        entries = [Entry(x.path, (usual[x.field("label")],), split=_split(x)) for x in self.files]
        return self.completed(Index(entries, [], []))

    def masked(self, masks: Sequence[File], template: str) -> Index:
        """A whole split may lack masks, as a test set does. Any other lack is a fault."""
        found, strays = self.partners(masks, "masks")
        usual = names.spellings(mask.field("structure") for mask in masks)
        entries = [
            Entry(
                file.path,
                masks=tuple(x.path for x in own),
                split=_split(own[0] if own[0].field("split") else file),
                group=names.plain(own[0].field("group")) or None,
                structures=tuple(filter(None, (usual[x.field("structure")] for x in own))),
            )
            for file, own in found.items()
        ]
        splits = {_split(file) for file in found}
        lonely = (x for x in self.files if x not in found and _split(x) in splits)
        faults = [
            f"{x.path}: it has no mask, as there is no {_filled(template, x)}" for x in lonely
        ]
        faults += [f"{x.path}: it has no image with {_shown(x, self.fields)}" for x in strays]
        return self.completed(Index(entries, [], [], tuple(faults)))

    @property
    def fields(self) -> set[str]:
        return {name for name, _ in next(iter(self.files)).fields} - {"channel"}

    def partners(
        self, files: Sequence[File], flag: str
    ) -> tuple[dict[File, list[File]], list[File]]:
        """Those of each case that has any, by the fields that both have; and those of no case."""
        if not (shared := sorted(self.fields & {name for name, _ in files[0].fields})):
            raise InputError(f"--images and --{flag} share no field. Put {{case}} in both.")
        key_of, owners = _keys(shared, self.files, files), dict[Key, File]()
        found, strays = collections.defaultdict[File, list[File]](list), list[File]()
        wanted = set(map(key_of, files))
        for file in (x for x in self.files if key_of(x) in wanted):
            if (first := owners.setdefault(key_of(file), file)) is not file:
                raise InputError(
                    f"{first.relative} and {file.relative} both have {_shown(file, shared)}, so "
                    f"--{flag} cannot tell them apart. Put the field in which they differ in both "
                    "templates. If they are one case, call it {channel}."
                )
        broken = set(map(key_of, self.faults)) - owners.keys()
        for file in (x for x in files if key_of(x) not in broken):
            (found[owners[key]] if (key := key_of(file)) in owners else strays).append(file)
        if not found:
            raise InputError(
                f"--{flag} pairs with no image: {files[0].relative} has "
                f"{_shown(files[0], shared)}, "
                f"and {(image := next(iter(self.files))).relative} has {_shown(image, shared)}."
            )
        return {file: found[file] for file in self.files if file in found}, strays

    def completed(self, index: Index) -> Index:
        """Entries that name a case by any of its files get all of them, and what its fields say."""
        firsts = {path: file for file, paths in self.files.items() for path in paths}
        named = {firsts[x.path]: x for x in index.entries if x.path in firsts}
        faults = [
            f"{x.path}: it is no file of a case" for x in index.entries if x.path not in firsts
        ]
        # Several images under one {case} are of one patient.
        repeats = "case" in self.fields and len({x.fields for x in named}) < len(named)
        entries = [
            entry._replace(
                path=file.path,
                other_channels=self.files[file][1:],
                split=_split(file) if file.field("split") else entry.split,
                group=names.plain(file.field("group") or file.field("case") * repeats)
                or entry.group,
            )
            for file, entry in named.items()
        ]
        account = [f"A case's channels are {abridged(self.channels)}."] * (len(self.channels) > 1)
        return index._replace(
            entries=entries,
            account=[*index.account, *account],
            faults=(*self.faults.values(), *index.faults, *faults),
            declared=index.declared._replace(contrasts=self.channels),
        )


def _case_of(file: File) -> Key:
    """Its other fields or, if no field names the case, its path without the channel."""
    others = tuple(names.plain(text) for name, text in file.fields if name != "channel")
    if file.field("case"):
        return others
    around = (x.rpartition(file.field("channel")) for x in (*file.path.parent.parts, file.stem))
    return tuple(names.plain(before + after) for before, _, after in around)


def _split(file: File) -> str:
    """A folder may be called "test" as a class, or as a patient."""
    if not (text := file.field("split")):
        taken = {text for _, text in file.fields}
        return file._replace(folders=tuple(x for x in file.folders if x not in taken)).split
    if not (split := _SPLITS.get(names.plain(text)) or names.split_in(text)):
        raise InputError(
            f"{{split}} is {text!r} in {file.relative}, and must be train, val or test. Put * in "
            "its place to have the data split for you."
        )
    return split


def _keys(fields: Sequence[str], *sides: Iterable[File]) -> Callable[[File], Key]:
    """Whatever zeros stand before a number, unless both 01 and 1 occur on one side."""

    def exact(file: File) -> Key:
        return tuple(_split(file) if x == "split" else names.plain(file.field(x)) for x in fields)

    def loose(file: File) -> Key:
        return tuple(map(names.without_zeros, exact(file)))

    is_safe = all(len(set(map(exact, x))) == len(set(map(loose, x))) for x in sides)
    return loose if is_safe else exact


def _shown(file: File, fields: Collection[str]) -> str:
    return " and ".join(f"the {name} {text!r}" for name, text in file.fields if name in fields)


def _filled(template: str, file: File) -> str:
    return re.sub(r"\{(\w+)[^}]*\}", lambda field: file.field(field[1].lower()) or "*", template)
