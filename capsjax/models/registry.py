"""The models by name."""

import dataclasses
from typing import Any

from capsjax.errors import look_up, require_one_of
from capsjax.models.capsnet import CapsNet
from capsjax.models.common import Model
from capsjax.models.deepcaps import DeepCaps
from capsjax.models.fast_capsnet import FastCapsNet
from capsjax.models.group_caps import GroupCaps
from capsjax.models.matrix_caps import MatrixCaps
from capsjax.models.rescaps import ResCaps
from capsjax.models.resnet import ResNet
from capsjax.models.resnet_caps import ResNetCaps
from capsjax.models.segcaps import SegCaps

MODELS: dict[str, type[Model]] = {
    "rescaps": ResCaps,
    "deepcaps": DeepCaps,
    "capsnet": CapsNet,
    "fast_capsnet": FastCapsNet,
    "matrix_caps": MatrixCaps,
    "group_caps": GroupCaps,
    "segcaps": SegCaps,
    "resnet": ResNet,
    "resnet_caps": ResNetCaps,
}

# These follow from the data and the hardware, not from a config.
_SET_BY_THE_TRAINER = ("num_classes", "multi_label", "axis_name", "dtype", "parent", "name")


def list_models() -> list[str]:
    """The names of the models."""
    return list(MODELS)


def create_model(name: str, num_classes: int = 10, **options: Any) -> Model:
    """Builds a Flax module. `options` are the attributes of the model's class.

    "segcaps" always finds one foreground, whatever `num_classes` is.
    """
    for option in options:
        require_one_of(defaults(name), option, "option")
    if not segments(name):
        options["num_classes"] = num_classes
    # Lists, which JSON gives, would make the module unhashable.
    options = {key: tuple(x) if isinstance(x, list) else x for key, x in options.items()}
    return MODELS[name](**options)


def defaults(name: str) -> dict[str, Any]:
    return {x.name: x.default for x in dataclasses.fields(look_up(MODELS, name, "model"))}


def segments(name: str) -> bool:
    """Whether a model scores pixels, not classes."""
    return "num_classes" not in defaults(name)


def default_options(name: str) -> dict[str, Any]:
    """The options of a model that a config may set, with their defaults."""
    return {key: x for key, x in defaults(name).items() if key not in _SET_BY_THE_TRAINER}
