"""Masks that are given as outlines or run lengths, which are drawn into the cache as files."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from PIL import Image
from tqdm import tqdm

from capsjax.data.cache import Store, stamp, unpack_once
from capsjax.data.formats import pictures
from capsjax.data.formats.suffixes import stem_of
from capsjax.data.index import Entry, Index
from capsjax.errors import Unreadable
from capsjax.messages import hides_bars

Sides = tuple[int, int]


class Shape(NamedTuple):
    """`draw` raises a `ValueError` if it does not fit. The `structure` is empty if there is one."""

    structure: str
    draw: Callable[[Sides], Bool[np.ndarray, "height width"]]


Shapes = tuple[Mapping[Path, Sequence[Shape]], str]  # By image, with a note on their reading.


def drawn(identity: object, files: Iterable[Path], shapes: Callable[[], Shapes]) -> Index:
    """An entry for each image, with a mask for each structure. They follow from these `files`."""

    def draw_all(store: Store, folder: Path) -> None:
        (by_image, note), rows, faults = shapes(), list[object](), []
        some = min((x.structure for own in by_image.values() for x in own), default="")
        for image, own in tqdm(
            by_image.items(), "Drawing masks", disable=hides_bars(), leave=False
        ):
            try:
                masks = _masks_of(image, own, some)
            except ValueError as error:
                faults.append(str(error) if isinstance(error, Unreadable) else f"{image}: {error}")
                continue
            names = [f"{len(rows)}_{n}_{stem_of(image.name)[:60]}.png" for n in range(len(masks))]
            for name, mask in zip(names, masks.values(), strict=True):
                Image.fromarray(mask).save(folder / name)
            rows.append((str(image), names, list(filter(None, masks))))
        (folder / "index.json").write_text(json.dumps([rows, faults, note]))

    folder = unpack_once(identity, [(str(x), stamp(x)) for x in files], draw_all)
    rows, faults, note = json.loads((folder / "index.json").read_bytes())
    entries = [
        Entry(Path(image), masks=tuple(folder / x for x in masks), structures=tuple(structures))
        for image, masks, structures in rows
    ]
    return Index(entries, [note], [], tuple(faults))


def _masks_of(image: Path, shapes: Sequence[Shape], some_structure: str) -> dict[str, np.ndarray]:
    """An image with no shape has an empty mask."""
    sides = pictures.read_header(image)[:2]
    masks = {x: np.zeros(sides, bool) for x in [x.structure for x in shapes] or [some_structure]}
    for shape in shapes:
        masks[shape.structure] |= shape.draw(sides)
    return masks
