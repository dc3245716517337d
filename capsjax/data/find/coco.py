"""Masks in COCO's JSON files: polygons, or its own run lengths."""

import collections
import contextlib
import functools
import json
import mmap
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from capsjax import names
from capsjax.data.find import drawings
from capsjax.data.find.drawings import Shape, Shapes, Sides
from capsjax.data.find.folder_lists import apart_from_crowds, split_of
from capsjax.data.find.locator import Locator
from capsjax.data.find.tree import File, Tree
from capsjax.data.index import Index
from capsjax.data.reading import Reading, choices, flags
from capsjax.errors import InputError

_AN_OUTLINE = re.compile(rb'"segmentation"\s*:\s*(\[\s*\[\s*[-\d]|\{)')
_MOST_SIDES_AWAY = 2  # Drawing takes memory for the whole length of an outline.


def read_drawings(tree: Tree, reading: Reading) -> Index | None:
    """From the files that `--masks` names, or else from all. None if there are none."""
    named = [f"/{name}" for name in reading.masks.split(",")]
    files = apart_from_crowds([x for x in tree.others if x.path.suffix.lower() == ".json"])
    files = [x for x in files if not reading.masks or f"/{x.relative}".endswith(tuple(named))]
    if not (files := [file for file in files if _has_outlines(file.path)]):
        return None
    if not reading.masks and len({(x.folders, split_of(x)) for x in files}) < len(files):
        readings = {flags(masks=file.relative): "" for file in files}
        raise choices(f"{tree.root} has several files of outlines. Commas may join them.", readings)
    whole, locator = Index([], [], []), Locator(tree.root, lambda: tree, reading.images)
    for file in files:
        shapes = functools.partial(_shapes_in, file, locator)
        sources = [file.path, *(image.path for image in tree.images)]
        index = drawings.drawn((str(file.path), reading.images), sources, shapes)
        whole.entries.extend(entry._replace(split=split_of(file)) for entry in index.entries)
        whole.account.extend(index.account)
        whole = whole._replace(faults=whole.faults + index.faults)
    if len({entry.path for entry in whole.entries}) < len(whole.entries):
        readings = {flags(masks=file.relative): "" for file in files}
        raise choices(f"Several files in {tree.root} outline the same images.", readings)
    return whole._replace(sources=tuple(file.path for file in files))


def _has_outlines(path: Path) -> bool:
    """Without parsing it, since such a file may be a gigabyte. One of boxes alone has none."""
    with (
        contextlib.suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        return text.find(b'"annotations"') >= 0 and _AN_OUTLINE.search(text) is not None
    return False


def _shapes_in(file: File, locator: Locator) -> Shapes:
    locate, found = locator.for_list(file.path, split_of(file)), collections.defaultdict(list)
    try:
        record = json.loads(file.path.read_bytes())
        kinds = {x["id"]: names.tidy(str(x["name"])) or str(x["id"]) for x in record["categories"]}
        images = {x["id"]: x for x in record["images"]}
        for one in record["annotations"]:
            draw = functools.partial(_drawn, one.get("segmentation"), images[one["image_id"]])
            found[one["image_id"]].append(Shape(kinds[one["category_id"]], draw))
        file_names = {key: str(image["file_name"]) for key, image in images.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file.path} is not in COCO's format ({cause}). Export it again."
        ) from None
    shapes = collections.defaultdict[Path, list[Shape]](list)
    for key, name in file_names.items():
        shapes[locate(name)] += found[key]
    return shapes, f"The masks are drawn from the outlines in {file.relative}."


def _drawn(outline: Any, image: dict[str, Any], sides: Sides) -> Bool[np.ndarray, "height width"]:
    from pycocotools import mask

    if not outline:
        raise ValueError("one of its objects has a box and no outline")
    stated = image.get("height") or sides[0], image.get("width") or sides[1]
    if (stated := tuple(outline.get("size", ())) if isinstance(outline, dict) else stated) != sides:
        raise ValueError(f"its size is {sides}, and its outlines were drawn on {stated}")
    try:
        if not isinstance(outline, dict):
            if not (polygons := _polygons(outline, sides)):
                return np.zeros(sides, bool)
            outline = mask.merge(mask.frPyObjects(polygons, *sides))
        elif isinstance(outline["counts"], list):
            if sum(outline["counts"]) != sides[0] * sides[1]:
                raise ValueError("its run lengths do not add up to its size")
            outline = mask.frPyObjects(outline, *sides)
        with warnings.catch_warnings(action="ignore"):  # Of how it calls NumPy.
            return np.asarray(mask.decode(outline), bool)
    except (TypeError, KeyError, OverflowError):
        raise ValueError("one of its outlines is neither polygons nor run lengths") from None


def _polygons(outline: Sequence[Any], sides: Sides) -> list[list[float]]:
    """Those that have an area."""
    polygons = [np.array(x, float).reshape(-1, 2) for x in outline]
    if not all((abs(x) <= _MOST_SIDES_AWAY * max(sides)).all() for x in polygons):
        raise ValueError("one of its outlines lies far outside it")
    return [x.ravel().tolist() for x in polygons if len(x) > 2]
