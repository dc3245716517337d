"""The layout of the Medical Segmentation Decathlon, and nnU-Net's variant of it."""

import json
import re
from pathlib import Path
from typing import Any

from capsjax import names
from capsjax.data.find import contrasts
from capsjax.data.find.tree import File, Tree
from capsjax.data.formats.intensities import CT, MR
from capsjax.data.index import Declared, Entry, Index
from capsjax.data.reading import Reading, choices, flags
from capsjax.errors import InputError
from capsjax.messages import abridged

_SPLITS = {"tr": "train", "ts": "test"}


def read_challenge(tree: Tree, reading: Reading) -> tuple[Index, list[Path]] | None:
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
    index = Index([], [], [])
    for ending, split in _SPLITS.items():
        if masks := files[f"labels{ending}"]:
            entries, faults = _paired(files[f"images{ending}"], masks, channels, split)
            index.entries.extend(entries)
            index.account.append(f"The {split} cases have their masks in {masks[0].folders[-1]}/.")
            index = index._replace(faults=(*index.faults, *faults))
    if len(channels) > 1:
        index.account.append(f"The files that end in {abridged(channels)} are a case's channels.")
    described = [x.path for x in tree.others if (x.folders, x.path.name) == (home, "dataset.json")]
    declared = read_declarations(described[0]) if described else Declared()
    return index._replace(declared=declared._replace(contrasts=channels)), described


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


def read_declarations(path: Path) -> Declared:
    try:
        record = json.loads(path.read_bytes())
        channels = record.get("channel_names") or record.get("modality") or {}
        kinds = [names.words(str(channels[key])) for key in sorted(channels, key=int)]
        labels = _values_by_name(record.get("labels", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be understood ({error}). Mend it, or remove it.") from None
    named = {values[0]: name for name, values in labels if len(values) == 1}
    void = tuple(value for value, name in named.items() if names.plain(name) == "ignore")
    regions = {name: values for name, values in labels if values and set(values) - {0, *void}}
    modality = ",".join(CT if "ct" in words else MR for words in kinds)
    has_regions = any(len(values) > 1 for values in regions.values())
    return Declared(named, void, modality, regions=regions if has_regions else {})


def _values_by_name(labels: dict[str, Any]) -> list[tuple[str, list[int]]]:
    """The Decathlon names each value. nnU-Net gives each name a value, or those of a region."""
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        return [(names.tidy(name), [int(key)]) for key, name in labels.items()]
    each = ((name, x if isinstance(x, list) else [x]) for name, x in labels.items())
    return [(names.tidy(name), list(map(int, values))) for name, values in each]
