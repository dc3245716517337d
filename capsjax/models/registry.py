"""The models by name."""

import dataclasses
from typing import Any

import flax.linen as nn

from capsjax.errors import look_up, require_one_of
from capsjax.models.rescaps import ResCaps

MODELS: dict[str, type[nn.Module]] = {"rescaps": ResCaps}

# These follow from the data and the hardware, not from a config.
_SET_BY_THE_TRAINER = ("num_classes", "axis_name", "dtype", "parent", "name")


def list_models() -> list[str]:
    """The names of the models."""
    return list(MODELS)


def create_model(name: str, num_classes: int = 10, **options: Any) -> nn.Module:
    """Builds a Flax module. `options` are the attributes of the model's class."""
    model: Any = look_up(MODELS, name, "model")
    for option in options:
        require_one_of([field.name for field in dataclasses.fields(model)], option, "option")
    # Lists, which JSON gives, would make the module unhashable.
    options = {key: tuple(x) if isinstance(x, list) else x for key, x in options.items()}
    return model(num_classes=num_classes, **options)


def default_options(name: str) -> dict[str, Any]:
    """The options of a model that a config may set, with their defaults."""
    fields = dataclasses.fields(look_up(MODELS, name, "model"))
    return {field.name: field.default for field in fields if field.name not in _SET_BY_THE_TRAINER}
