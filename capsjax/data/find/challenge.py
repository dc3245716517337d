"""The layout of the Medical Segmentation Decathlon, and nnU-Net's variant of it."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from capsjax import names
from capsjax.data.find.templated import index_of_templates
from capsjax.data.find.tree import File, Folders, Tree
from capsjax.data.formats.intensities import CT, MR, RAW
from capsjax.data.index import Declared, Index
from capsjax.data.reading import Reading, choices, flags
from capsjax.errors import InputError

_FOLDER = re.compile(r"(images|labels)(tr|va|ts)")


def read_challenge(tree: Tree, reading: Reading) -> Index | None:
    """None if there are no imagesTr and labelsTr."""
    folders = {(x[:-1], names.plain(x[-1])) for x in {file.folders for file in tree.images} if x}
    homes = sorted(x for x, name in folders if name == "labelstr" and (x, "imagestr") in folders)
    if not homes or reading.images or reading.masks or reading.label:
        return None
    if len(homes) > 1:
        readings = {flags(data=str(tree.root.joinpath(*home))): "" for home in homes}
        raise choices(f"{tree.root} holds {len(homes)} data sets.", readings)
    [home] = homes
    files = [file for file in tree.images if _is_of_a_labelled_split(file, home, folders)]
    name = "{case:long}_{channel}" if _have_numbered_channels(files) else "{case}"
    templates = reading._replace(
        images=f"**/images{{split}}/{name}", masks="**/labels{split}/{case}"
    )
    index = index_of_templates(dataclasses.replace(tree, images=files), templates)
    described = [x.path for x in tree.others if (x.folders, x.path.name) == (home, "dataset.json")]
    declared = read_declarations(described[0]) if described else Declared()
    declared = declared._replace(contrasts=index.declared.contrasts)
    return index._replace(declared=declared, sources=tuple(described))


def _is_of_a_labelled_split(file: File, home: Folders, folders: set[tuple[Folders, str]]) -> bool:
    found = file.folders and _FOLDER.fullmatch(names.plain(file.folders[-1]))
    return bool(found and file.folders[:-1] == home and (home, f"labels{found[2]}") in folders)


def _have_numbered_channels(files: list[File]) -> bool:
    """nnU-Net ends an image's name in _0000, _0001 and so on. Cases may be numbered so too."""
    masks = {x.stem for x in files if names.plain(x.folders[-1]).startswith("labels")}
    images = {x.stem for x in files if names.plain(x.folders[-1]).startswith("images")}
    return not images & masks and any(re.search(r"_\d{4}$", stem) for stem in images)


def read_declarations(path: Path) -> Declared:
    try:
        record = json.loads(path.read_bytes())
        channels = record.get("channel_names") or record.get("modality") or {}
        kinds = [_modality(str(channels[key])) for key in sorted(channels, key=int)]
        labels = _values_by_name(record.get("labels", {}))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} cannot be understood ({error}). Mend it, or remove it.") from None
    named = {values[0]: name for name, values in labels if len(values) == 1}
    void = tuple(value for value, name in named.items() if names.plain(name) == "ignore")
    regions = {name: values for name, values in labels if values and set(values) - {0, *void}}
    has_regions = any(len(values) > 1 for values in regions.values())
    return Declared(named, void, ",".join(kinds), regions=regions if has_regions else {})


def _modality(channel: str) -> str:
    if names.letters(channel) == "nonorm":
        return RAW
    return CT if {"ct", "cta", "cbct", "cect", "ncct"} & set(names.words(channel)) else MR


def _values_by_name(labels: dict[str, Any]) -> list[tuple[str, list[int]]]:
    """The Decathlon names each value. nnU-Net gives each name a value, or those of a region."""
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        return [(names.tidy(name), [int(key)]) for key, name in labels.items()]
    each = ((name, x if isinstance(x, list) else [x]) for name, x in labels.items())
    return [
        (names.tidy(name), [int(str(x).removesuffix(".0")) for x in values])
        for name, values in each
    ]
