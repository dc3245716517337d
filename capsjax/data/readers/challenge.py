"""The layout of the Medical Segmentation Decathlon, and nnU-Net's variant of it."""

import json
import re
from pathlib import Path
from typing import Any

from capsjax.data import names
from capsjax.data.readers import contrasts
from capsjax.data.readers.reading import Declared, Entry, Layout, Reading, choices, flags
from capsjax.data.readers.tree import File, Tree
from capsjax.data.scans.intensities import CT, MR
from capsjax.errors import InputError
from capsjax.messages import abridged

_SPLITS = {"tr": "train", "ts": "test"}


def read_challenge(tree: Tree, reading: Reading) -> tuple[Layout, list[Path]] | None:
    """With the files that describe it. None if there are no imagesTr and labelsTr."""
    homes = {
        file.folders[:-1] for file in tree.images if _is_in(file, file.folders[:-1], "labelstr")
    }
    if not homes or reading.images or reading.masks or reading.label:
        return None
    if len(homes) > 1:
        readings = {flags(data=str(tree.root.joinpath(*home))): "" for home in sorted(homes)}
        raise choices(f"{tree.root} holds {len(homes)} data sets.", readings)
    [home] = homes
    files = {
        name: [file for file in tree.images if _is_in(file, home, name)]
        for name in ("imagestr", "labelstr", "imagests", "labelsts")
    }
    if not files["imagestr"]:
        return None
    channels = _numbered_channels(files["imagestr"], files["labelstr"])
    layout = Layout([], [], [])
    for ending, split in _SPLITS.items():
        if masks := files[f"labels{ending}"]:
            entries, faults = _paired(files[f"images{ending}"], masks, channels, split)
            layout.entries.extend(entries)
            layout.account.append(f"The {split} cases have their masks in {masks[0].folders[-1]}/.")
            layout = layout._replace(faults=(*layout.faults, *faults))
    if len(channels) > 1:
        layout.account.append(f"The files that end in {abridged(channels)} are a case's channels.")
    described = [x.path for x in tree.others if (x.folders, x.path.name) == (home, "dataset.json")]
    declared = _declared(described[0]) if described else Declared()
    return layout._replace(declared=declared._replace(contrasts=channels)), described


def _is_in(file: File, home: tuple[str, ...], folder: str) -> bool:
    return file.folders[:-1] == home and [*map(names.plain, file.folders[-1:])] == [folder]


def _numbered_channels(images: list[File], masks: list[File]) -> tuple[str, ...]:
    """nnU-Net ends an image's name in _0000, _0001 and so on. Cases may be numbered so too."""
    if {file.stem for file in images} & {file.stem for file in masks}:
        return ()
    endings = {contrasts.ending_of(file.path)[1] for file in images}
    return tuple(sorted(x for x in endings if re.fullmatch(r"\d{4}", x)))


def _paired(
    images: list[File], masks: list[File], channels: tuple[str, ...], split: str
) -> tuple[list[Entry], list[str]]:
    if channels:
        whole, faults = contrasts.grouped((file.path for file in images), channels)
        cases = {case.name: paths for case, paths in whole.items()}
        present = {contrasts.ending_of(file.path)[0].name for file in images}
    else:
        cases, faults = {file.stem: (file.path,) for file in images}, []
        present = set(cases)
    mask_of = {file.stem: file.path for file in masks}
    faults += [f"{paths[0]}: it has no mask" for x, paths in cases.items() if x not in mask_of]
    faults += [f"{path}: it has no image" for x, path in mask_of.items() if x not in present]
    entries = [
        Entry(first, (), (mask_of[name],), split, other_channels=tuple(others))
        for name, (first, *others) in cases.items()
        if name in mask_of
    ]
    return entries, faults


def _declared(path: Path) -> Declared:
    try:
        record = json.loads(path.read_bytes())
        channels = record.get("channel_names") or record.get("modality") or {}
        kinds = [names.words(str(channels[key])) for key in sorted(channels, key=int)]
        named = _names_by_value(record.get("labels", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be understood ({error}). Mend it, or remove it.") from None
    void = tuple(value for value, name in named.items() if names.plain(name) == "ignore")
    return Declared(named, void, ",".join(CT if "ct" in words else MR for words in kinds))


def _names_by_value(labels: dict[str, Any]) -> dict[int, str]:
    """The Decathlon names each value. nnU-Net gives each name a value, or those of a region."""
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        return {int(key): names.tidy(name) for key, name in labels.items()}
    regions = {name: x if isinstance(x, list) else [x] for name, x in labels.items()}
    return {int(x[0]): names.tidy(name) for name, x in regions.items() if len(x) == 1}
