"""Finding and reading the scans to predict, as the run read its own."""

from collections.abc import Iterable
from pathlib import Path

from capsjax.data import pictures
from capsjax.data.readers import contrasts
from capsjax.data.readers.walk import walk
from capsjax.data.scans import files, intensities
from capsjax.data.scans.volumes import Volume
from capsjax.errors import InputError, Unreadable
from capsjax.files import PathLike, local_path
from capsjax.messages import abridged, counted, log
from capsjax.runs.description import Description


def find_volumes(paths: Iterable[PathLike], run: Description) -> list[Path]:
    """One path for each case among these files, and in these folders."""
    if not run.preprocessing.modalities:
        raise InputError(
            "This model was trained on arrays, whose orientation and scale it does not know. Give "
            "it arrays like those, in Python."
        )
    found, endings = [], run.preprocessing.contrasts
    for path in map(local_path, paths):
        inside = list(files.volumes_among(walk(path).files)) if path.is_dir() else [path]
        if path.is_dir() and len(endings) > 1:
            inside = [x for x in inside if contrasts.ending_of(x)[1] in endings]
        if not inside:
            named = f" whose names end in {abridged(endings)}" if len(endings) > 1 else ""
            raise InputError(f"{path} holds no NIfTI files or DICOM series{named}.")
        found += inside
    return list({case_of(path, run): path for path in found}.values())


def case_of(path: Path, run: Description) -> Path:
    """A file's path without the contrast that it ends in, if the run's cases have such files."""
    case, ending = contrasts.ending_of(path)
    return case if ending in run.preprocessing.contrasts else path


def open_volume(path: Path, run: Description) -> Volume:
    """With the files of its other channels, which lie beside it."""
    endings, channels = run.preprocessing.contrasts, run.preprocessing.shape[-1]
    paths: tuple[Path, ...] = (path,)
    if len(endings) > 1 and (case := case_of(path, run)) != path and path.exists():
        beside = (x for x in path.parent.iterdir() if case_of(x, run) == case)
        whole, faults = contrasts.grouped(filter(files.files_of, sorted(beside)), endings)
        if faults:
            raise Unreadable(faults[0])
        paths = whole.get(case, paths)
    volume = Volume.open(paths)
    if volume.channels != channels:
        named = f", in files that end in {abridged(endings)}" if len(endings) > 1 else ""
        has = counted(volume.channels, "channel")
        raise Unreadable(f"{path}: it has {has}, and the model takes {channels}{named}")
    return volume


def read_volume(volume: Volume, run: Description) -> pictures.Picture:
    """Upright, at its own size, and on the scale of training."""
    voxels, modalities = volume.read(), run.preprocessing.modalities
    seeming = tuple(intensities.CT if x else intensities.MR for x in volume.are_ct(voxels))
    if seeming != modalities and not run.settings.data.modality:
        log.warning(
            f"{volume.paths[0]} seems to be {', '.join(seeming)}, and the model was trained on "
            f"{', '.join(modalities)}."
        )
    return intensities.normalised(voxels, modalities)
