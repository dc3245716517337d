"""A trained model as one safetensors file, with its description inside."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.data.split import membership
from capsjax.data.split.membership import Record
from capsjax.data.split.seen import Seen
from capsjax.errors import InputError
from capsjax.runs import exports
from capsjax.runs.description import Description
from capsjax.runs.exports import LeftBehind
from capsjax.tasks.calibration import Calibration

_RECORD, _CALIBRATION = "image_digests", "calibration"


class Member(NamedTuple):
    """One set of weights. A trained model has one, or one for each fold."""

    description: Description
    variables: dict[str, PyTree]
    record: Record | None
    calibration: Calibration
    seen: Seen | None = None


def encode(member: Member, half: bool, with_record: bool) -> bytes:
    run, variables, record, calibration, seen = member
    # safetensors writes an array's memory as it lies, and a TPU may return it in column order.
    stored = variables | {_RECORD: dict(record) if record and with_record else {}}
    flat = traverse_util.flatten_dict(stored, sep="/")
    arrays = {key: np.array(x, order="C") for key, x in flat.items()}
    for key, array in arrays.items():
        if array.dtype == jnp.bfloat16:  # NumPy could not read it back.
            arrays[key] = array = array.astype(np.float32)
        is_matrix = array.dtype.kind == "f" and array.ndim > 1
        if half and is_matrix and abs(array).max() < np.finfo(np.float16).max:
            arrays[key] = array.astype(np.float16)
    arrays |= {_CALIBRATION: np.array(calibration.numbers)} if calibration.images else {}
    if record:
        run = dataclasses.replace(run, record_digest=membership.digest_of(record))
    exports.keep(digest_of(arrays), LeftBehind(run.settings.data.source, record or {}, seen))
    return _encoded(run, arrays)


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


def read_member(path: Path) -> Member:
    """That of a cross-validation has the files of its folds in place of variables."""
    metadata, arrays = _metadata(path), safetensors.numpy.load(path.read_bytes())
    digest = digest_of(arrays)
    if json.loads(metadata["capsjax"])["format_version"] == 1:
        fault = _evident_fault(arrays)
    else:
        fault = None if metadata.get("digest") == digest else "its digest does not match"
    if fault:
        raise InputError(f"{path} is damaged: {fault}. Copy, export or install it again.")
    tree = traverse_util.unflatten_dict(arrays, sep="/")
    record = tree.pop(_RECORD, None)
    calibration = Calibration.of_numbers(tree.pop(_CALIBRATION, Calibration().numbers))
    variables = jax.tree.map(lambda x: x.astype(np.float32) if x.dtype == np.float16 else x, tree)
    run = read_description(path)
    if left := exports.recall(digest):
        return Member(
            run.reading_from(left.source), variables, left.record or record, calibration, left.seen
        )
    return Member(run, variables, record, calibration)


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
