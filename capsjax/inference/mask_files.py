"""Writing a mask for each input, in the input's own size and geometry."""

import collections
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from capsjax.data import pictures
from capsjax.data.readers.formats import stem_of
from capsjax.data.scans.files import is_nifti
from capsjax.data.scans.volumes import Volume
from capsjax.errors import InputError
from capsjax.files import replacing
from capsjax.inference import case_inputs, inputs
from capsjax.inference.classifier import Classifier
from capsjax.inference.scan_inputs import case_of
from capsjax.messages import hides_bars


def write_masks(model: Classifier, paths: Sequence[Path], folder: Path, may_skip: bool) -> int:
    """A PNG for each image, and a NIfTI file for each volume. Gives their number."""
    run = model.description
    if run.preprocessing.axes == 3:
        cases = {path: case_of(path, run) for path in paths}
        named = new_files(list(cases.values()), folder, ".nii.gz")
        targets = {path: named[case] for path, case in cases.items()}
    else:
        targets = new_files(paths, folder, ".png")
    return (_of_structures if run.task.is_patched else _of_one_foreground)(model, targets, may_skip)


def new_files(paths: Sequence[Path], folder: Path, suffix: str) -> dict[Path, Path]:
    """One for each path, in subfolders like theirs."""
    whole = {path: Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100  It drops "..".
    base = os.path.commonpath([path.parent for path in whole.values()])
    homes = {path: folder / x.parent.relative_to(base) for path, x in whole.items()}
    targets = {path: homes[path] / f"{stem_of(x.name)}{suffix}" for path, x in whole.items()}
    shared = collections.Counter(targets.values())
    for path, target in targets.items():
        if shared[target] > 1:
            targets[path] = target.with_name(f"{whole[path].name}{suffix}")
    if taken := [target for target in targets.values() if target.exists()]:
        raise InputError(f"{taken[0]} exists, and is never overwritten. Choose another --output.")
    return targets


def _of_one_foreground(model: Classifier, targets: Mapping[Path, Path], may_skip: bool) -> int:
    task, count = model.description.task, 0
    for count, (path, scores) in enumerate(model.predict_files(targets, may_skip), 1):  # noqa: B007
        scores = pictures.conform(np.atleast_3d(scores), (*pictures.read_header(path)[:2], 1))
        _write_png(targets[path], task.decide(scores[..., 0]) * np.uint8(255))
    return count


def _of_structures(model: Classifier, targets: Mapping[Path, Path], may_skip: bool) -> int:
    """Faults that a header shows are named first, as each mask may take minutes."""
    failures = list[str]()
    if not may_skip:
        for path in targets:
            with _noting(failures):
                case_inputs.require_a_header(path, model.description)
        inputs.report_failures(failures, len(targets), may_skip)
    for path in tqdm(targets, "Segmenting", unit=" cases", disable=hides_bars(), leave=False):
        with _noting(failures):
            case = case_inputs.of_file(path, model.description)
            if case.volume:
                _write_nifti(targets[path], model.mask_of(case), case.volume)
            else:
                _write_png(targets[path], model.mask_of(case))
    inputs.report_failures(failures, len(targets), may_skip)
    return len(targets) - len(failures)


@contextlib.contextmanager
def _noting(failures: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        failures.append(str(error))


def _write_png(path: Path, mask: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        Image.fromarray(mask).save(file, "PNG")


def _write_nifti(path: Path, mask: np.ndarray, volume: Volume) -> None:
    from capsjax.data.scans import nifti

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(nifti.encode(mask, volume.grid, next(filter(is_nifti, volume.paths[:1]), None)))
