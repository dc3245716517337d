"""Masks as Kaggle lists them: the start and the length of each run of marked pixels."""

import collections
import contextlib
import functools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from capsjax import names
from capsjax.data.find.drawings import Shape, Shapes, Sides
from capsjax.data.formats import masks, pictures
from capsjax.data.reading import flags

COLUMNS, ROWS = "columns", "rows"

_WORDS = names.MASK_WORDS - {"label", "labels"} | {"rle", "encoded", "encodedpixels", "encoding"}
_NUMBERS = re.compile(r"\d{1,12}\s+\d{1,12}(\s+\d{1,12}\s+\d{1,12})*+")
_NO_RUNS = ("", "-1", "nan")
_FEWEST_UNHEADED, _SAMPLED = 20, 30


class Runs(NamedTuple):
    """One cell of a list."""

    image: Path
    structure: str
    text: str


def are_run_lengths(heading: str, cells: Collection[str]) -> bool:
    """Several labels may be numbers between spaces too, but not many, and not always in pairs."""
    filled = [cell for cell in cells if cell not in _NO_RUNS]
    if not filled or 10 * sum(not _NUMBERS.fullmatch(cell) for cell in filled) > len(filled):
        return False
    is_headed = not _WORDS.isdisjoint(names.words(heading))
    return is_headed or max(cell.count(" ") for cell in filled) >= _FEWEST_UNHEADED


def shapes_of(cells: Sequence[Runs], heading: str, order: str) -> Shapes:
    """Without an `order`, it is Kaggle's, unless the masks fit their images far better by rows."""
    filled = [cell for cell in cells if cell.text.lower() not in _NO_RUNS]
    sample = [x for x in filled[:: len(filled) // _SAMPLED + 1] if _NUMBERS.fullmatch(x.text)]
    # Starts that count from the image's first pixel would rise.
    falling = sum((np.diff(_numbers(x.text)[0]) <= 0).any() for x in sample)
    are_gaps = 2 * falling > len(sample)
    order = order or (ROWS if _run_along_rows(sample, are_gaps) else COLUMNS)
    shapes: dict[Path, list[Shape]] = {cell.image: [] for cell in cells}
    for cell in filled:
        draw = functools.partial(_decoded, cell.text, are_gaps, order)
        shapes[cell.image].append(Shape(cell.structure, draw))
    other = flags(masks=f"{heading}:{ROWS if order == COLUMNS else COLUMNS}")
    start = "after a gap from the last" if are_gaps else "at a pixel that is counted from 1"
    return shapes, f"Each run starts {start}, and goes along the {order}. {other} says otherwise."


def _numbers(text: str) -> Int[np.ndarray, "2 runs"]:
    if not _NUMBERS.fullmatch(text):
        raise ValueError("its run lengths are not pairs of whole numbers")
    return np.array(text.split(), np.int64).reshape(-1, 2).T


def _decoded(text: str, are_gaps: bool, order: str, sides: Sides) -> Bool[np.ndarray, "h w"]:
    (firsts, lengths), size = _numbers(text), sides[0] * sides[1]
    starts = np.cumsum(firsts + lengths) - lengths if are_gaps else firsts - 1
    if starts.min() < 0 or (starts + lengths).max() > size:
        raise ValueError(f"its runs reach outside its {size:,} pixels, which are counted from 1")
    edges = np.zeros(size + 1, np.int32)
    np.add.at(edges, starts, 1)
    np.add.at(edges, starts + lengths, -1)
    return (edges.cumsum()[:-1] > 0).reshape(sides, order="F" if order == COLUMNS else "C")


def _run_along_rows(sample: Sequence[Runs], are_gaps: bool) -> bool:
    """The wrong order shreds the mask of an oblong image, and mirrors that of a square one."""
    wins = collections.Counter[bool]()
    for cell in sample:
        with contextlib.suppress(ValueError):  # It is named when it is drawn.
            sides = pictures.read_header(cell.image)[:2]
            both = [_decoded(cell.text, are_gaps, order, sides) for order in (COLUMNS, ROWS)]
            if sides[0] == sides[1]:
                levels = pictures.read_picture(cell.image, (*sides, 1))[..., 0].astype(float)
                down, along = (masks.contrast_of(mask, levels) for mask in both)
            else:
                along, down = (np.diff(x, axis=0).sum() + np.diff(x, axis=1).sum() for x in both)
            wins[along > 1.2 * down] += bool((both[0] != both[1]).any())
    return wins[True] > 2 * wins[False] + 1
