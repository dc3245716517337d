"""Lists that hold the images themselves: a column for each pixel, or all of them in one cell."""

import collections
import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsjax import names
from capsjax.data.find import amounts
from capsjax.data.find.list_text import TEXT_SUFFIXES, as_label, decoded
from capsjax.data.reading import choices, flags
from capsjax.errors import InputError
from capsjax.tasks.numbers import Told, are_values, is_missing, numbers_in

_PIXEL = re.compile(r"(pixel|pix|px|p)\d+|\d+x\d+")
_ALL_PIXELS = names.IMAGE_WORDS | {"pixels", "pixel", "data"}
_NUMBERS = re.compile(r"\d[\d.]*(\s+\d[\d.]*){15,}+")
_FEWEST_PIXELS, _MOST_TITLES = 16, 10
_SPLITS = names.SPLITS | {"publictest": "validation", "privatetest": "test"}  # Those of FER-2013.


class _Table(NamedTuple):
    headings: list[str]
    pixels: list[int]
    rows: Iterator[tuple[int, list[str]]]

    def named(self, *headings: str) -> list[int]:
        return [n for n, x in enumerate(self.headings) if names.letters(x) in headings]

    @property
    def split(self) -> list[int]:
        return self.named("split", "set", "subset", "usage")[:1]

    @property
    def others(self) -> list[int]:
        taken = {*self.pixels, *self.split, *self.named("", "id", "imageid", "index")}
        return [column for column in range(len(self.headings)) if column not in taken]


def has_labelled_pixels(path: Path) -> bool:
    return bool((table := _table(path)) and table.others)


def read_pixel_rows(
    path: Path, label: str, told: Told = Told.NOTHING
) -> tuple[dict[str, np.ndarray], str, str] | None:
    """The arrays, the labels' heading and an account, or None unless the header names pixels."""
    if not (table := _table(path)):
        return None
    column, images = _label_column(path, table, label), collections.defaultdict(list)
    labels, size = collections.defaultdict(list), 0
    for number, row in table.rows:
        try:
            if len(row) < len(table.headings) or any(row[len(table.headings) :]):
                raise ValueError(
                    f"it has {len(row):,} cells, and the header {len(table.headings):,}"
                )
            pixels = np.array(" ".join(row[n] for n in table.pixels).split(), np.float32)
            split = _SPLITS[names.letters(row[table.split[0]])] if table.split else "train"
            if len(pixels) != (size := size or len(pixels)) or not (
                row[column].strip() or told is Told.VALUES
            ):
                raise ValueError(f"it needs a label and {size:,} pixels, as the first has")
        except (ValueError, KeyError) as error:
            cause = "its split is not train, val or test" if isinstance(error, KeyError) else error
            raise InputError(
                f"Line {number} of {path} is not a label and pixels: {cause}."
            ) from None
        images[split].append(pixels)
        labels[split].append(as_label(row[column]))
    if not size or (side := math.isqrt(size)) ** 2 != size:
        raise InputError(
            f"{path} has {size:,} pixels to a line, which make no grey square. Save the images "
            "with numpy.savez(path, x_train=images, y_train=labels)."
        )
    stacks = {split: np.reshape(rows, (-1, side, side)) for split, rows in images.items()}
    are_bytes = all(np.array_equal(x, x.clip(0, 255).round()) for x in stacks.values())
    are_bytes &= max(x.max() for x in stacks.values()) > 1
    usual = names.spellings(itertools.chain(*labels.values()))
    arrays = {f"x_{x}": y.astype(np.uint8) if are_bytes else y for x, y in stacks.items()}
    heading = table.headings[column]
    account = f"Each line is an image of {side}×{side}, row by row, with its {heading!r}."
    if are_values(amounts.numbers_of([*itertools.chain(*labels.values())]), told):
        known = numbers_in(usual) | dict.fromkeys(filter(is_missing, usual), np.nan)
        for text in usual.keys() - known.keys():
            raise InputError(f"A target in {path} is {text!r}, which is no finite number.")
        values = {f"y_{x}": np.array([known[text] for text in y]) for x, y in labels.items()}
        return arrays | values, heading, account
    for gap in names.gaps_among(usual):
        raise InputError(f"A label in {path} is {gap!r}. Give it a number, or remove its line.")
    are_numbers = all(x.isdecimal() and len(x) < 10 for x in usual.values())
    for split, own in labels.items():
        arrays[f"y_{split}"] = np.array([usual[x] for x in own]).astype(int if are_numbers else str)
    return arrays, heading, account


def _table(path: Path) -> _Table | None:
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return None
    text = decoded(path)
    separator = max(",;\t", key=text[:100_000].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, row) for row in reader if "".join(row).strip())
    try:
        start = list(itertools.islice(rows, _MOST_TITLES))
    except csv.Error:
        return None
    for n, ((_, header), (_, first)) in enumerate(itertools.pairwise(start), 1):
        headings = list(map(names.letters, header))
        pixels = [column for column, x in enumerate(headings) if _PIXEL.fullmatch(x)]
        if len(pixels) < max(_FEWEST_PIXELS, len(list(filter(None, headings))) - 3):
            cells = enumerate(zip(headings, first, strict=False))
            pixels = [
                m for m, (x, y) in cells if x in _ALL_PIXELS and _NUMBERS.fullmatch(y.strip())
            ]
        if pixels:
            width = max(column for column, x in enumerate(headings) if x) + 1
            below = (x for x in itertools.chain(start[n:], rows) if x[1] != header)
            return _Table([x.strip() for x in header[:width]], pixels, below)
    return None


def _label_column(path: Path, table: _Table, label: str) -> int:
    headed = [x for x in table.others if names.mentions_labels(table.headings[x])]
    if len(found := table.named(names.letters(label)) if label else headed or table.others) == 1:
        return found[0]
    readings = {flags(label=table.headings[column]): "" for column in table.others}
    lack = f"no column {label!r}" if label else "several other columns" if found else "no labels"
    raise choices(f"{path} has pixels, and {lack}.", readings)
