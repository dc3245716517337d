"""A trained model on disk: a run folder, or one safetensors file with its description inside."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.data.digests import Record
from capsjax.errors import InputError
from capsjax.training.config import complete, flatten
from capsjax.training.description import Description
from capsjax.training.run_folder import RunFolder
from capsjax.training.step import build_model
from capsjax.training.weights import require_like

_SHIPPED = {x.stem: x for x in (Path(__file__).parents[1] / "pretrained").glob("*.safetensors")}
# These files are of format 1, which holds no digest.
_SHIPPED_SHA256 = {"cifar10": "b661014faaf2654452a8c1fdaffab2728639e2fd1aba1cbd1a8dacb269a45aa7"}
_RECORD = "image_digests"


class SavedModel(NamedTuple):
    description: Description
    variables: dict[str, PyTree]
    record: Record | None
    origin: Path


def read_description(path: Path) -> Description:
    """That of the model which `read_model` finds, without reading its weights."""
    if isinstance(found := _locate(path), RunFolder):
        return found.description()  # type: ignore[return-value]
    return Description.from_json(_metadata(found).get("capsjax", ""), found)


def read_model(path: Path) -> SavedModel:
    """Refuses weights that are damaged, or that do not fit their description."""
    run = read_description(path)
    if isinstance(found := _locate(path), RunFolder):
        saved = SavedModel(
            run, found.checkpoints.chosen().arrays["variables"], found.record(), path
        )
    else:
        saved = SavedModel(run, *_read_file(found), found)
    model = build_model(run.config, len(run.class_names), run.task)
    images = jax.ShapeDtypeStruct((1, *run.preprocessing.shape), np.float32)
    require_like(
        saved.variables, jax.eval_shape(model.init, jax.random.key(0), images), saved.origin
    )
    return saved


def model_file(
    run: Description, variables: dict[str, PyTree], record: Record | None, half: bool
) -> bytes:
    # safetensors writes an array's memory as it lies, and a TPU may return it in column order.
    flat = traverse_util.flatten_dict(variables | {_RECORD: dict(record or {})}, sep="/")
    arrays = {key: np.array(x, order="C") for key, x in flat.items()}
    for key, array in arrays.items():
        is_matrix = array.dtype.kind == "f" and array.ndim > 1
        if half and is_matrix and abs(array).max() < np.finfo(np.float16).max:
            arrays[key] = array.astype(np.float16)
    description = shareable(run).to_json()
    return safetensors.numpy.save(arrays, {"capsjax": description, "digest": _digest(arrays)})


def is_model_file(path: Path) -> bool:
    return "capsjax" in _metadata(path)


def _locate(path: Path) -> RunFolder | Path:
    """A shipped model's name counts only if it is not also that of a file or a run folder."""
    if path.is_file():
        return path
    if (folder := RunFolder(path)).description():
        return folder
    if str(path) not in _SHIPPED:
        raise InputError(
            f"{path} is not a run folder or a model file, nor one of: {', '.join(_SHIPPED)}."
        )
    shipped = _SHIPPED[str(path)]
    if hashlib.sha256(shipped.read_bytes()).hexdigest() != _SHIPPED_SHA256[str(path)]:
        raise InputError(f"{shipped} is damaged. Install capsjax again.")
    return shipped


def _metadata(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except safetensors.SafetensorError:
        raise InputError(
            f"{path} is not a whole safetensors file. Give a run folder, or what export wrote."
        ) from None


def _read_file(path: Path) -> tuple[dict[str, PyTree], Record | None]:
    metadata, arrays = _metadata(path), safetensors.numpy.load(path.read_bytes())
    if json.loads(metadata["capsjax"])["format_version"] == 1:
        fault = _evident_fault(arrays)
    else:
        fault = None if metadata.get("digest") == _digest(arrays) else "its digest does not match"
    if fault:
        raise InputError(f"{path} is damaged: {fault}. Copy or export it again.")
    tree = traverse_util.unflatten_dict(arrays, sep="/")
    record = tree.pop(_RECORD, None)
    return jax.tree.map(lambda x: x.astype(np.float32), tree), record


def _evident_fault(arrays: Mapping[str, np.ndarray]) -> str | None:
    """What can be seen without a digest: values that no training leaves."""
    for name, array in sorted(arrays.items()):
        if not np.isfinite(array).all():
            return f"{name} holds NaN or infinite values"
        if name.endswith(("/kernel", "/transforms", "/scale")) and not array.any():
            return f"{name} is all zeros"
    return None


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def shareable(run: Description) -> Description:
    """Without the folders of the machine that trained it."""
    values = flatten(run.config)
    values |= {key: Path(values[key]).name for key in ("data.source", "init_from")}
    return dataclasses.replace(run, config=complete(values))
