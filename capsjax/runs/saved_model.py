"""Finding a trained model on disk: a run folder, a model file, or a model that is shipped."""

import hashlib
import shlex
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from capsjax.data.digests import Record
from capsjax.errors import InputError
from capsjax.runs import body_file, model_file
from capsjax.runs.description import Description
from capsjax.runs.folder import RunFolder
from capsjax.runs.weights import require_like

_SHIPPED = {x.stem: x for x in (Path(__file__).parents[1] / "pretrained").glob("*.safetensors")}
# These files are of format 1, which holds no digest.
_SHIPPED_SHA256 = {"cifar10": "b661014faaf2654452a8c1fdaffab2728639e2fd1aba1cbd1a8dacb269a45aa7"}


class SavedModel(NamedTuple):
    description: Description
    variables: dict[str, PyTree]
    record: Record | None
    origin: Path


def read_description(path: Path) -> Description:
    """That of the model which `read_model` finds, without reading its weights."""
    return RunFolder(path).description() or model_file.read_description(_find_file(path))


def read_model(path: Path) -> SavedModel:
    """Refuses weights that are damaged, or that do not fit their description."""
    if run := (folder := RunFolder(path)).description():
        variables, record = folder.checkpoints.chosen().arrays["variables"], folder.record()
        variables = body_file.joined(_frozen_body(folder, run), variables)
    else:
        path = _find_file(path)
        run, (variables, record) = model_file.read_description(path), model_file.read_arrays(path)
    images = jax.ShapeDtypeStruct((1, *run.preprocessing.shape), np.float32)
    require_like(variables, jax.eval_shape(run.build_model().init, jax.random.key(0), images), path)
    return SavedModel(run, variables, record, path)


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
    shipped = _SHIPPED[str(path)]
    if hashlib.sha256(shipped.read_bytes()).hexdigest() != _SHIPPED_SHA256[str(path)]:
        raise InputError(f"{shipped} is damaged. Install capsjax again.")
    return shipped
