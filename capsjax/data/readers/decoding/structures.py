"""Images or volumes with their masks, each at its own size, end to end in one array."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from capsjax.data import digests, masks
from capsjax.data.cache import Facts, Store
from capsjax.data.mask_classes import Classes, choose_classes
from capsjax.data.readers.decoding.images import Pictures
from capsjax.data.readers.decoding.rounds import Rounds
from capsjax.data.readers.decoding.volumes import Volumes
from capsjax.data.readers.reading import Entry, Layout, Reading
from capsjax.errors import InputError
from capsjax.tasks.kinds.structures import OUTSIDE, VOID


class _Files(NamedTuple):
    """What differs between pictures and scans."""

    sides: Mapping[Path, Sequence[int]]
    bytes_per_pixel: int
    image: Callable[[Entry], np.ndarray]
    marks: Callable[[Entry, Path], masks.Marks]
    digest: Callable[[Entry], np.uint64]
    notes: list[str]


def decode_pictures(layout: Layout, reading: Reading, store: Store) -> Facts:
    if len(layout.declared.contrasts) > 1:
        raise InputError("Only scans may have a file for each channel. Save a TIFF with all bands.")
    rounds = Rounds(layout, reading.skip_unreadable)
    images = Pictures(rounds, reading)
    files = _Files(
        images.sides,
        images.channels * images.dtype.itemsize,
        lambda entry: images.read(entry.path, images.sides[entry.path]),
        lambda _, path: masks.of_file(path),
        lambda entry: digests.of_files([entry.path]),
        images.notes,
    )
    return _decode(files, rounds, layout, reading, store)


def decode_volumes(layout: Layout, reading: Reading, store: Store) -> Facts:
    rounds = Rounds(layout, reading.skip_unreadable)
    volumes = Volumes(rounds, layout, reading)
    files = _Files(
        volumes.sides,
        volumes.channels * 2,
        volumes.read,
        lambda entry, path: masks.Marks(volumes[entry].read_mask(path)),
        volumes.digest,
        volumes.notes,
    )
    facts = _decode(files, rounds, layout, reading, store)
    spacings = [volumes.spacings[layout.entries[number].path] for number in facts["kept"]]
    return facts | {"modalities": volumes.modalities, "spacings": spacings}


def _decode(files: _Files, rounds: Rounds, layout: Layout, reading: Reading, store: Store) -> Facts:
    store.require_room(sum(map(math.prod, files.sides.values())) * (files.bytes_per_pixel + 1))
    each = rounds.each("Reading masks", lambda x: [files.marks(x, path) for path in x.masks])
    survey = masks.Survey.of(marks for of_a_case in each for marks in of_a_case)
    axes = len(next(iter(files.sides.values())))
    classes = choose_classes(survey, reading, axes, layout.declared)

    def read(entry: Entry) -> tuple[np.ndarray, np.ndarray, np.uint64]:
        marks_at = functools.partial(files.marks, entry)
        mask = _mask_of(classes, map(marks_at, entry.masks), map(marks_at, entry.within))
        return files.image(entry), mask, files.digest(entry)

    shapes = []
    for image, mask, digest in rounds.each("Decoding", read):
        shapes.append(image.shape)
        store.extend("images", image.ravel())
        store.extend("masks", mask.ravel())
        store.append("files", np.array(digest))
    facts = rounds.finish([*files.notes, *classes.notes], files.sides)
    return facts | {"shapes": shapes, "class_names": classes.names, "values": classes.values}


def _mask_of(
    classes: Classes, marks: Iterable[masks.Marks], regions: Iterable[masks.Marks]
) -> UInt8[np.ndarray, "*sides"]:
    """Where several masks overlap, the later class holds."""
    mask = functools.reduce(np.maximum, (classes(x.values) for x in marks))
    if within := [region.values > 0 for region in regions]:
        outside = ~np.any(within, 0)
        mask[outside] = np.where(mask[outside] == 0, OUTSIDE, VOID)
    return mask
