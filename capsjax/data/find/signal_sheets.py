"""CSV and TSV files with a signal on each line: which line is the header, and which are samples."""

import collections
import csv
import itertools
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsjax import names
from capsjax.data.find.list_text import Cells, decoded
from capsjax.data.find.signal_tables import SignalTable, row_of
from capsjax.data.formats import suffixes
from capsjax.data.reading import choices
from capsjax.errors import InputError
from capsjax.messages import abridged, counted
from capsjax.tasks.numbers import are_fractions, is_missing, numbers_in

SUFFIXES = (".csv", ".tsv", ".txt")
ENDS = {"first": 0, "last": -1}  # What `--label` calls a column that has no heading.

_FEWEST_SAMPLES, _LINES_TO_JUDGE_BY = 8, 200
_LAST_NUMBER, _FIRST_NUMBER = r"-?\d+([.,]\d+)?(?=\D*$)", r"-?\d+([.,]\d+)?"
_NO_THOUSANDS = r"\b0,\d|\d,(\d\d?|\d{4,})\b"  # Such a comma is a decimal mark.
_IDS = ("", "id", "index", "unnamed0", "name", "row", "sample", "sampleid", "signal", "signalid")


class _Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def numbers(self) -> list[float]:
        known = numbers_in(self.cells)
        return [known[x] for x in self.cells if x in known]


def has_signals(path: Path, is_sure: bool) -> bool:
    """Whether most lines are many numbers, and name no file. If the user `is_sure`, a few do."""
    fewest = 3 if is_sure else _FEWEST_SAMPLES
    start = list(itertools.islice(_lines(path), _LINES_TO_JUDGE_BY // 10))
    if any(suffixes.is_known(x) for line in start[-1:] for x in line.cells):
        return False
    return 2 * sum(len(x.numbers) >= fewest for x in start) > len(start)


def read_sheet(path: Path, asked: str, is_sure: bool, length: int | None = None) -> SignalTable:
    """`asked` names the labels. To predict, a model's `length` tells whether lines have any.

    Unless it `is_sure` that they are signals, it refuses what may be images."""
    header, lines = _with_header(list(_lines(path)))
    if not lines:
        raise InputError(f"{path} has no lines of numbers.")
    channels, others = _by_headings(path, header, asked) if header else ([], {})
    if not others and len(channels) < 2:
        table = _by_the_ends(path, lines, min(channels[0]) if channels else 0, asked, length)
    else:
        table = _by_columns(path, header, lines, channels, others)
    first = table.rows[0].samples
    is_a_square = math.isqrt(first.size) ** 2 == first.size >= 2**8
    if not is_sure and is_a_square and np.array_equal(first, first.clip(0, 255).round()):
        raise InputError(
            f"The lines of {path} may be signals or square images. For signals, pass --axes=1. "
            "For images, head the columns label, pixel0, pixel1 and so on."
        )
    return table


def _lines(path: Path) -> Iterator[_Line]:
    """Without empty lines, and without empty cells at the end of one."""
    text = decoded(path)
    start = [x for x in text[: 2**20].splitlines()[:_LINES_TO_JUDGE_BY] if x.strip()] or [""]
    is_used = (statistics.median_high(line.count(x) for line in start) > 1 for x in "\t;|,")
    separator = next(itertools.compress("\t;|,", is_used), " ")
    has_commas = separator == ";" or (
        separator != "," and re.search(_NO_THOUSANDS, " ".join(start))
    )
    reader = csv.reader(text.splitlines(True), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [x.strip() for x in row]
            while cells and not cells[-1]:
                cells.pop()
            if has_commas:
                cells = [re.sub(r"^([-+]?\d+),(?=\d[\deE+-]*$)", r"\1.", x) for x in cells]
            if cells:
                yield _Line(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None


def _with_header(lines: list[_Line]) -> tuple[list[str], list[_Line]]:
    """Titles are dropped, and so is the header of a second file that was joined on."""
    first = next((n for n, x in enumerate(lines) if len(x.numbers) > 2), len(lines))
    above, lines, header = lines[first - 1].cells if first else [], lines[first:], []
    if lines and _is_a_header(lines[0], lines[1 : _LINES_TO_JUDGE_BY // 10]):
        header = lines[0].cells
    elif lines and 2 * sum(map(bool, above)) > len(lines[0].cells) and not above[0].endswith(":"):
        header = above if sum(bool(re.search(r"\d", x)) for x in above) > 2 else []
    return header, [x for x in lines if x.cells != header]


def _is_a_header(line: _Line, below: Sequence[_Line]) -> bool:
    """One of numbers has times or wavelengths, which rise or fall all along."""

    def is_in_order(line: _Line) -> bool:
        return len(set(np.sign(np.diff(line.numbers)))) == 1 and len(set(line.numbers)) > 1

    known = numbers_in(line.cells)
    words = {x for x in line.cells if not (x in known or is_missing(x))}
    has_a_class = any(words.intersection(x.cells) for x in below if x.cells != line.cells)
    is_unlike = words or 2 * sum(
        is_in_order(x._replace(cells=x.cells[1:-1])) for x in below
    ) <= len(below)
    return is_in_order(line) and bool(is_unlike) and not has_a_class


def _by_headings(path: Path, header: list[str], asked: str) -> tuple[list[list[int]], Cells]:
    """Each channel's columns have headings that differ in a number, as x0, x1 and y0, y1 do."""
    named = {names.letters(x) for x in asked.split(",")} - {""}
    free = [n for n, x in enumerate(header) if names.letters(x) not in named]

    def families(number: str) -> list[list[int]]:
        found = collections.defaultdict(list)
        for column in free:
            found[re.sub(number, "#", names.plain(header[column]).lstrip("# "), count=1)].append(
                column
            )
        return [columns for stem, columns in found.items() if "#" in stem] or [[]]

    found = max(map(families, (_LAST_NUMBER, _FIRST_NUMBER)), key=lambda x: max(map(len, x)))
    longest = max(map(len, found))
    channels = [columns for columns in found if 2 * len(columns) > longest]
    if longest < 2 or len(set(map(len, channels))) > 1:
        raise InputError(
            f"It is not clear which columns of {path} are samples. Head them like x0, x1, and "
            "those of a second channel like y0, y1, with equally many for each."
        )
    channels = [_in_order(columns, header) for columns in channels]
    taken = set(itertools.chain(*channels))
    rest = {n: x.lstrip("# ") for n, x in enumerate(header) if n not in taken}
    is_kept = {
        n: names.letters(x) in named or names.letters(x) not in _IDS for n, x in rest.items()
    }
    return channels, {n: x for n, x in rest.items() if is_kept[n]}


def _in_order(columns: list[int], header: list[str]) -> list[int]:
    """A program may have sorted them by the alphabet, with x10 before x2. Falling ones stay."""

    def numbers_of(column: int) -> list[float]:
        found = re.findall(r"(?:^-)?\d+(?:[.,]\d+)?", header[column])
        return [float(x.replace(",", ".")) for x in found]

    rising = sorted(columns, key=numbers_of)
    return columns if columns == rising[::-1] else rising


def _by_columns(
    path: Path, header: list[str], lines: list[_Line], channels: list[list[int]], others: Cells
) -> SignalTable:
    spans = abridged([f"{header[x[0]]!r} to {header[x[-1]]!r}" for x in channels])
    of = f" of {counted(len(channels), 'channel')}" * (len(channels) > 1)
    table = SignalTable([], others, [], f"{path.name}: each line is a signal{of}, from {spans}.")
    for number, cells in lines:
        cells = cells + [""] * (len(header) - len(cells))
        row = row_of(number, [[cells[n] for n in columns] for columns in channels])
        if len(cells) > len(header):
            row = type(row)(number, fault=f"it has {len(cells):,} cells, and the header fewer")
        table.rows.append(row)
        table.cells.append({n: cells[n] for n in others if cells[n]})
    return table


def _by_the_ends(
    path: Path, lines: list[_Line], start: int, asked: str, length: int | None
) -> SignalTable:
    """The label is the first cell of a line or the last, after any that numbers the lines."""
    start = start or int(_are_ids([x.cells[0] for x in lines]))
    lines = [x._replace(cells=x.cells[start:] or [""]) for x in lines]
    width = max(len(x.cells) for x in lines)
    end = names.plain(asked) if names.plain(asked) in ENDS else _end_with_labels(path, lines)
    end = "" if width == length else end
    if not end and length in (None, width - 1):
        readings = {
            f"--{x}={y}": z for x, z in (("label", "classes"), ("target", "values")) for y in ENDS
        }
        cause = f"It is not clear whether the first column of {path} has the labels, or the last."
        raise choices(cause, readings) if length is None else InputError(f"{cause} Remove them.")
    samples = {"first": slice(1, None), "last": slice(-1), "": slice(None)}[end]
    return SignalTable(
        [row_of(x.number, [x.cells[samples]]) for x in lines],
        {0: end} if end else {},
        [{0: x.cells[ENDS[end]]} if end else {} for x in lines],
        f"{path.name}: each line is a signal{', after a column of ids' * bool(start)}.",
    )


def _are_ids(texts: list[str]) -> bool:
    numbers = numbers_in(texts)
    if len(set(texts)) < max(len(texts), _FEWEST_SAMPLES):
        return False
    return not numbers or bool((np.diff([numbers.get(x, np.nan) for x in texts]) == 1).all())


def _end_with_labels(path: Path, lines: list[_Line]) -> str:
    """Labels are words, or whole numbers of few kinds. The UCR archive has them first."""
    lines = lines[:: len(lines) // _LINES_TO_JUDGE_BY + 1]
    middles = [x.cells[len(x.cells) // 2] for x in lines]
    are_whole = not are_fractions(np.array([x for line in lines[:10] for x in line.numbers[1:-1]]))
    kinds = {}
    for end, column in ENDS.items():
        texts = {x.cells[column] for x in lines if not is_missing(x.cells[column])}
        numbers = np.array(list(numbers_in(texts).values()))
        are_few = 2 * len(texts) <= len(set(middles)) or not are_whole
        if 2 * len(numbers) < len(texts):
            return end
        if texts and are_few and not are_fractions(numbers):
            kinds[end] = len(texts)
    if len(likely := [x for x in kinds if kinds[x] > 1] or list(kinds)) == 1:
        return likely[0]
    is_of_the_archive = re.search(r"_(TRAIN|TEST)\.(tsv|txt)$", path.name)
    return "first" if is_of_the_archive else ""
