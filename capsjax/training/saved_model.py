"""A trained model on disk: a run folder, or one safetensors file with its description inside."""

import dataclasses
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.errors import InputError
from capsjax.training.config import complete, flatten
from capsjax.training.description import Description
from capsjax.training.run_folder import RunFolder

_SHIPPED = {x.stem: x for x in (Path(__file__).parents[1] / "pretrained").glob("*.safetensors")}


def read_model(path: Path) -> tuple[Description, dict[str, PyTree]]:
    """A shipped model's name counts only if it is not also that of a file or a run folder."""
    if not path.is_file():
        if run := (folder := RunFolder(path)).description():
            return run, folder.checkpoints.chosen().arrays["variables"]
        if str(path) not in _SHIPPED:
            raise InputError(
                f"{path} is not a run folder or a model file, nor one of: {', '.join(_SHIPPED)}."
            )
        path = _SHIPPED[str(path)]
    try:
        with safetensors.safe_open(path, "numpy") as file:
            run = Description.from_json((file.metadata() or {}).get("capsjax", ""), path)
            arrays = {key: file.get_tensor(key).astype(np.float32) for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise InputError(
            f"{path} is not a whole safetensors file. Give a run folder, or what export wrote."
        ) from None
    return run, traverse_util.unflatten_dict(arrays, sep="/")


def model_file(run: Description, variables: dict[str, PyTree], half: bool) -> bytes:
    arrays = {key: np.array(x) for key, x in traverse_util.flatten_dict(variables, sep="/").items()}
    for key, array in arrays.items():
        if half and array.ndim > 1 and abs(array).max() < np.finfo(np.float16).max:
            arrays[key] = array.astype(np.float16)
    return safetensors.numpy.save(arrays, {"capsjax": shareable(run).to_json()})


def shareable(run: Description) -> Description:
    """Without the folders of the machine that trained it."""
    values = flatten(run.config)
    values |= {key: Path(values[key]).name for key in ("data.source", "init_from")}
    return dataclasses.replace(run, config=complete(values))
