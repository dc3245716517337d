"""A frozen body's weights, which a run stores once and not in each checkpoint."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.files import replacing
from capsjax.models.on_backbone import BODY
from capsjax.runs.model_file import digest_of

Variables = dict[str, PyTree]


def digest(variables: Variables) -> str:
    return digest_of(_arrays(variables))


def write(path: Path, variables: Variables) -> None:
    with replacing(path) as file:
        file.write(safetensors.numpy.save(_arrays(variables)))


def read(path: Path, expected_digest: str) -> Variables | None:
    """None if the file is missing, damaged or another body's."""
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError):
        return None
    if digest_of(arrays) != expected_digest:
        return None
    return traverse_util.unflatten_dict(arrays, sep="/")


def body_in(variables: Variables) -> Variables:
    """At their places in the whole model."""
    return {kind: {BODY: x[BODY]} for kind, x in variables.items() if BODY in x}


def joined(body: Variables, head: Variables) -> Variables:
    return {kind: body.get(kind, {}) | head.get(kind, {}) for kind in {**body, **head}}


def _arrays(variables: Variables) -> dict[str, np.ndarray]:
    flat = traverse_util.flatten_dict(variables, sep="/")
    return {name: np.asarray(x, order="C") for name, x in flat.items()}
