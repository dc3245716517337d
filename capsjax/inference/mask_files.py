"""Writing a mask for each input, in the input's own size and geometry."""

import collections
import os
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from capsjax.data.find.inputs import case_of
from capsjax.data.formats.suffixes import stem_of
from capsjax.data.read.case import MaskableFiles
from capsjax.errors import InputError
from capsjax.inference.inputs import Inputs
from capsjax.inference.trained import TrainedModel


def write_masks(model: TrainedModel, inputs: Inputs, folder: Path) -> int:
    """A PNG for each image, and a NIfTI or TIFF file for each volume. Gives their number."""
    files, endings = (
        cast(list[MaskableFiles], inputs.checked_files()),
        model.preprocessing.contrasts,
    )
    names = {x.entry: case_of(x.entry.path, endings) for x in files}
    targets, count = new_files({names[x.entry]: x.mask_suffix for x in files}, folder), 0
    for count, case in enumerate(inputs, 1):  # noqa: B007
        assert isinstance(case.files, MaskableFiles)
        case.files.write_mask(targets[names[case.files.entry]], model.mask_of(case))
    return count


def new_files(paths: Mapping[Path, str], folder: Path) -> dict[Path, Path]:
    """One for each path, with the suffix that it has here, in subfolders like theirs."""
    whole = {path: Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100  It drops "..".
    base = os.path.commonpath([path.parent for path in whole.values()])
    homes = {path: folder / x.parent.relative_to(base) for path, x in whole.items()}
    targets = {path: homes[path] / f"{stem_of(x.name)}{paths[path]}" for path, x in whole.items()}
    shared = collections.Counter(targets.values())
    for path, target in targets.items():
        if shared[target] > 1:
            targets[path] = target.with_name(f"{whole[path].name}{paths[path]}")
    if taken := [target for target in targets.values() if target.exists()]:
        raise InputError(f"{taken[0]} exists, and is never overwritten. Choose another --output.")
    return targets
