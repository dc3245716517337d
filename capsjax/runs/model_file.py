"""A trained model as one safetensors file, with its description inside."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.data.split.membership import Record
from capsjax.errors import InputError
from capsjax.runs.description import Description
from capsjax.tasks.calibration import Calibration

_RECORD, _CALIBRATION = "image_digests", "calibration"


def encode(
    run: Description,
    variables: dict[str, PyTree],
    record: Record | None,
    calibration: Calibration,
    half: bool,
) -> bytes:
    # safetensors writes an array's memory as it lies, and a TPU may return it in column order.
    flat = traverse_util.flatten_dict(variables | {_RECORD: dict(record or {})}, sep="/")
    arrays = {key: np.array(x, order="C") for key, x in flat.items()}
    for key, array in arrays.items():
        if array.dtype == jnp.bfloat16:  # NumPy could not read it back.
            arrays[key] = array = array.astype(np.float32)
        is_matrix = array.dtype.kind == "f" and array.ndim > 1
        if half and is_matrix and abs(array).max() < np.finfo(np.float16).max:
            arrays[key] = array.astype(np.float16)
    return _encoded(
        run, arrays | ({_CALIBRATION: np.array(calibration)} if calibration.images else {})
    )


def encode_members(run: Description, files: Sequence[bytes]) -> bytes:
    """The file of a cross-validation holds that of each fold."""
    folds = zip(run.settings.data.fold_numbers, files, strict=False)
    arrays = {f"fold{number}": np.frombuffer(file, np.uint8) for number, file in folds}
    return _encoded(run, arrays) if arrays else files[0]


def _encoded(run: Description, arrays: dict[str, np.ndarray]) -> bytes:
    description = run.shareable().to_json()
    return safetensors.numpy.save(arrays, {"capsjax": description, "digest": digest_of(arrays)})


def is_model_file(path: Path) -> bool:
    return "capsjax" in _metadata(path)


def read_description(path: Path) -> Description:
    return Description.from_json(_metadata(path).get("capsjax", ""), path)


def read_arrays(path: Path) -> tuple[dict[str, PyTree], Record | None, Calibration]:
    metadata, arrays = _metadata(path), safetensors.numpy.load(path.read_bytes())
    if json.loads(metadata["capsjax"])["format_version"] == 1:
        fault = _evident_fault(arrays)
    else:
        fault = None if metadata.get("digest") == digest_of(arrays) else "its digest does not match"
    if fault:
        raise InputError(f"{path} is damaged: {fault}. Copy, export or install it again.")
    tree = traverse_util.unflatten_dict(arrays, sep="/")
    record = tree.pop(_RECORD, None)
    *weights, images = tree.pop(_CALIBRATION, np.array(Calibration())).tolist()
    variables = jax.tree.map(lambda x: x.astype(np.float32) if x.dtype == np.float16 else x, tree)
    return variables, record, Calibration(*weights)._replace(images=int(images))


def _metadata(path: Path) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except safetensors.SafetensorError:
        raise InputError(
            f"{path} is not a whole safetensors file. Give a run folder, or what export wrote."
        ) from None


def _evident_fault(arrays: Mapping[str, np.ndarray]) -> str | None:
    """What can be seen without a digest: values that no training leaves."""
    for name, array in sorted(arrays.items()):
        if not np.isfinite(array).all():
            return f"{name} holds NaN or infinite values"
        if name.endswith(("/kernel", "/transforms", "/scale")) and not array.any():
            return f"{name} is all zeros"
    return None


def digest_of(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
