"""Finding a trained model on disk: a run folder, a model file, or a model that is shipped."""

import shlex
import tempfile
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from capsjax.errors import InputError
from capsjax.runs import body_file, model_file
from capsjax.runs.description import Description
from capsjax.runs.folder import RunFolder
from capsjax.runs.model_file import Member
from capsjax.runs.weights import require_like

_SHIPPED = {x.stem: x for x in (Path(__file__).parents[1] / "pretrained").glob("*.safetensors")}


def read_description(path: Path) -> Description:
    """That of the model which `read_model` finds, without reading its weights."""
    return RunFolder(path).description() or model_file.read_description(_find_file(path))


def origin_of(path: Path) -> Path:
    return path if RunFolder(path).description() else _find_file(path)


def read_model(path: Path) -> Member:
    """Refuses weights that are damaged, or that do not fit their description."""
    if (run := read_description(path)).settings.data.fold_numbers:
        raise InputError(
            f"{path} holds {run.settings.data.folds} models, one for each fold. Name one of them, "
            "such as the folder fold1 of the run."
        )
    if (folder := RunFolder(path)).description():
        saved = folder.checkpoints.chosen()
        variables = body_file.joined(_frozen_body(folder, run), saved.arrays["variables"])
        member = Member(
            run, variables, folder.record(), folder.calibration(saved.step), folder.seen()
        )
    else:
        member = model_file.read_member(path := _find_file(path))
    images = jax.ShapeDtypeStruct((1, *run.preprocessing.model_shape), np.float32)
    shapes = jax.eval_shape(run.build_model().init, jax.random.key(0), images)
    require_like(member.variables, shapes, path)
    return member


def read_members(path: Path) -> list[Member]:
    folder, numbers = RunFolder(path), read_description(path).settings.data.fold_numbers
    if not numbers:
        return [read_model(path)]
    if folder.description():
        if unfinished := [n for n in numbers if not folder.fold(n).result()]:
            raise InputError(
                f"Fold {unfinished[0]} of {path} has not finished. Carry on with capsjax train "
                f"--workdir={shlex.quote(str(path))}"
            )
        return [read_model(folder.fold(n).path) for n in numbers]
    files = model_file.read_member(path).variables
    with tempfile.TemporaryDirectory() as scratch:  # safetensors reads metadata from files only.
        for n in numbers:
            Path(scratch, f"fold{n}").write_bytes(files[f"fold{n}"])
        return [read_model(Path(scratch, f"fold{n}")) for n in numbers]


def _frozen_body(folder: RunFolder, run: Description) -> dict[str, PyTree]:
    if not run.body_digest:
        return {}
    if not (body := body_file.read(folder.body, run.body_digest)):
        raise InputError(
            f"{folder.body} is missing or damaged. To write it again from the backbone, run "
            f"capsjax train --workdir={shlex.quote(str(folder.path))}"
        )
    return body


def _find_file(path: Path) -> Path:
    """A shipped model's name counts only if it is not also that of a file or a run folder."""
    if path.is_file():
        return path
    if str(path) not in _SHIPPED:
        raise InputError(
            f"{path} is not a run folder or a model file, nor one of: {', '.join(_SHIPPED)}."
        )
    return _SHIPPED[str(path)]
