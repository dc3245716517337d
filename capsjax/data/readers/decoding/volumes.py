"""Scans, upright and on one scale. For a classifier they are also brought to one size."""

import collections
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from capsjax.data import boxes, digests
from capsjax.data.cache import Facts, Store
from capsjax.data.readers.decoding.rounds import Rounds
from capsjax.data.readers.reading import Entry, Layout, Reading, along_each_axis
from capsjax.data.scans import intensities
from capsjax.data.scans.files import files_of
from capsjax.data.scans.volumes import Volume
from capsjax.errors import InputError, Unreadable
from capsjax.messages import abridged, counted, times

_SAMPLED_FOR_THE_MODALITY = 7
_LONGEST_SIDE_UNASKED, _PERCENT_UNCUT = 64, 90


class Volumes:
    """The scans of a data set. Faults that their headers show are named before any is decoded."""

    def __init__(self, rounds: Rounds, layout: Layout, reading: Reading) -> None:
        self._opened = dict(rounds.each("Opening", _open))
        counts = collections.Counter(volume.channels for volume in self._opened.values())
        [(self.channels, _)] = counts.most_common(1)
        if reading.channels not in (None, self.channels):
            raise InputError(
                f"The scans have {counted(self.channels, 'channel')}, and {reading.channels} "
                "are needed."
            )
        self._opened = dict(rounds.each("Checking", self._with_the_usual_channels))
        rounds.require_no_failures()
        self.sides = {path: volume.grid.sides for path, volume in self._opened.items()}
        self.spacings = {path: volume.grid.spacing for path, volume in self._opened.items()}
        given = reading.modality or layout.declared.modality
        self.modalities = intensities.parsed(given, self.channels) if given else self._guessed()
        self.notes = self._describe(is_guessed=not given)

    def __getitem__(self, entry: Entry) -> Volume:
        return self._opened[entry.path]

    def read(self, entry: Entry) -> intensities.Voxels:
        return intensities.normalised(self[entry].read(), self.modalities)

    def digest(self, entry: Entry) -> np.uint64:
        return digests.of_files([file for path in entry.channels for file in files_of(path)])

    def _with_the_usual_channels(self, entry: Entry) -> tuple[Path, Volume]:
        if (count := self[entry].channels) != self.channels:
            raise Unreadable(
                f"{entry.path}: it has {count} channels, and most have {self.channels}"
            )
        return entry.path, self[entry]

    def _guessed(self) -> tuple[str, ...]:
        volumes, votes = list(self._opened.values()), [[False] * self.channels]
        for volume in volumes[:: math.ceil(len(volumes) / _SAMPLED_FOR_THE_MODALITY)]:
            try:
                votes.append(volume.are_ct(volume.read()))
            except Unreadable:  # It is named when it is read again.
                continue
        are_ct = 2 * np.sum(votes, 0) >= max(len(votes) - 1, 1)
        return tuple(intensities.CT if is_ct else intensities.MR for is_ct in are_ct)

    def _describe(self, is_guessed: bool) -> list[str]:
        spacings = np.array(list(self.spacings.values()))
        sizes = " to ".join(dict.fromkeys(map(times, (spacings.min(0), spacings.max(0)))))
        treatments = {
            intensities.CT: "CT keeps its Hounsfield units.",
            intensities.MR: "MR gets mean 0 and deviation 1 in each scan.",
        }
        scales = " ".join(treatments[x] for x in dict.fromkeys(self.modalities))
        how, cure = ("taken for", " --modality says otherwise.") if is_guessed else ("read as", "")
        has_four_axes = any(x.channels > 1 for y in self._opened.values() for x in y.scans)
        return [
            *["A scan's fourth axis is read as its channels."] * has_four_axes,
            f"The scans are turned upright, as depth × height × width, with voxels of {sizes} mm.",
            f"They are {how} {abridged(self.modalities)}. {scales}{cure}",
        ]


def decode(layout: Layout, reading: Reading, store: Store) -> Facts:
    rounds = Rounds(layout, reading.skip_unreadable)
    volumes = Volumes(rounds, layout, reading)
    spacings = np.array(list(volumes.spacings.values()))
    extents = np.array(list(volumes.sides.values())) * spacings
    sides, spacing = _choose_grid(extents, spacings, reading)
    store.require_room(len(extents) * math.prod(sides) * volumes.channels * 4)

    def rows_of(entry: Entry) -> tuple[np.ndarray, np.uint64]:
        own = volumes.spacings[entry.path]
        return boxes.middle_of(volumes.read(entry), own, sides, spacing), volumes.digest(entry)

    for image, digest in rounds.each("Decoding", rows_of):
        store.append("images", image)
        store.append("files", np.array(digest))
    cut = int((extents > (np.array(sides) + 1) * spacing).any(1).sum())
    note = (
        f"The middle of each is resampled to {times(sides)} voxels of {times(spacing)} mm. "
        f"{cut:,} reach beyond that. See data.image_size and data.spacing."
    )
    facts = rounds.finish([*volumes.notes, note], volumes.sides)
    return facts | {"modalities": volumes.modalities, "spacing": spacing}


def _open(entry: Entry) -> tuple[Path, Volume]:
    volume = Volume.open(entry.channels)
    for path in (*entry.masks, *entry.within):
        volume.open_mask(path)
    return entry.path, volume


def _choose_grid(
    extents: np.ndarray, spacings: np.ndarray, reading: Reading
) -> tuple[Sequence[int], Sequence[float]]:
    """One box in millimetres for all, so that what is larger in the patient stays larger."""
    extent, size = np.percentile(extents, _PERCENT_UNCUT, 0), reading.image_size
    if reading.spacing:
        spacing = np.array(along_each_axis(reading.spacing, 3, "data.spacing"))
    else:
        finest = extent.max() / np.max(size or _LONGEST_SIDE_UNASKED)
        spacing = np.full(3, finest) if size else np.maximum(np.median(spacings, 0), finest)
    sides = np.maximum(np.rint(extent / spacing), 1).astype(int)
    if size:
        sides = np.array(size) if isinstance(size, tuple) else np.minimum(sides, size)
    return sides.tolist(), spacing.tolist()
