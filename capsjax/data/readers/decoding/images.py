"""Pictures and their masks, brought to one size."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from capsjax.data import digests, masks, pictures
from capsjax.data.cache import Facts, Store
from capsjax.data.readers.decoding.rounds import Rounds
from capsjax.data.readers.reading import Entry, Layout, Reading
from capsjax.data.scans.files import is_dicom
from capsjax.errors import Unreadable
from capsjax.messages import times

_LONGEST_SIDE_UNASKED = 256


class Pictures:
    """The images of a data set, with as many channels and as much depth as any of them has."""

    def __init__(self, rounds: Rounds, reading: Reading) -> None:
        self._decoding = reading.decoding
        headers = dict(rounds.each("Opening", self._open))
        self.sides = {path: header[:2] for path, header in headers.items()}
        *_, channels, dtypes, frames = zip(*headers.values(), strict=True)
        self.channels, self.dtype = reading.channels or max(channels), np.result_type(*set(dtypes))
        whole_numbers = (path for path, x in headers.items() if x.dtype.kind == "u")
        self._of_whole_numbers = next(whole_numbers, None)
        self.notes = []
        if max(channels) > 3:
            how = "bands" if self.channels > 3 else "colours, without their other bands"
            self.notes.append(
                f"TIFF files of {max(channels)} bands are read as {how}. See data.channels."
            )
        if stacks := sum(count > 1 for count in frames):
            self.notes.append(
                f"{stacks:,} files hold several frames, of which only the first is read."
            )
        if any(map(is_dicom, headers)):
            self.notes.append(
                "Each DICOM file is one image. CT is scaled by its Hounsfield units, and any other "
                "grey image by its own levels."
            )

    def read(self, path: Path, sides: Sequence[int]) -> pictures.Picture:
        pixels = pictures.read_picture(path, (*sides, self.channels), self._decoding)
        if self._of_whole_numbers and self._decoding != pictures.Decoding.EXACT:
            _require_unit_range(pixels, path, self._of_whole_numbers)
        return pictures.deepen(pixels, self.dtype)

    def _open(self, entry: Entry) -> tuple[Path, pictures.Header]:
        header = pictures.read_header(entry.path, self._decoding)
        for path in entry.paths[1:]:
            if (size := pictures.read_header(path, self._decoding)[:2]) != header[:2]:
                raise Unreadable(f"{path}: its size is {size}, and its image's {header[:2]}")
        return entry.path, header


def decode(layout: Layout, reading: Reading, store: Store) -> Facts:
    rounds = Rounds(layout, reading.skip_unreadable)
    images = Pictures(rounds, reading)
    sides, notes = _choose_sides(list(images.sides.values()), reading)
    store.require_room(
        len(images.sides) * int(np.prod(sides)) * images.channels * images.dtype.itemsize
    )
    rule = _mask_rule(rounds, reading) if layout.entries[0].masks else None

    def rows_of(entry: Entry) -> dict[str, np.ndarray]:
        rows = {"images": images.read(entry.path, sides)}
        rows |= {"masks": _joined(entry.masks, rule, sides)} if entry.masks else {}
        return rows | {"files": np.array(digests.of_files([entry.path]))}

    for rows in rounds.each("Decoding", rows_of):
        for name, row in rows.items():
            store.append(name, row)
    return rounds.finish(notes + images.notes + (rule.notes if rule else []), images.sides)


def _mask_rule(rounds: Rounds, reading: Reading) -> masks.Rule | None:
    def readable(entry: Entry) -> Iterator[masks.Marks]:
        for path in entry.masks:
            with contextlib.suppress(Unreadable):  # It is named when it is read again.
                yield masks.of_file(path)

    if reading.decoding.is_early and not reading.foreground:
        return None
    survey = masks.Survey.of(x for each in rounds.each("Reading masks", readable) for x in each)
    return masks.choose_rule(survey, reading.foreground)


def _joined(paths: Sequence[Path], rule: masks.Rule | None, size: Sequence[int]) -> np.ndarray:
    if not rule:
        return np.any([pictures.read_mask(path, size) for path in paths], 0)
    each = (rule(masks.of_file(path).values) for path in paths)
    return pictures.conform_mask(functools.reduce(np.logical_or, each), size)


def _require_unit_range(pixels: pictures.Picture, path: Path, other: Path) -> None:
    """Files of 8 or 16 bits become 0 to 1, and floats on a larger scale would drown them."""
    if pixels.dtype.kind == "f" and (pixels.min() < -0.5 or pixels.max() > 1.5):
        raise Unreadable(
            f"{path}: it runs from {pixels.min():g} to {pixels.max():g}, and among 8-bit or 16-bit "
            f"files such as {other.name} it must run from 0 to 1. Save all images in one type"
        )


def _choose_sides(
    sizes: Sequence[tuple[int, int]], reading: Reading
) -> tuple[tuple[int, ...], list[str]]:
    """The median ones."""
    height, width = map(int, np.median(sizes, 0))
    if not reading.image_size and max(height, width) > _LONGEST_SIDE_UNASKED:
        reading = reading._replace(image_size=_LONGEST_SIDE_UNASKED)
    sides = reading.shape(height, width, 1)[:2]
    resized = sum(size != sides for size in sizes)
    return sides, [f"{resized:,} images are resized to {times(sides)}."] if resized else []
