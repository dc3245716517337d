"""Starting a run from another model: its settings, and the weights that fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util
from jaxtyping import PyTree
from ml_collections import ConfigDict

from capsjax.errors import InputError
from capsjax.models.registry import default_options
from capsjax.training.config import complete, flatten, get_config
from capsjax.training.description import Description


def with_model_of(parent: Description, config: ConfigDict) -> ConfigDict:
    """The config with the parent's model, and its image size and channels unless they are set."""
    require_same_model(parent, _evident_choices(config.model), config.init_from)
    values = flatten(config.to_dict() | {"model": parent.config.model})
    *sides, channels = parent.preprocessing.shape
    values["data.image_size"] = config.data.image_size or max(sides)
    values["data.channels"] = config.data.channels or channels
    return complete(values)


def require_same_model(parent: Description, asked: Mapping[str, Any], origin: str) -> None:
    """Refuses options of the model that fine-tuning would not follow. None asks for nothing."""
    for key, value in asked.items():
        if value is not None and value != (theirs := parent.config.model.get(key)):
            raise InputError(
                f"Fine-tuning keeps the model of {origin}, whose model.{key} is {theirs!r}, not "
                f"{value!r}. Leave that setting out, or train without --init and init_from."
            )


def describe_change(config: ConfigDict, planned: ConfigDict) -> tuple[str, ...]:
    """A note on the options that the parent's have replaced, if there are any."""
    replaced = [
        f"{key}={planned.model.get(key)!r}"
        for key, value in config.model.items()
        if value is not None and key in planned.model and planned.model[key] != value
    ]
    note = f"The model is that of {config.init_from}, which has {', '.join(replaced)}."
    return (note,) if replaced else ()


def fitting_layers(given: PyTree, shapes: PyTree) -> dict[tuple[str, ...], np.ndarray]:
    """The layers that fit whole, by path, except the class layer."""
    given, shapes = map(traverse_util.flatten_dict, (given, shapes))
    fresh = {path[1] for path, x in shapes.items() if np.shape(given.get(path)) != x.shape}
    return {x: given[x] for x in shapes if x in given and x[1] not in fresh | {"classes"}}


def _evident_choices(model: ConfigDict) -> dict[str, Any]:
    """A config cannot say which values its user set. These differ from all that it starts with."""
    usual = (default_options(model.name), get_config(model.name).model)
    rules = {key: x for key, x in model.items() if key.endswith("rule")}
    choices = {} if model.name == get_config().model.name else {"name": model.name}
    return choices | {key: x for key, x in rules.items() if all(x != y[key] for y in usual)}
