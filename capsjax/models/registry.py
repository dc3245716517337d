"""The models by name."""

import dataclasses
import re
from typing import Any

from capsjax.errors import InputError, look_up_registered, require_one_of
from capsjax.models.capsnet import CapsNet
from capsjax.models.contract import Model
from capsjax.models.deepcaps import DeepCaps
from capsjax.models.efficient_capsnet import EfficientCapsNet
from capsjax.models.fast_capsnet import FastCapsNet
from capsjax.models.group_caps import GroupCaps
from capsjax.models.matrix_caps import MatrixCaps
from capsjax.models.on_backbone import BackboneCaps, BackboneLinear, OnBackbone
from capsjax.models.rescaps import ResCaps
from capsjax.models.resnet import ResNet
from capsjax.models.resnet_caps import ResNetCaps
from capsjax.models.segcaps import SegCaps
from capsjax.models.shallow import ShallowCaps, ShallowCNN
from capsjax.models.signal_caps import SignalCaps, SignalCNN
from capsjax.models.ucaps import UCaps
from capsjax.models.unet import UNet

MODELS: dict[str, type[Model]] = {
    "rescaps": ResCaps,
    "deepcaps": DeepCaps,
    "capsnet": CapsNet,
    "fast_capsnet": FastCapsNet,
    "efficient_capsnet": EfficientCapsNet,
    "matrix_caps": MatrixCaps,
    "group_caps": GroupCaps,
    "segcaps": SegCaps,
    "resnet": ResNet,
    "resnet_caps": ResNetCaps,
    "shallow_caps": ShallowCaps,
    "shallow_cnn": ShallowCNN,
    "signal_caps": SignalCaps,
    "signal_cnn": SignalCNN,
    "ucaps": UCaps,
    "unet": UNet,
    "backbone_caps": BackboneCaps,
    "backbone_linear": BackboneLinear,
}
_BUILT_IN = frozenset(MODELS)


def list_models(task: str | None = None, pretrained: bool | None = None) -> list[str]:
    """The names of the models, or of those that pass the filters.

    Args:
        task: keeps those with this name among their `tasks`, such as "one_label" or "structures".
        pretrained: True keeps those that need a pretrained body, and False the others.

    Returns:
        The built-in models, and then those that `register_model` has added.

    Example:
        >>> import capsjax
        >>> capsjax.list_models()[:3]
        ['rescaps', 'deepcaps', 'capsnet']
        >>> capsjax.list_models("one_label", pretrained=True)
        ['backbone_caps', 'backbone_linear']
    """
    if task is not None:
        require_one_of(sorted({x for model in MODELS.values() for x in model.tasks}), task, "task")
    return [
        name
        for name, model in MODELS.items()
        if task in (None, *model.tasks) and pretrained in (None, issubclass(model, OnBackbone))
    ]


def get_model_class(name: str) -> type[Model]:
    return look_up_registered(MODELS, name, "model")


def register_model(name: str, module_class: type[Model]) -> None:
    """Makes a model of yours one that configs, commands and stored runs can name.

    A run stores only the name and the fields. So register the model again before you load one,
    which on the command line `--import` does.

    Args:
        name: any but a built-in model's. Registering one of your own again replaces it.
        module_class: a subclass of `Model`.

    Example:
        >>> import capsjax
        >>> capsjax.register_model("mine", Mine)  # doctest: +SKIP
        >>> config = capsjax.get_config("mine")  # doctest: +SKIP
    """
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in model. Choose another name.")
    if not (isinstance(module_class, type) and issubclass(module_class, Model)):
        raise InputError(f"Give register_model a subclass of capsjax.Model, not {module_class!r}.")
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"A model's name is made of letters, digits, _ and -, unlike {name!r}.")
    _require_sound_declarations(module_class)
    MODELS[name] = module_class


def create_model(name: str, num_classes: int = 10, **options: Any) -> Model:
    """Builds a model as a Flax module.

    Args:
        name: one of `list_models()`.
        num_classes: ignored by a model that has no such field, as "segcaps" has not.
        **options: the fields of the model's class.

    Returns:
        The module, without weights. Its `init` makes them.

    Example:
        >>> import capsjax
        >>> capsjax.create_model("capsnet", num_classes=3, rule="em").rule
        'em'
    """
    model_class = get_model_class(name)
    fields, missing = fields_of(model_class), missing_routing_fields(model_class)
    for option in options:
        require_one_of([*fields, *missing], option, "option")
    if "num_classes" in fields:
        options["num_classes"] = num_classes
    if forced := [(key, x) for key in missing if (x := options.pop(key, None)) is not None]:
        options["forced_routing"] = forced
    # Lists, which JSON gives, would make the module unhashable.
    options |= {key: tuple(x) for key, x in options.items() if isinstance(x, list)}
    return model_class(**options)


def fields_of(model_class: type[Model]) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(model_class) if field.init}


def missing_routing_fields(model_class: type[Model]) -> list[str]:
    """Those of `rule` and `iterations` that a model leaves to its layers."""
    declared, fields = (*model_class.rule_fields, *model_class.pass_fields), fields_of(model_class)
    return [name for name in ("rule", "iterations") if name in declared and name not in fields]


def _require_sound_declarations(model_class: type[Model]) -> None:
    for declared in ("tasks", "decoder_layers", "rule_fields", "pass_fields"):
        if isinstance(value := getattr(model_class, declared), str):
            raise InputError(f"{declared} must be a tuple. Write {declared} = ({value!r},).")
    fields = [*fields_of(model_class), *missing_routing_fields(model_class)]
    for name in (*model_class.rule_fields, *model_class.pass_fields):
        require_one_of(fields, name, "field")
